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
	// The acknowledgement of a lone packet waits maxAckDelay for something to travel with, and
	// that of several waits a millisecond. It is sent at once after ackEvery packets, a gap,
	// or a jumbo packet, of which a window may hold only a few.
	maxAckDelay = 5 * time.Millisecond
	ackEvery    = 8
	jumboPacket = 4 * fullPacket
	maxRanges   = 32 // in one frame
	maxAckSize  = (2 + 2*maxRanges) * binary.MaxVarintLen64
	// Acks are not acknowledged, so a range is repeated in between one and two times this many.
	pruneEvery = 16
)

// An ackTracker is the record of the packets that arrived, and decides when to acknowledge them.
type ackTracker struct {
	received          ranges.Set
	nextExpected      uint64 // one above the largest
	largestReceivedAt time.Time

	unacked     int // ack-eliciting packets since the last ack
	lazyPackets int // likewise, and not among those
	lazySince   time.Time
	due         bool      // an ack is to be sent at once
	dueAt       time.Time // when one will be; zero if none is pending

	acksSent   int
	pruneBelow uint64 // ranges that end below this go at the next pruning
}

// onPacketReceived records a packet, and reports whether dueAt was set.
func (a *ackTracker) onPacketReceived(now time.Time, number uint64, ackEliciting bool) (timerChanged bool) {
	inOrder := number == a.nextExpected
	if number >= a.nextExpected {
		a.nextExpected = number + 1
		a.largestReceivedAt = now
	}
	a.received.Add(number, number+1)
	if len(a.received) > 4*maxRanges {
		a.received = slices.Delete(a.received, 0, 1)
	}
	if !ackEliciting {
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

// appendAck appends an ack frame's body, and counts it as sent. The body is the ack delay in
// microseconds and the end of the highest range, then from the top down each range's length
// and the gap below it.
func (a *ackTracker) appendAck(body []byte, now time.Time) []byte {
	body = binary.AppendUvarint(body, uint64(now.Sub(a.largestReceivedAt).Microseconds()))
	newest := a.received[max(0, len(a.received)-maxRanges):]
	for i, r := range slices.Backward(newest) {
		gap := r.Hi
		if i < len(newest)-1 {
			gap = newest[i+1].Lo - r.Hi
		}
		body = binary.AppendUvarint(binary.AppendUvarint(body, gap), r.Hi-r.Lo)
	}
	a.onAckSent()
	return body
}

func (a *ackTracker) onAckSent() {
	a.unacked = 0
	a.lazyPackets = 0
	a.due = false
	a.dueAt = time.Time{}
	a.acksSent++
	if a.acksSent%pruneEvery == 0 {
		a.received = slices.DeleteFunc(a.received, func(r ranges.Range) bool { return r.Hi < a.pruneBelow })
		a.pruneBelow = a.nextExpected
	}
}

// parseAck appends the ranges to set, up to its capacity, and puts them in ascending order.
// It caps the ack delay at the longest that any packet allows.
func parseAck(body []byte, set ranges.Set) (_ ranges.Set, ackDelay time.Duration, ok bool) {
	micros, ok := prefix.Uvarint(&body)
	for ok && len(body) > 0 && len(set) < cap(set) {
		hi, ok1 := prefix.Uvarint(&body)
		length, ok2 := prefix.Uvarint(&body)
		if len(set) > 0 { // what was read is the gap below the last range
			gap, lastLo := hi, set[len(set)-1].Lo
			ok = gap > 0 && gap < lastLo
			hi = lastLo - gap
		}
		ok = ok && ok1 && ok2 && length > 0 && length <= hi
		set = append(set, ranges.Range{Lo: hi - length, Hi: hi})
	}
	slices.Reverse(set)
	return set, time.Duration(min(micros, uint64(maxLazyDelay.Microseconds()))) * time.Microsecond, ok && len(set) > 0
}
