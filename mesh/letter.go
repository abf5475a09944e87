package mesh

// Unicasts and broadcasts are letters: numbered and signed by their origin, and checked
// at each hop. A unicast follows a shortest path. A broadcast is flooded, and each peer
// takes the first copy, so it needs no agreement about the graph and goes round a
// stalled peer.

import (
	"context"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

// A sequence numbers our letters of one kind. A caller keeps it locked until its letter is
// queued. Otherwise a delayed letter could be overtaken by more than receivers allow.
type sequence struct {
	held chan struct{}
	last uint64
}

func newSequence() *sequence { return &sequence{held: make(chan struct{}, 1)} }

func (s *sequence) acquire(ctx context.Context) error {
	select {
	case s.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *sequence) release() { <-s.held }

func (s *sequence) next() uint64 {
	s.last++
	return s.last
}

// Unicast sends data to another member, over as many hops as it takes. Relays can read
// it, but not alter it. It waits while the first hop is slow; nil means queued there.
// It arrives at most once, and is lost if its path breaks.
func (c *Channel) Unicast(ctx context.Context, to peer.ID, data []byte) error {
	m := c.mesh
	if err := c.check(data); err != nil {
		return err
	}
	l := m.route(to)
	if l == nil {
		return fmt.Errorf("%w to %s", ErrNoRoute, to)
	}
	l.queue.Pace(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := m.unicasts.acquire(ctx); err != nil {
		return err
	}
	defer m.unicasts.release()
	signed, err := c.sign(m.purposes.unicast, &wire.Letter{Number: m.unicasts.next(), Destination: []byte(to), Payload: data})
	if err != nil {
		return err
	}
	if !l.send(wire.Append(nil, &wire.Frame{Kind: &wire.Frame_Unicast{Unicast: signed}})) {
		return fmt.Errorf("%w: the queue to %s, on the way to %s, is full", missive.ErrLimit, l.peer, to)
	}
	return nil
}

// Broadcast sends data to every other member. It waits while a neighbour is slow, but
// not for one that has stalled; nil means queued. Each member gets it at most once, and
// on a stable mesh exactly once and in order. Those who join later never do.
func (c *Channel) Broadcast(ctx context.Context, data []byte) error {
	m := c.mesh
	if err := c.check(data); err != nil {
		return err
	}
	if err := m.broadcasts.acquire(ctx); err != nil {
		return err
	}
	defer m.broadcasts.release()
	for _, l := range m.neighbours() {
		l.queue.Pace(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	signed, err := c.sign(m.purposes.broadcast, &wire.Letter{Number: m.broadcasts.next(), Payload: data})
	if err != nil {
		return err
	}
	frame := wire.Append(nil, &wire.Frame{Kind: &wire.Frame_Broadcast{Broadcast: signed}})
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.flood(nil, frame) && len(m.links) > 0 {
		return fmt.Errorf("%w: the queue to every neighbour is full", missive.ErrLimit)
	}
	return nil
}

func (c *Channel) sign(purpose wire.Purpose, letter *wire.Letter) (*wire.Signed, error) {
	m := c.mesh
	m.mu.Lock()
	letter.Key = m.publicKey
	letter.Incarnation = m.self.incarnation
	letter.Channel = c.name
	m.mu.Unlock()
	return purpose.Sign(m.node.Key(), letter)
}

// route returns the first link on the way to a peer, or nil.
func (m *Mesh) route(to peer.ID) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	tag := graph.TagOf(to)
	if l := m.links[tag]; l != nil {
		return l
	}
	if via, ok := m.table.Route(tag); ok {
		return m.links[via]
	}
	return nil
}

// flood queues a frame for every link but from, and reports whether any took it. It is
// called under the lock, which keeps each origin's broadcasts in order.
func (m *Mesh) flood(from *link, frame []byte) (taken bool) {
	for _, l := range m.links {
		if l != from && l.send(frame) {
			taken = true
		}
	}
	return taken
}

func openLetter(signed *wire.Signed) (*wire.Letter, wire.Claim, error) {
	letter := new(wire.Letter)
	claim, err := wire.Open(signed, letter)
	if err == nil {
		err = checkBody(letter.GetChannel(), letter.GetPayload())
	}
	return letter, claim, err
}

func (m *Mesh) onUnicast(from *link, f *wire.Frame) error {
	letter, claim, err := openLetter(f.GetUnicast())
	if err == nil {
		err = m.check(claim, m.purposes.unicast)
	}
	if err != nil {
		return err
	}
	if to := peer.ID(letter.GetDestination()); to != m.node.ID() {
		l := m.route(to)
		if l == nil {
			return ErrNoRoute
		}
		l.send(wire.Append(nil, f))
		return nil
	}
	c := m.awaitChannel(from, letter)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.markSeen(claim.Author, unicast, letter); err != nil {
		return err
	}
	if c == nil || c.config.OnUnicast == nil {
		return errNoHandler
	}
	return c.deliver(c.config.OnUnicast, claim.Author, letter.GetPayload())
}

func (m *Mesh) onBroadcast(from *link, f *wire.Frame) error {
	letter, claim, err := openLetter(f.GetBroadcast())
	if err != nil {
		return err
	}
	if err := m.checkNew(claim.Author, letter); err != nil {
		return err
	}
	if err := m.check(claim, m.purposes.broadcast); err != nil {
		return err
	}
	c, frame := m.awaitChannel(from, letter), wire.Append(nil, f)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.markSeen(claim.Author, broadcast, letter); err != nil {
		return err
	}
	m.flood(from, frame)
	if c == nil || c.config.OnBroadcast == nil {
		return nil
	}
	return c.deliver(c.config.OnBroadcast, claim.Author, letter.GetPayload())
}

// awaitChannel waits until the inbox of a letter's channel has room or has stalled, and returns
// that channel, or nil if it is not open.
func (m *Mesh) awaitChannel(from *link, letter *wire.Letter) *Channel {
	c := m.channel(letter.GetChannel())
	if c != nil {
		c.inbox.Pace(from.ctx)
	}
	return c
}

func (c *Channel) deliver(h Handler, author peer.ID, payload []byte) error {
	return c.enqueue(len(payload), func() error { return h(c.ctx, author, payload) })
}
