package route

import (
	"errors"
	"fmt"
	"io"
	"sync"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/message"
)

// A Port is where a transport hands the router what arrives at one listener, or
// at the sockets that only dial. It finds each message's connection.
type Port struct {
	router    *Router
	transport *transport
	need      Need
	ready     Ready // nil if nothing is accepted
	sorted    bool  // accepted datagram connections belong to the Sorter
	links     sync.Map
}

// flowKey identifies a datagram connection by its two addresses.
type flowKey struct{ local, remote string }

func keyOf(local, remote ma.Multiaddr) flowKey {
	return flowKey{string(local.Bytes()), string(remote.Bytes())}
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

func (p *Port) find(m *message.Message) *Conn {
	t := p.transport
	if !t.spec.Datagram {
		return p.linked(m.Context())
	}
	if c := t.flow(m.Context()); c != nil {
		return c
	}
	switch {
	case p.ready != nil && !p.sorted:
		return p.Accept(m)
	case p.router.sorter != nil:
		return p.router.sorter.Sort(p, m)
	}
	p.Drop(drop.UnknownConn)
	return nil
}

func (p *Port) linked(ctx *message.Context) *Conn {
	found, _ := p.links.Load(ctx.Conn())
	c, _ := found.(*Conn)
	return c
}

// Notify implements [Receiver].
func (p *Port) Notify(e Event) {
	switch e.Kind {
	case Opened:
		c := p.router.newConn(p.transport, e.Context, false)
		if p.ready == nil || p.router.enrol(c) != nil {
			_ = e.Context.Conn().Close() // refused, and counted
			return
		}
		p.links.Store(e.Context.Conn(), c)
		c.start(p.need, p.ready)
	case Closed:
		if c := p.linked(e.Context); c != nil {
			p.links.Delete(e.Context.Conn())
			c.lost(e.Err)
		}
	case Unreachable:
		p.transport.unreachable(e.Context.Destination(), e.Err)
	}
}

// lost ends a connection whose transport has closed it.
func (c *Conn) lost(cause error) {
	if errors.Is(cause, io.EOF) || cause == nil {
		cause = ErrPeerClosed
	}
	c.fail(cause)
}

// Accept opens a connection to the sender of datagram m. It returns nil, and
// counts why, if the port does not listen or a limit is reached.
func (p *Port) Accept(m *message.Message) *Conn {
	if p.ready == nil {
		p.Drop(drop.UnknownConn)
		return nil
	}
	link := new(message.Context)
	link.Inherit(m.Context().Parent())
	link.SetSource(m.Context().Destination())
	link.SetDestination(m.Context().Source())
	c := p.router.newConn(p.transport, link, false)
	if p.router.enrol(c) != nil {
		return nil
	}
	if !p.sorted {
		_ = p.transport.addFlow(c) // find has just seen that there is none
	}
	c.start(p.need, p.ready)
	return c
}

// Reply answers datagram m outside any connection.
func (p *Port) Reply(m *message.Message, data []byte) {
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
	return r.tally.pending.Len() >= min(r.limits.Handshakes, r.limits.HandshakesPerSource)/4
}

// Drop counts a datagram that was discarded.
func (p *Port) Drop(reason string) { p.router.Drop(reason) }

func (t *transport) flow(arrival *message.Context) *Conn {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if len(t.flows) == 0 {
		return nil
	}
	return t.flows[keyOf(arrival.Destination(), arrival.Source())]
}

func (t *transport) addFlow(c *Conn) error {
	key := keyOf(c.ctx.Source(), c.ctx.Destination())
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flows[key] != nil {
		return fmt.Errorf("%w: one unencrypted connection between two %s addresses", ErrLimit, t.spec.Name)
	}
	t.flows[key] = c
	return nil
}

func (t *transport) forget(c *Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.flows) > 0 {
		if key := keyOf(c.ctx.Source(), c.ctx.Destination()); t.flows[key] == c {
			delete(t.flows, key)
		}
	}
}
