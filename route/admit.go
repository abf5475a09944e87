package route

import (
	"container/list"
	"fmt"
	"net/netip"
	"time"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/internal/netaddr"
)

// stalled is the age at which a handshake gives way to a new one, so that peers
// who start handshakes and never finish them cannot lock others out.
const stalled = time.Second

// admission is a connection's entry in the tally.
type admission struct {
	source      netip.Prefix // invalid if the address has no IP
	since       time.Time
	pending     *list.Element
	established bool
}

// tally counts accepted connections against the limits.
type tally struct {
	pending     list.List // of *Conn, oldest first
	established int
	sources     map[netip.Prefix]sourceCount
}

type sourceCount struct{ pending, established int }

func (t *tally) count(source netip.Prefix, pending, established int) {
	if t.sources == nil {
		t.sources = map[netip.Prefix]sourceCount{}
	}
	n := t.sources[source]
	n.pending += pending
	n.established += established
	t.established += established
	if t.sources[source] = n; n == (sourceCount{}) {
		delete(t.sources, source)
	}
}

func (t *tally) endHandshake(c *Conn) {
	if a := &c.admission; a.pending != nil {
		t.pending.Remove(a.pending)
		t.count(a.source, -1, 0)
		a.pending = nil
	}
}

// enrol registers a new connection, unless it would pass a limit. No connection's
// lock may be held.
func (r *Router) enrol(c *Conn) error {
	r.mu.Lock()
	evicted, err := r.makeRoom(c)
	if err == nil {
		r.conns[c] = struct{}{}
		r.open.Add(1)
	}
	r.mu.Unlock()
	if evicted != nil {
		evicted.fail(fmt.Errorf("%w: a stalled handshake gave way to a new one", ErrLimit))
	}
	return err
}

func (r *Router) makeRoom(c *Conn) (evicted *Conn, err error) {
	if r.closed {
		return nil, ErrClosed
	}
	if c.outbound {
		return nil, nil
	}
	a := &c.admission
	a.source, a.since = netaddr.Source(c.link.Destination()), time.Now()
	if err := r.roomForConn(a.source); err != nil {
		r.drops[drop.ConnLimit]++
		return nil, err
	}
	sourceFull := r.tally.sources[a.source].pending >= r.limits.HandshakesPerSource
	if sourceFull || r.tally.pending.Len() >= r.limits.Handshakes {
		for e := r.tally.pending.Front(); e != nil && evicted == nil; e = e.Next() {
			old := e.Value.(*Conn)
			if a.since.Sub(old.admission.since) < stalled {
				break
			}
			if !sourceFull || old.admission.source == a.source {
				evicted = old
			}
		}
		if evicted == nil {
			r.drops[drop.HandshakeLimit]++
			return nil, fmt.Errorf("%w: too many handshakes", ErrLimit)
		}
		r.tally.endHandshake(evicted)
	}
	a.pending = r.tally.pending.PushBack(c)
	r.tally.count(a.source, 1, 0)
	return evicted, nil
}

func (r *Router) roomForConn(source netip.Prefix) error {
	if r.tally.established >= r.limits.Conns || r.tally.sources[source].established >= r.limits.ConnsPerSource {
		return fmt.Errorf("%w: too many connections", ErrLimit)
	}
	return nil
}

// establish moves a connection from the handshakes to the established ones.
func (r *Router) establish(c *Conn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tally.endHandshake(c)
	if !c.outbound {
		if err := r.roomForConn(c.admission.source); err != nil {
			return err
		}
		r.tally.count(c.admission.source, 0, 1)
	}
	c.admission.established = true
	return nil
}

// forget removes a connection, and reports whether it had been established.
func (r *Router) forget(c *Conn) bool {
	c.transport.forget(c)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
	r.tally.endHandshake(c)
	if c.admission.established && !c.outbound {
		r.tally.count(c.admission.source, 0, -1)
	}
	return c.admission.established
}
