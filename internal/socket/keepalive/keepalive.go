// Package keepalive notices a peer that has gone silent on a byte stream.
package keepalive

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/route"
)

// A Schedule decides when to ping a peer, and when to give up on it. It has no clock or lock:
// a stage drives it from its Tick, and blocking code from a timer.
type Schedule struct {
	Liveness *route.Liveness
	// Interval is how long the peer may be silent before each ping, and Timeout in all.
	Interval, Timeout time.Duration
	// Always asks for a ping every Interval, even while the peer is sending. Its own pings may
	// then be stuck behind its data, and it would otherwise get no sign of life.
	Always bool

	pinged time.Time
}

// Tick reports whether to send a ping now, and when to call again. An early call does no harm.
// The error matches route.ErrTimeout, and is final.
func (k *Schedule) Tick(now time.Time) (ping bool, next time.Time, err error) {
	received := k.Liveness.LastReceived()
	giveUp := received.Add(k.Timeout)
	if !now.Before(giveUp) {
		return false, time.Time{}, fmt.Errorf("%w: silent for %v", route.ErrTimeout, now.Sub(received).Round(time.Millisecond))
	}
	if k.pinged.IsZero() {
		k.pinged = received
	}
	since := k.pinged
	if !k.Always && received.After(since) {
		since = received
	}
	ping = !now.Before(since.Add(k.Interval))
	if ping {
		k.pinged = now
		since = now
	}
	return ping, wait.Earliest(since.Add(k.Interval), giveUp), nil
}
