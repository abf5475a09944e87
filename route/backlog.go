package route

// The accept backlog: a handshake needs one of the slots of Limits.Handshakes, and waits if none is free.
//
// A listener cannot tell a stalled dialer from a distant one whose last message is on its
// way, and which already counts on the connection. So no handshake that has begun is ended to
// make room. Instead it gives up its slot after a while, and goes on until its timeout.
//
// Sources are served in rotation, so a flood holds up only its own. Within a source the
// newest goes first: it is the likeliest to be still there, and a backlog cannot bury it.

import (
	"container/list"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
)

const (
	// A handshake keeps its slot for HandshakeTimeout/holdsPerTimeout. So that is also how many
	// unfinished handshakes there can be for each slot.
	holdsPerTimeout = 10
	waitersPerSlot  = 8
)

// A waiter is an accepted connection whose chain has not started.
type waiter struct {
	port     *Port
	inSource *list.Element // of source.waiting
	source   *source
	// started, for a transport with connections, holds its reader back. It is closed when
	// the chain has started, or never will.
	started chan struct{}
	// For a datagram transport, datagram is the latest from flow.
	flow     flowKey
	datagram *message.Message
}

func (t *acceptTable) hasSlot(s *source) bool {
	return t.counts[handshaking] < t.limits.Handshakes && s.counts[handshaking] < t.limits.HandshakesPerSource
}

// updateDue keeps s in the rotation while it has a waiter and is within its own limit.
// One that joins with a newcomer goes first.
func (t *acceptTable) updateDue(s *source, newcomer bool) {
	switch due := s.counts[waiting] > 0 && s.counts[handshaking] < t.limits.HandshakesPerSource; {
	case due == (s.inDue != nil):
	case !due:
		t.due.Remove(s.inDue)
		s.inDue = nil
	case newcomer:
		s.inDue = t.due.PushFront(s)
	default:
		s.inDue = t.due.PushBack(s)
	}
}

// enqueue makes c wait. If too many do, it returns the oldest, which the caller must end.
func (r *Router) enqueue(c *Conn, w *waiter) (evicted *Conn) {
	t, s := &r.accepted, c.entry.source
	c.entry.waiter = w
	w.source = s
	t.move(c, waiting)
	if w.started == nil {
		w.datagram = w.datagram.Clone()
		t.flows[w.flow] = w
	}
	switch {
	case (s.counts[waiting]-1)/waitersPerSlot >= t.limits.HandshakesPerSource:
		evicted = s.waiting.Front().Value.(*Conn)
	case (t.counts[waiting]-1)/waitersPerSlot >= t.limits.Handshakes:
		evicted = t.waiting.Front().Value.(*Conn)
	}
	if evicted != nil {
		r.dismiss(evicted)
	}
	r.assignSlots()
	return evicted
}

// renew reports whether flow has a waiter already. If so, datagram replaces the one that it holds.
func (r *Router) renew(flow flowKey, datagram *message.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.accepted.flows[flow]
	if w == nil {
		return false
	}
	w.datagram = datagram.Clone()
	w.source.waiting.MoveToBack(w.inSource) // nothing, if it has just got a slot
	r.drops[drop.Replayed]++
	return true
}

// dismiss removes a waiter that never got a slot.
func (r *Router) dismiss(c *Conn) {
	r.accepted.move(c, uncounted)
	r.endWait(c)
	if !r.closed {
		r.drops[drop.HandshakeLimit]++
	}
}

func (r *Router) endWait(c *Conn) {
	w := c.entry.waiter
	c.entry.waiter = nil
	if w.started != nil {
		close(w.started)
	} else {
		delete(r.accepted.flows, w.flow)
	}
}

// assignSlots takes back the slots of overdue handshakes, and gives the free ones to waiters.
func (r *Router) assignSlots() {
	t := &r.accepted
	for t.handshaking.Len() > 0 && t.holdLeft() <= 0 {
		t.move(t.handshaking.Front().Value.(*Conn), overdue)
	}
	for t.counts[handshaking] < t.limits.Handshakes && t.due.Len() > 0 && !r.closed {
		s := t.due.Front().Value.(*source)
		t.due.MoveToBack(s.inDue)
		c := s.waiting.Back().Value.(*Conn)
		t.move(c, handshaking)
		go r.begin(c, c.entry.waiter.port, c.entry.waiter.datagram)
	}
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
	if t.counts[waiting] > 0 && !r.closed {
		t.timer = time.AfterFunc(t.holdLeft(), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.assignSlots()
		})
	}
}

// holdLeft returns how long the oldest handshake keeps its slot. There must be one.
func (t *acceptTable) holdLeft() time.Duration {
	oldest := t.handshaking.Front().Value.(*Conn)
	return t.limits.HandshakeTimeout/holdsPerTimeout - time.Since(oldest.entry.since)
}

// begin starts the chain of a waiter that has got a slot.
func (r *Router) begin(c *Conn, p *Port, datagram *message.Message) {
	p.start(c)
	switch {
	case c.flow != nil:
		c.offerFirst(datagram)
	case p.transport.spec.Datagram:
		c.receive([]*message.Message{datagram})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endWait(c)
}

// limitWait gives a waiter HandshakeTimeout to get a slot. Its handshake then has as long again.
func (c *Conn) limitWait() {
	c.Lock()
	defer c.Unlock()
	if c.root.err == nil && c.root.top == c.root.bottom {
		c.root.bottom.SetDeadline(c.clock().Add(c.router.limits.HandshakeTimeout))
	}
}
