package route

// Handshakes take turns, so that a flood of them leaves the established connections a core.

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// maxTurn is after how long a turn passes on, though its holder is not done. That one is
	// waiting for something, such as the user's code.
	maxTurn = 2 * time.Millisecond
	// While connections are in use, a turn that computed for minWork is followed by as long a rest.
	// Not if more than shortQueue wait, for a crowd that dials at once would run out of time.
	minWork    = 50 * time.Microsecond
	shortQueue = 128
	// A connection is in use if it is older than this, and has received within it.
	usePeriod = 200 * time.Millisecond
)

// turns is safe for concurrent use.
type turns struct {
	taken   chan struct{}
	waiting atomic.Int32
	usedAt  atomic.Pointer[time.Time]
}

func (t *turns) init() {
	t.taken = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)*3/4))
	t.usedAt.Store(new(time.Time))
}

// take waits for a turn, or for ctx to end, and returns what ends the turn.
func (t *turns) take(ctx context.Context) (end func()) {
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	select {
	case t.taken <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	start, pass := time.Now(), time.AfterFunc(maxTurn, func() { <-t.taken })
	return func() {
		inTime := pass.Stop()
		switch took, waiting := time.Since(start), t.waiting.Load(); {
		case !inTime:
		case took >= minWork && waiting > 0 && waiting <= shortQueue && time.Since(*t.usedAt.Load()) < usePeriod:
			pass.Reset(took)
		default:
			<-t.taken
		}
	}
}

// noteUse is called, under its lock, when a connection receives. That matters only
// while handshakes wait.
func (t *turns) noteUse(c *Conn) {
	if t.waiting.Load() == 0 || !c.established.Load() {
		return
	}
	now := c.clock()
	if c.router.instantOf(now.Add(-usePeriod)) > c.establishedAt && now.Sub(*t.usedAt.Load()) > usePeriod/4 {
		t.usedAt.Store(new(now))
	}
}
