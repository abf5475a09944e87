package path

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/prefix"
)

const (
	// A lone packet's acknowledgement waits maxAckDelay for something to travel with,
	// and that of several a millisecond, unless there are ackEvery or one is missing.
	maxAckDelay = 5 * time.Millisecond
	ackEvery    = 8
	maxRanges   = 32
	maxAckSize  = (2 + 2*maxRanges) * binary.MaxVarintLen64
	// A range stays in the acknowledgements for between one and two times this many.
	reports = 16
)

// acks is the record of the packets that arrived.
type acks struct {
	set      ranges.Set
	end      uint64    // one above the highest
	endAt    time.Time // when that arrived
	unacked  int
	due      bool
	dueAt    time.Time
	reported int
	aged     uint64 // ranges that end by here go at the next pruning
}

// add records a packet, and reports whether dueAt was set.
func (a *acks) add(number uint64, eliciting bool, now time.Time) bool {
	inOrder := number == a.end
	if number >= a.end {
		a.end, a.endAt = number+1, now
	}
	a.set.Add(number, number+1)
	if len(a.set) > 4*maxRanges {
		a.set = slices.Delete(a.set, 0, 1)
	}
	if !eliciting {
		return false
	}
	a.unacked++
	switch {
	case a.unacked >= ackEvery || !inOrder:
		a.due = true
	case a.unacked == 1:
		a.dueAt = now.Add(maxAckDelay)
	case a.unacked == 2:
		a.dueAt = wait.Earliest(a.dueAt, now.Add(granularity))
	}
	return !a.due && a.unacked <= 2
}

// report appends an ack frame's body: the delay in microseconds and the end of the
// highest range, then from the top down each range's length and the gap below it.
func (a *acks) report(body []byte, now time.Time) []byte {
	body = binary.AppendUvarint(body, uint64(now.Sub(a.endAt).Microseconds()))
	newest := a.set[max(0, len(a.set)-maxRanges):]
	for i, r := range slices.Backward(newest) {
		gap := r.Hi
		if i < len(newest)-1 {
			gap = newest[i+1].Lo - r.Hi
		}
		body = binary.AppendUvarint(binary.AppendUvarint(body, gap), r.Hi-r.Lo)
	}
	a.unacked, a.due, a.dueAt = 0, false, time.Time{}
	a.reported++
	if a.reported%reports == 0 {
		a.set = slices.DeleteFunc(a.set, func(r ranges.Range) bool { return r.Hi < a.aged })
		a.aged = a.end
	}
	return body
}

// parseAck appends the ranges to set, up to its capacity, and puts them in ascending order.
func parseAck(body []byte, set ranges.Set) (_ ranges.Set, delay time.Duration, ok bool) {
	micros, ok := prefix.Uvarint(&body)
	for ok && len(body) > 0 && len(set) < cap(set) {
		hi, ok1 := prefix.Uvarint(&body)
		length, ok2 := prefix.Uvarint(&body)
		if len(set) > 0 {
			below := set[len(set)-1].Lo
			ok, hi = hi > 0 && hi < below, below-hi
		}
		ok = ok && ok1 && ok2 && length > 0 && length <= hi
		set = append(set, ranges.Range{Lo: hi - length, Hi: hi})
	}
	slices.Reverse(set)
	return set, time.Duration(min(micros, uint64(maxAckDelay.Microseconds()))) * time.Microsecond, ok && len(set) > 0
}
