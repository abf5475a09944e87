package quic

// The library queues 32 datagrams, which on a slow link is a second's worth. So senders are
// held back to what has lately left in a moment, and the rest waits where it can be dropped.

import (
	"context"
	"time"

	"github.com/missive/missive/internal/base/wait"
)

const moment = 20 * time.Millisecond

// A datagramQueue is what a tracker knows of the library's queue.
type datagramQueue struct {
	unsent int
	left   int // since the moment began
	began  time.Time
	room   wait.Cond
}

func (q *datagramQueue) onLeft() {
	if now := time.Now(); now.Sub(q.began) > moment {
		q.began, q.left = now, 0
	}
	q.left++
	q.unsent--
	q.room.Broadcast()
}

// admitDatagram waits until another may be queued, or the connection has ended, and counts it.
func (t *tracker) admitDatagram() {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := &t.datagrams
	_ = q.room.Until(context.Background(), &t.mu, func() bool { return q.unsent <= q.left || t.err != nil }) // never cancelled
	q.unsent++
}

// withdrawDatagram uncounts one that will never leave.
func (t *tracker) withdrawDatagram() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.datagrams.unsent--
	t.datagrams.room.Broadcast()
}
