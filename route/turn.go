package route

// Handshakes take turns, so that a flood of them leaves a core to the established connections.

import (
	"runtime"
	"time"
)

// maxTurn is after how long a turn passes on, though its holder is not done. That one is
// waiting for something, such as the user's code.
const maxTurn = 10 * time.Millisecond

func newTurns() chan struct{} { return make(chan struct{}, max(1, runtime.GOMAXPROCS(0)*3/4)) }

// takeTurn waits for a turn, or for the router to close, and returns what ends the turn.
func (r *Router) takeTurn() (end func()) {
	select {
	case r.turns <- struct{}{}:
	case <-r.ctx.Done():
		return func() {}
	}
	overdue := time.AfterFunc(maxTurn, func() { <-r.turns })
	return func() {
		inTime := overdue.Stop()
		if inTime {
			<-r.turns
		}
	}
}
