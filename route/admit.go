package route

// Admission counts accepted connections against the limits. turn.go decides whose
// handshake is next.

import (
	"container/list"
	"fmt"
	"net/netip"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
)

var (
	errConnLimit      = fmt.Errorf("%w: too many connections", ErrLimit)
	errHandshakeLimit = fmt.Errorf("%w: too many wait for a handshake", ErrLimit)
)

// A phase says which limit an accepted connection counts against.
//
//	waiting → placed → overdue
//	             └────────┴→ established
//
// It starts as waiting or placed, and from any phase ends as uncounted.
type phase int

const (
	uncounted   phase = iota // dialled, or ended
	waiting                  // for a place; its chain has not started
	placed                   // its handshake has one of the places of Limits.Handshakes
	overdue                  // its handshake goes on, but has given up its place
	established              // it has one of the places of Limits.Conns
)

// admission is a connection's entry in the tally.
type admission struct {
	phase   phase
	since   time.Time
	source  *source
	inPhase *list.Element // of tally.waiting or tally.placed
	waiter  *waiter       // until its chain has started
	refused bool          // for a limit, and counted as that
}

// tally is the accepted connections, by phase and by source.
type tally struct {
	limits  *Limits
	counts  [established + 1]int
	sources map[netip.Prefix]*source

	waiting, placed list.List // of *Conn, oldest first
	due             list.List // of *source: those that have a waiter and room for it
	flows           map[flowKey]*waiter
	timer           *time.Timer // for the end of the oldest turn, while any wait
}

type source struct {
	prefix  netip.Prefix // invalid if the address has no IP
	counts  [established + 1]int
	waiting list.List     // of *Conn, the one heard from last at the back
	inDue   *list.Element // of tally.due
}

// sourceOf returns prefix's entry, which move adds to the tally if it is new.
func (t *tally) sourceOf(prefix netip.Prefix) *source {
	if s := t.sources[prefix]; s != nil {
		return s
	}
	return &source{prefix: prefix}
}

// move is the only change of phase, so a place is given back exactly once.
func (t *tally) move(c *Conn, to phase) {
	a := &c.admission
	s := a.source
	switch a.phase {
	case waiting:
		t.waiting.Remove(a.inPhase)
		s.waiting.Remove(a.waiter.inSource)
	case placed:
		t.placed.Remove(a.inPhase)
	}
	if a.phase != uncounted {
		t.counts[a.phase]--
		s.counts[a.phase]--
	}
	a.phase, a.since, a.inPhase = to, time.Now(), nil
	if to != uncounted {
		t.counts[to]++
		s.counts[to]++
	}
	switch to {
	case waiting:
		a.inPhase, a.waiter.inSource = t.waiting.PushBack(c), s.waiting.PushBack(c)
	case placed:
		a.inPhase = t.placed.PushBack(c)
	}
	t.updateDue(s, to == waiting)
	if s.counts == [len(s.counts)]int{} {
		delete(t.sources, s.prefix)
	} else {
		t.sources[s.prefix] = s
	}
}

// full reports whether another connection from s would pass Conns or ConnsPerSource.
func (t *tally) full(s *source) bool {
	return t.counts[established] >= t.limits.Conns || s.counts[established] >= t.limits.ConnsPerSource
}

// enrol registers a connection that we dialled.
func (r *Router) enrol(c *Conn) error {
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

// admit registers an accepted connection, unless the router is closed or full. If there is no
// place for its handshake, it is queued as w. No connection's lock may be held.
func (r *Router) admit(c *Conn, w *waiter) (queued bool, err error) {
	r.mu.Lock()
	t := &r.tally
	r.giveTurns()
	s := t.sourceOf(netaddr.Source(c.link.Destination()))
	var evicted *Conn
	switch {
	case r.closed:
		err = ErrClosed
	case t.full(s):
		r.drops[drop.ConnLimit]++
		err = errConnLimit
	case t.hasPlace(s):
		r.register(c)
		c.admission.source = s
		t.move(c, placed)
	default:
		r.register(c)
		c.admission.source = s
		queued, evicted = true, r.enqueue(c, w)
	}
	r.mu.Unlock()
	if evicted != nil {
		evicted.fail(errHandshakeLimit)
	}
	return queued, err
}

// Reserve gives an accepted connection its place under [Limits.Conns] ahead of its
// endpoint, so that a layer that negotiates can tell the peer if there is none. The error
// matches [ErrLimit], and is counted. A connection that is not yet [Conn.Proven] may be a
// replay, and learns only whether there is a place now. Reserve needs the lock.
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
	switch a := &c.admission; {
	case a.phase != placed && a.phase != overdue:
	case r.tally.full(a.source):
		a.refused = true
		return errConnLimit
	case c.Proven():
		r.tally.move(c, established)
		r.giveTurns()
	}
	return nil
}

// forget removes a connection, and reports whether it was accepted and its handshake failed.
func (r *Router) forget(c *Conn) (failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
	a := &c.admission
	if a.phase == uncounted {
		return false
	}
	failed = a.phase != established && !a.refused
	if a.phase == waiting {
		r.dismiss(c)
		failed = false
	} else {
		r.tally.move(c, uncounted)
	}
	r.giveTurns()
	return failed
}
