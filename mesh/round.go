package mesh

import (
	"math/rand/v2"
	"time"

	"github.com/missive/missive/mesh/internal/delta"
)

// A round waits while another gets patches, so that a newcomer gets a state once and not
// from each neighbour. It does not wait for one that has been silent for patchesDue.
const patchesDue = 2 * time.Second

// A phase is how far a round has come. It can end in any.
//
//	asking ──▶ patching
//	   └─────▶ postponed, and then another round
type phase int

const (
	asking phase = iota
	patching
	postponed
)

// A round is the asker's side of a repair. A channel has one at a time on each link, which
// only the channel's goroutine uses.
type round struct {
	id    uint64
	phase phase
	// A round that is silent for this long gives way to the next, which waits twice as
	// long, so that even the slowest link is repaired.
	timeout time.Duration
	heardAt time.Time

	// While asking:
	parts, gossip [][]byte
	gossipCost    int
	// While patching:
	basis *delta.Basis
}

// hear keeps gossip that may explain the holder's hash. Without it, patches do.
func (r *round) hear(update []byte) {
	if r.phase == asking && r.gossipCost < queueLimit {
		r.gossip = append(r.gossip, update)
		r.gossipCost += len(update) + itemCost
	}
}

func (c *Channel) round(l *link) *round {
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	return l.rounds[c]
}

// beginRound returns nil if one is under way, or the channel has closed.
func (c *Channel) beginRound(l *link) *round {
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	old := l.rounds[c]
	if c.ctx.Err() != nil || old != nil && time.Since(old.heardAt) < old.timeout {
		return nil
	}
	r := &round{id: rand.Uint64(), timeout: stallTimeout, heardAt: time.Now()}
	if old != nil {
		c.mesh.drop(delta.ErrLost)
		r.timeout = 2 * old.timeout
	}
	l.rounds[c] = r
	return r
}

func (c *Channel) endRound(l *link) {
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	delete(l.rounds, c)
}

// postpone has r wait for the patches of another round to end or stall.
func (c *Channel) postpone(l *link, r *round) {
	r.phase, r.parts, r.gossip = postponed, nil, nil
	time.AfterFunc(patchesDue, func() {
		if c.round(l) == r && l.ctx.Err() == nil {
			c.mesh.drop(c.later(0, func() error {
				c.resume(l)
				return nil
			}))
		}
	})
}

// resume begins a link's round again, if it is postponed.
func (c *Channel) resume(l *link) {
	if r := c.round(l); r != nil && r.phase == postponed {
		c.endRound(l)
		c.ask(l)
	}
}

// isPatching reports whether any round is getting patches.
func (c *Channel) isPatching() bool {
	for _, l := range c.mesh.neighbours() {
		if r := c.round(l); r != nil && r.phase == patching && time.Since(r.heardAt) < patchesDue {
			return true
		}
	}
	return false
}
