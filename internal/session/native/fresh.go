package native

// Keeping an inbox fresh: records that run out while they wait, and those that a newer one replaces.

import (
	"encoding/binary"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/record"
)

// limitsMarker is a kind of record that exists only in an inbox. It holds the limits of the record
// after it: when that arrived, counted from the session's start, and its Times.
const limitsMarker = 0xfe

// limits are a record's Times as instants. Either may be zero.
type limits struct{ expires, deadline time.Time }

// startBy returns when a request is no longer worth starting.
func (l limits) startBy() time.Time { return wait.Earliest(l.expires, l.deadline) }

// pushLimits queues a marker, and returns the bytes that it takes up.
func (in *inbox) pushLimits(times record.Times) int {
	marker := [1 + 3*8]byte{limitsMarker}
	for i, d := range []time.Duration{in.hop.Now().Sub(in.s.started), times.Lifetime, times.Timeout} {
		binary.LittleEndian.PutUint64(marker[1+8*i:], uint64(d))
	}
	return in.records.Push(marker[:])
}

// popLimits takes the data of a marker that the dispatcher has come to.
func (in *inbox) popLimits(marker []byte) {
	field := func(i int) time.Duration { return time.Duration(binary.LittleEndian.Uint64(marker[8*i:])) }
	afterArrival := func(d time.Duration) time.Time {
		if d == 0 {
			return time.Time{}
		}
		return in.s.started.Add(field(0) + d)
	}
	in.limits = limits{expires: afterArrival(field(1)), deadline: afterArrival(field(2))}
}

// takeLimits returns those of the record that the dispatcher has come to.
func (in *inbox) takeLimits() (l limits) {
	l, in.limits = in.limits, l
	return l
}

func (c *channel) hasPassed(t time.Time) bool { return !t.IsZero() && !c.hop.Now().Before(t) }

// dropWaiting drops the one message in the queue of a Latest channel, and its markers.
func (in *inbox) dropWaiting() {
	in.hold()
	for !in.records.Empty() {
		block := in.records.Take()
		in.replaced += len(block)
		in.free(block)
	}
	in.values.clear()
	in.hop.Drop(drop.Superseded)
	in.s.dequeued.Add(1)
}
