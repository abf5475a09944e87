package mesh

import (
	"math/rand/v2"
	"time"

	"github.com/missive/missive/mesh/internal/delta"
)

// A round waits while another gets patches, so that a newcomer gets a state once and not
// from each neighbour. It does not wait for one that has been silent for patchTimeout.
const patchTimeout = 2 * time.Second

// A phase is how far a round has come. A round can end in any phase.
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
	timeout      time.Duration
	lastReceived time.Time

	// While asking:
	parts, gossip [][]byte
	gossipCost    int
	// While patching:
	basis *delta.Basis
}

// keepGossip keeps gossip that may explain why the holder's hash differs. Past the limit it
// keeps none, and the round goes on to patches.
func (r *round) keepGossip(update []byte) {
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
	if c.ctx.Err() != nil || old != nil && time.Since(old.lastReceived) < old.timeout {
		return nil
	}
	r := &round{id: rand.Uint64(), timeout: stallTimeout, lastReceived: time.Now()}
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
	r.phase = postponed
	r.parts, r.gossip = nil, nil
	time.AfterFunc(patchTimeout, func() {
		if c.round(l) == r && l.ctx.Err() == nil {
			c.mesh.drop(c.enqueue(0, func() error {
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
		if r := c.round(l); r != nil && r.phase == patching && time.Since(r.lastReceived) < patchTimeout {
			return true
		}
	}
	return false
}
