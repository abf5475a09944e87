package route

// Handshakes take turns at the places of Limits.Handshakes, and those that find none wait.
//
// A listener cannot tell a stalled dialer from a distant one whose last message is on its
// way, and which already counts on the connection. So no handshake that has begun is ended to
// make room. When its turn is over it gives up its place, and goes on until its timeout.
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
	// turnsPerTimeout sets the length of a turn, and so how many unfinished handshakes there
	// can be for each place.
	turnsPerTimeout = 10
	waitersPerPlace = 8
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

func (t *tally) hasPlace(s *source) bool {
	return t.counts[placed] < t.limits.Handshakes && s.counts[placed] < t.limits.HandshakesPerSource
}

// updateDue keeps s in the rotation while it has a waiter and is within its own limit.
// One that joins with a newcomer goes first.
func (t *tally) updateDue(s *source, newcomer bool) {
	switch due := s.counts[waiting] > 0 && s.counts[placed] < t.limits.HandshakesPerSource; {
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
	t, s := &r.tally, c.admission.source
	c.admission.waiter, w.source = w, s
	t.move(c, waiting)
	if w.started == nil {
		w.datagram = w.datagram.Clone()
		t.flows[w.flow] = w
	}
	switch {
	case (s.counts[waiting]-1)/waitersPerPlace >= t.limits.HandshakesPerSource:
		evicted = s.waiting.Front().Value.(*Conn)
	case (t.counts[waiting]-1)/waitersPerPlace >= t.limits.Handshakes:
		evicted = t.waiting.Front().Value.(*Conn)
	}
	if evicted != nil {
		r.dismiss(evicted)
	}
	r.giveTurns()
	return evicted
}

// renew reports whether flow has a waiter already. If so, datagram replaces the one that it holds.
func (r *Router) renew(flow flowKey, datagram *message.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.tally.flows[flow]
	if w == nil {
		return false
	}
	w.datagram = datagram.Clone()
	w.source.waiting.MoveToBack(w.inSource) // nothing, if its turn has just come
	r.drops[drop.Replayed]++
	return true
}

// dismiss removes a waiter whose turn never came.
func (r *Router) dismiss(c *Conn) {
	r.tally.move(c, uncounted)
	r.endWait(c)
	if !r.closed {
		r.drops[drop.HandshakeLimit]++
	}
}

func (r *Router) endWait(c *Conn) {
	w := c.admission.waiter
	c.admission.waiter = nil
	if w.started != nil {
		close(w.started)
	} else {
		delete(r.tally.flows, w.flow)
	}
}

// giveTurns ends the turns that are over, and gives the free places to waiters.
func (r *Router) giveTurns() {
	t := &r.tally
	for t.placed.Len() > 0 && t.turnLeft() <= 0 {
		t.move(t.placed.Front().Value.(*Conn), overdue)
	}
	for t.counts[placed] < t.limits.Handshakes && t.due.Len() > 0 && !r.closed {
		s := t.due.Front().Value.(*source)
		t.due.MoveToBack(s.inDue)
		c := s.waiting.Back().Value.(*Conn)
		t.move(c, placed)
		go r.begin(c, c.admission.waiter.port, c.admission.waiter.datagram)
	}
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
	if t.counts[waiting] > 0 && !r.closed {
		t.timer = time.AfterFunc(t.turnLeft(), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.giveTurns()
		})
	}
}

// turnLeft returns what is left of the oldest turn. There must be one.
func (t *tally) turnLeft() time.Duration {
	oldest := t.placed.Front().Value.(*Conn)
	return t.limits.HandshakeTimeout/turnsPerTimeout - time.Since(oldest.admission.since)
}

// begin starts the chain of a waiter whose turn has come.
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

// limitWait gives a waiter the handshake's time for its turn to come. It then has that again.
func (c *Conn) limitWait() {
	c.Lock()
	defer c.Unlock()
	if c.root.err == nil && c.root.top == c.root.bottom {
		c.root.bottom.SetDeadline(c.clock().Add(c.router.limits.HandshakeTimeout))
	}
}
