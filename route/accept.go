package route

// Counting accepted connections against the limits. backlog.go decides whose handshake is next.

import (
	"container/list"
	"context"
	"fmt"
	"net/netip"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
)

var (
	errConnLimit      = fmt.Errorf("%w: too many connections", ErrLimit)
	errHandshakeLimit = fmt.Errorf("%w: too many wait for a handshake", ErrLimit)
)

// A phase says which limit an accepted connection counts against.
//
//	waiting → handshaking → overdue
//	               └───────────┴→ established ⇄ detached
//
// It starts as waiting or handshaking, and from any phase ends as uncounted.
type phase int

const (
	uncounted   phase = iota // dialled, or ended
	waiting                  // for a slot; its chain has not started
	handshaking              // its handshake has one of the slots of Limits.Handshakes
	overdue                  // its handshake goes on, but has given up its slot
	established              // it has one of the slots of Limits.Conns
	detached                 // it has ended, and so have all others of its bond, which goes on
)

// An entry is what the accept table holds of one connection.
type entry struct {
	phase   phase
	since   time.Time
	source  *source
	inPhase *list.Element // of acceptTable.waiting or .handshaking
	waiter  *waiter       // until its chain has started
	refused bool          // for a limit, and counted as that
}

// An acceptTable counts the accepted connections, by phase and by source.
type acceptTable struct {
	limits  *Limits
	counts  [detached + 1]int
	sources map[netip.Prefix]*source

	waiting, handshaking list.List // of *Conn, oldest first
	due                  list.List // of *source: those that have a waiter and room for it
	flows                map[flowKey]*waiter
	timer                *time.Timer // for when the oldest handshake becomes overdue, while any wait
	moved                wait.Cond
}

type source struct {
	prefix  netip.Prefix // invalid if the address has no IP
	counts  [detached + 1]int
	waiting list.List     // of *Conn, the one that sent last at the back
	inDue   *list.Element // of acceptTable.due
}

// sourceOf returns prefix's entry, which move adds to the table if it is new.
func (t *acceptTable) sourceOf(prefix netip.Prefix) *source {
	if s := t.sources[prefix]; s != nil {
		return s
	}
	return &source{prefix: prefix}
}

// move is the only change of phase, so a slot is given back exactly once.
func (t *acceptTable) move(c *Conn, to phase) {
	a := &c.entry
	s := a.source
	switch a.phase {
	case waiting:
		t.waiting.Remove(a.inPhase)
		s.waiting.Remove(a.waiter.inSource)
	case handshaking:
		t.handshaking.Remove(a.inPhase)
	}
	if a.phase != uncounted {
		t.counts[a.phase]--
		s.counts[a.phase]--
	}
	a.phase = to
	a.since = time.Now()
	a.inPhase = nil
	if to != uncounted {
		t.counts[to]++
		s.counts[to]++
	}
	switch to {
	case waiting:
		a.inPhase = t.waiting.PushBack(c)
		a.waiter.inSource = s.waiting.PushBack(c)
	case handshaking:
		a.inPhase = t.handshaking.PushBack(c)
	}
	t.updateDue(s, to == waiting)
	t.moved.Broadcast()
	if s.counts == [len(s.counts)]int{} {
		delete(t.sources, s.prefix)
	} else {
		t.sources[s.prefix] = s
	}
}

// full reports whether another connection from s would pass Conns or ConnsPerSource.
func (t *acceptTable) full(s *source) bool {
	return t.counts[established] >= t.limits.Conns || s.counts[established] >= t.limits.ConnsPerSource
}

// addDialed registers a connection that we dialled.
func (r *Router) addDialed(c *Conn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	r.register(c)
	return nil
}

func (r *Router) register(c *Conn) {
	r.conns[c] = struct{}{}
	r.open.Add(1)
}

// checkAccept asks Config.Accept, and counts a refusal.
func (r *Router) checkAccept(local, remote ma.Multiaddr) error {
	if r.mayAccept == nil {
		return nil
	}
	err := r.mayAccept(local, remote)
	if err != nil {
		r.Drop(drop.Gated)
	}
	return err
}

// checkingAccept returns ready with checkAccept before it.
func (r *Router) checkingAccept(ready Ready) Ready {
	if ready == nil {
		return nil
	}
	return func(chain *Chain) error {
		if err := r.checkAccept(chain.conn.ctx.Source(), chain.conn.Remote()); err != nil {
			return err
		}
		return ready(chain)
	}
}

// accept registers an accepted connection, unless the router is closed or full. If there is no
// slot for its handshake, it is queued as w. No connection's lock may be held.
func (r *Router) accept(c *Conn, w *waiter) (queued bool, err error) {
	r.mu.Lock()
	t := &r.accepted
	r.assignSlots()
	s := t.sourceOf(netaddr.Source(c.link.Destination()))
	var evicted *Conn
	switch {
	case r.closed || r.draining:
		err = ErrClosed
	case t.full(s):
		r.drops[drop.ConnLimit]++
		err = errConnLimit
	case t.hasSlot(s):
		r.register(c)
		c.entry.source = s
		t.move(c, handshaking)
	default:
		r.register(c)
		c.entry.source = s
		queued = true
		evicted = r.enqueue(c, w)
	}
	r.mu.Unlock()
	if evicted != nil {
		evicted.fail(errHandshakeLimit)
	}
	return queued, err
}

// Drain stops accepting connections, and waits until the handshakes that have begun are over or
// ctx ends. A dialer who sends with its handshake thus gets an answer, where Close would leave it in doubt.
func (r *Router) Drain(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.draining = true
	t := &r.accepted
	return t.moved.Until(ctx, &r.mu, func() bool { return t.counts[handshaking]+t.counts[overdue] == 0 })
}

// Reserve gives an accepted connection its slot under [Limits.Conns] ahead of its
// endpoint, so that a layer that negotiates can tell the peer if there is none. The error
// matches [ErrLimit], and is counted. A connection that is not yet [Conn.Proven] may be a
// replay, and learns only whether there is a slot now. Reserve needs the lock.
func (c *Conn) Reserve() error {
	err := c.router.establish(c)
	if err != nil {
		c.drop(drop.ConnLimit)
	}
	return err
}

// establish moves a proven connection from the handshakes to the established ones.
func (r *Router) establish(c *Conn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch a := &c.entry; {
	case a.phase != handshaking && a.phase != overdue:
	case r.accepted.full(a.source):
		a.refused = true
		return errConnLimit
	case c.Proven():
		r.accepted.move(c, established)
		r.assignSlots()
	}
	return nil
}

// setDetached frees the slot of a bond that has no connection, so that a full listener lets its peer
// back in, or takes the slot again. As many may be detached as established, so twice the limit is the most of both.
func (r *Router) setDetached(founder *Conn, isDetached bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, a := &r.accepted, &founder.entry
	switch {
	case !isDetached && a.phase == detached:
		t.move(founder, established)
	case isDetached && a.phase == established && t.counts[detached] < t.limits.Conns && a.source.counts[detached] < t.limits.ConnsPerSource:
		t.move(founder, detached)
	}
}

// uncount gives up the slot of a connection whose chain has started, if it has one.
func (r *Router) uncount(c *Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.entry.phase != uncounted {
		r.accepted.move(c, uncounted)
		r.assignSlots()
	}
}

// forget removes a connection, and reports whether it was accepted and its handshake failed.
// Its bond, if it has one, keeps its slot.
func (r *Router) forget(c *Conn) (failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
	a := &c.entry
	if a.phase == uncounted || a.phase >= established && c.heir != nil {
		return false
	}
	failed = a.phase < established && !a.refused
	if a.phase == waiting {
		r.dismiss(c)
		failed = false
	} else {
		r.accepted.move(c, uncounted)
	}
	r.assignSlots()
	return failed
}
