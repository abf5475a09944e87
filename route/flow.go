package route

// A flow is the datagrams between two addresses. A connection is found by its flow if no
// Sorter can read its datagrams: the chain has none, or another layer lies below it.
//
// A flow has one connection, unless their stages tell their own datagrams from others' with
// Hop.Claim. Then each datagram is offered to the connections in turn, and one that none takes
// may open another. So a peer can dial again while its old connection lingers, and two peers
// can dial each other.

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	pool "github.com/libp2p/go-buffer-pool"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
)

const (
	// maxPerFlow bounds the connections that a datagram is offered to.
	maxPerFlow = 8
	// claimHolds is how long after its last claim a connection is presumed to own the datagrams
	// that its lower layers consume, such as parity. Later, they may open another connection.
	claimHolds = time.Second
	// amplification bounds what an address that is not proven is sent (RFC 9000, 8).
	amplification = 3
)

type flowKey struct{ local, remote string }

func keyOf(local, remote ma.Multiaddr) flowKey {
	return flowKey{string(local.Bytes()), string(remote.Bytes())}
}

// A verdict is what a connection made of a datagram.
type verdict uint8

const (
	idle     verdict = iota // no datagram is on offer
	consumed                // no stage has called Claim
	disowned
	claimed
)

// flowState is what a connection that is found by its flow keeps. The connection's lock guards it.
type flowState struct {
	shared    atomic.Bool // a stage has called Claim; read without the lock
	verdict   verdict     // on the datagram that is on offer
	claimedAt time.Time   // at first, when the connection was made
	// used is set once the connection has claimed a datagram or, if it makes no claims, sent one.
	used bool
	// While limited, a connection that makes claims may send only allowance more bytes. The
	// Sorter's stage keeps the same limit, but cannot see what the layers below it add.
	limited   bool
	allowance int
}

// Claim says, from Up, whether the datagram belongs to the stage's connection. It is for a
// security layer that can tell, and matters where connections are found by their addresses:
// those whose stages call it may share one pair of addresses. Call it in Open too, with either
// answer, so that the router knows from the start.
//
// A datagram that is not the connection's must leave its state as it was. The router offers it
// to the others, then to a new connection, and counts it as dropped if none claims it.
func (h *Hop) Claim(ours bool) {
	f := h.chain.conn.flow
	if f != nil && !f.shared.Load() {
		f.shared.Store(true)
	}
	switch onOffer := f != nil && f.verdict != idle; {
	case h.up == nil: // in Open
	case onOffer && ours:
		f.verdict = claimed
	case onOffer:
		f.verdict = max(f.verdict, disowned)
	case !ours:
		h.Drop(drop.UnknownConn)
	}
}

// onSend reports whether a datagram of n bytes may leave, and counts it if so.
func (f *flowState) onSend(n int) bool {
	if f.limited && f.shared.Load() {
		if n > f.allowance {
			return false
		}
		f.allowance -= n
	}
	f.used = f.used || !f.shared.Load()
	return true
}

// offer passes a copy of m up the chain. Taken says that m is to open no other connection.
func (c *Conn) offer(m *message.Message) (taken bool, v verdict) {
	data := pool.Get(m.Len())
	defer pool.Put(data)
	own := message.New(m.AppendTo(data[:0])) // stages may alter it in place
	defer own.Release()
	own.Context().SetValues(m.Context().Values())

	if !c.established.Load() {
		defer c.router.turns.take(c.router.ctx)()
	}
	c.Lock()
	defer c.Unlock()
	if c.root.err != nil {
		return false, disowned
	}
	f := c.flow
	credit := amplification * m.Len()
	f.allowance += credit
	f.verdict = consumed
	c.deliver(own)
	v = f.verdict
	f.verdict = idle
	switch v {
	case claimed:
		f.claimedAt = c.clock()
		f.used = true
	case disowned:
		f.allowance -= credit
		return false, v
	}
	return !f.shared.Load() || c.clock().Sub(f.claimedAt) < claimHolds, v
}

// offerToAll reports whether one of a flow's connections takes m.
func offerToAll(conns []*Conn, m *message.Message) (taken bool) {
	for _, c := range conns {
		takes, v := c.offer(m)
		if v == claimed {
			return true
		}
		taken = taken || takes
	}
	return taken
}

// acceptFlow opens a connection for a datagram that none of its flow's has taken.
func (p *Port) acceptFlow(m *message.Message) {
	if c := p.Accept(m); c != nil {
		c.offerFirst(m)
	}
}

// offerFirst gives a new connection the datagram that it was opened for, and closes it if that
// turns out to be a leftover of another.
func (c *Conn) offerFirst(m *message.Message) {
	_, v := c.offer(m)
	if v == disowned {
		c.router.Drop(drop.UnknownConn)
		c.closeIfStray()
	}
}

// closeIfStray closes an accepted connection whose handshake has not begun.
func (c *Conn) closeIfStray() {
	c.Lock()
	defer c.Unlock()
	if !c.outbound && !c.flow.used && !c.root.attached() {
		c.root.Close(ErrClosed)
	}
}

// closeIfHalfOpen makes room in a full flow, which abandoned or forged hellos must not keep shut.
func (c *Conn) closeIfHalfOpen() {
	c.Lock()
	defer c.Unlock()
	if !c.outbound && (c.ctx.Peer() == "" || !c.Proven()) {
		c.root.Close(errHandshakeLimit)
	}
}

// joinFlow has the datagrams between c's two addresses go to c, or else ends it. If limited, c
// keeps the limit on amplification until its security layer is ready.
func (c *Conn) joinFlow(limited bool) {
	key := keyOf(c.ctx.Source(), c.ctx.Destination())
	for _, other := range c.transport.connsOf(key) {
		other.closeIfStray()
	}
	for _, other := range c.transport.connsOf(key) {
		if len(c.transport.connsOf(key)) == maxPerFlow {
			other.closeIfHalfOpen()
		}
	}
	c.Lock()
	defer c.Unlock()
	c.flow = &flowState{claimedAt: c.clock(), limited: limited}
	if c.root.err != nil {
		return
	}
	if err := c.transport.addToFlow(key, c); err != nil {
		c.root.Close(err)
	}
}

// connsOf returns a flow's connections, oldest first, in a slice that never changes.
func (t *transport) connsOf(key flowKey) []*Conn {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.flows[key]
}

// connsFor is connsOf for a datagram that has arrived. It is cheap while there are no flows.
func (t *transport) connsFor(arrival *message.Context) []*Conn {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if len(t.flows) == 0 {
		return nil
	}
	return t.flows[keyOf(arrival.Destination(), arrival.Source())]
}

func (t *transport) addToFlow(key flowKey, c *Conn) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	conns := t.flows[key]
	switch {
	case slices.ContainsFunc(conns, func(other *Conn) bool { return !other.flow.shared.Load() }):
		return fmt.Errorf("%w: one connection between two %s addresses, for its layers cannot tell two apart", ErrLimit, t.spec.Name)
	case len(conns) == maxPerFlow:
		return fmt.Errorf("%w: %d connections between two %s addresses", ErrLimit, maxPerFlow, t.spec.Name)
	}
	t.flows[key] = append(slices.Clip(conns), c)
	return nil
}

// leaveFlow undoes joinFlow. It needs the lock.
func (c *Conn) leaveFlow() {
	if c.flow == nil {
		return
	}
	t, key := c.transport, keyOf(c.ctx.Source(), c.ctx.Destination())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flows[key] = slices.DeleteFunc(slices.Clone(t.flows[key]), func(other *Conn) bool { return other == c })
	if len(t.flows[key]) == 0 {
		delete(t.flows, key)
	}
}
