package route

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/message"
)

// A Port is where a transport hands the router what arrives at one listener, or
// at the sockets that only dial. It finds each message's connection.
type Port struct {
	router    *Router
	transport *transport
	need      Need
	ready     Ready    // nil if nothing is accepted
	sorted    bool     // accepted datagram connections belong to the Sorter
	limited   bool     // the Sorter is in their chain, so they keep the limit on amplification
	refusal   string   // the lowest layer's Spec.Refusal
	links     sync.Map // of *portLink
	// covered is set once a dial has put a layer below the Sorter, which a Reply would bypass.
	covered atomic.Bool
}

// A portLink is an accepted connection of a transport that has connections.
type portLink struct {
	conn    *Conn
	started <-chan struct{} // nil once its chain is known to have started
}

// Receive implements [Receiver].
func (p *Port) Receive(batch ...*message.Message) {
	var conn *Conn
	start := 0
	for i, m := range batch {
		if next := p.find(m); next != conn {
			if conn != nil {
				conn.receive(batch[start:i])
			}
			conn, start = next, i
		}
	}
	if conn != nil {
		conn.receive(batch[start:])
	}
}

// find returns the connection that is to receive m, or nil if m has been dealt with.
func (p *Port) find(m *message.Message) *Conn {
	t := p.transport
	if !t.spec.Datagram {
		return p.linked(m.Context())
	}
	conns := t.connsFor(m.Context())
	if len(conns) == 1 && !conns[0].flow.shared.Load() && !p.limited {
		return conns[0]
	}
	taken := offerToAll(conns, m)
	switch {
	case taken:
	case p.ready != nil && !p.sorted:
		p.acceptFlow(m)
	case p.router.sorter != nil:
		return p.sort(m)
	default:
		p.Drop(drop.UnknownConn)
	}
	return nil
}

// linked returns the connection that ctx is of, once its chain has started.
func (p *Port) linked(ctx *message.Context) *Conn {
	found, ok := p.links.Load(ctx.Conn())
	if !ok {
		return nil
	}
	link := found.(*portLink)
	if link.started != nil {
		<-link.started
		link.started = nil
	}
	return link.conn
}

// Notify implements [Receiver].
func (p *Port) Notify(e Event) {
	switch e.Kind {
	case Opened:
		p.opened(e.Context)
	case Closed:
		if link, ok := p.links.LoadAndDelete(e.Context.Conn()); ok {
			link.(*portLink).conn.lost(e.Err)
		}
	case Unreachable:
		p.transport.unreachable(e.Context.Destination(), e.Err)
	}
}

func (p *Port) opened(link *message.Context) {
	if p.ready == nil || p.router.checkAccept(link.Source(), link.Destination()) != nil {
		_ = link.Conn().Close() // never used
		return
	}
	c, w := p.router.newConn(p.transport, link, false), &waiter{port: p, started: make(chan struct{})}
	queued, err := p.router.accept(c, w)
	switch {
	case err != nil:
		p.refuse(link, err)
	case queued:
		p.links.Store(link.Conn(), &portLink{c, w.started})
		c.limitWait()
	default:
		p.links.Store(link.Conn(), &portLink{conn: c})
		p.start(c)
	}
}

// refuse closes a connection that was not accepted, and says so if that was for a limit.
func (p *Port) refuse(link *message.Context, cause error) {
	full := errors.Is(cause, ErrLimit)
	if conn, ok := link.Conn().(ErrorCloser); ok && full {
		_ = conn.CloseWithError(cause) // the refusal is counted
		return
	}
	if p.refusal != "" && full {
		m := message.New([]byte(p.refusal))
		defer m.Release()
		m.Context().Inherit(link)
		_ = p.transport.Send(m) // the dialer may have gone
	}
	_ = link.Conn().Close() // as above
}

// start opens the chain of an accepted connection.
func (p *Port) start(c *Conn) {
	if p.transport.spec.Datagram && !p.sorted {
		c.joinFlow(p.limited)
	}
	c.start(p.need, p.ready)
}

// lost ends a connection whose transport has closed it.
func (c *Conn) lost(cause error) {
	c.Lock()
	defer c.Unlock()
	c.lose(cause)
}

// lose is lost under the lock.
func (c *Conn) lose(cause error) {
	if errors.Is(cause, io.EOF) || cause == nil {
		cause = ErrPeerClosed
	}
	c.wasLost = c.wasLost || c.root.err == nil
	c.root.Close(cause)
}

// Accept opens a connection to the sender of datagram m. It returns nil, and
// counts why, if the port does not listen or a limit is reached. It also returns nil
// if the handshake must wait for a slot. The connection is then opened later, and given
// the last datagram from that sender that Accept has seen.
func (p *Port) Accept(m *message.Message) *Conn {
	if p.ready == nil {
		p.Drop(drop.UnknownConn)
		return nil
	}
	local, remote := m.Context().Destination(), m.Context().Source()
	w := &waiter{port: p, flow: keyOf(local, remote), datagram: m}
	alreadyWaits := p.router.renew(w.flow, m)
	if alreadyWaits {
		return nil
	}
	link := new(message.Context)
	link.Inherit(m.Context().Parent())
	link.SetSource(local)
	link.SetDestination(remote)
	c := p.router.newConn(p.transport, link, false)
	queued, err := p.router.accept(c, w)
	switch {
	case err != nil:
		return nil
	case queued:
		c.limitWait()
		return nil
	}
	p.start(c)
	return c
}

// Refuses reports whether a connection from remote would pass [Limits.Conns] or
// [Limits.ConnsPerSource], and if so counts it as refused. It lets a [Sorter] or a
// transport tell the dialer so, before anything is spent on a handshake.
func (p *Port) Refuses(remote ma.Multiaddr) bool {
	r := p.router
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.ready == nil || !r.accepted.full(r.accepted.sourceOf(netaddr.Source(remote))) {
		return false
	}
	r.drops[drop.ConnLimit]++
	return true
}

// Reply answers datagram m outside any connection.
func (p *Port) Reply(m *message.Message, data []byte) {
	if p.covered.Load() {
		return
	}
	reply := message.New(data)
	defer reply.Release()
	reply.Context().SetSource(m.Context().Destination())
	reply.Context().SetDestination(m.Context().Source())
	if p.transport.Send(reply) != nil {
		p.Drop(drop.SendFailed)
	}
}

// Busy reports whether so many handshakes are pending that a new one should first
// prove its address.
func (p *Port) Busy() bool {
	r := p.router
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted.counts[handshaking]+r.accepted.counts[overdue] >= min(r.limits.Handshakes, r.limits.HandshakesPerSource)/4
}

// Drop counts a datagram that was discarded.
func (p *Port) Drop(reason string) { p.router.Drop(reason) }
