package native

// Cancelling requests. A cancellation travels on the control channel, so it may overtake
// its request, or come after the reply.

import (
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/wire/pb"
)

const (
	// maxUnsentCancels is how many may wait on a channel before its new records do.
	maxUnsentCancels = 1 << 16
	// maxSeenRanges bounds the gaps between the numbers that an inbox has seen.
	maxSeenRanges = 1 << 14
	rangeCost     = 16
)

// cancel fails a request, and tells the peer that nobody waits for its reply.
func (c *sender) cancel(pending *call, cause error) {
	if !c.accepted && c.s.controlHasRoom() {
		c.sendCancel(pending.number)
	}
	c.cancels = append(c.cancels, pending.number)
	c.queueCancels()
	c.complete(pending, nil, cause)
}

func (c *sender) sendCancel(number uint64) {
	c.s.sendControl(&pb.Control{Kind: &pb.Control_Cancel{Cancel: &pb.Cancel{Channel: new(uint64(c.id)), Request: &number}}})
}

func (c *sender) onAccepted(*pb.StreamHeader) { c.queueCancels() }

// queueCancels waits for the channel to be accepted. One that was sent sooner may have
// overtaken the header, and been ignored.
func (c *sender) queueCancels() {
	if !c.accepted || c.cancelling || len(c.cancels) == 0 {
		return
	}
	c.cancelling = true
	c.s.cancelling = append(c.s.cancelling, c)
	c.s.sendCancels()
}

// sendCancels sends what it may, and goes on when that has been acknowledged.
func (s *Session) sendCancels() {
	for len(s.cancelling) > 0 {
		c := s.cancelling[0]
		for len(c.cancels) > 0 && c.err == nil {
			if !s.controlHasRoom() {
				return
			}
			c.sendCancel(c.cancels[0])
			c.cancels = c.cancels[1:]
		}
		c.cancels = nil
		c.cancelling = false
		s.cancelling = s.cancelling[1:]
		c.offerRoom()
	}
	s.cancelling = nil
}

// seenRequests is the numbers of the requests that have started or been cancelled. Every number
// comes to be one or the other, so the gaps are only the requests still on their way.
type seenRequests struct {
	numbers ranges.Set
	// Below floor nothing is known, for there were too many gaps.
	floor  uint64
	pinned int
	// overtaking counts the cancellations whose requests have yet to come.
	overtaking int
}

// cancelled reports whether a request's cancellation has overtaken it.
func (s *seenRequests) cancelled(number uint64) bool {
	return s.overtaking > 0 && s.numbers.Has(number)
}

// markSeen records a number, and reports whether it is new.
func (in *inbox) markSeen(number uint64) bool {
	seen := &in.seen
	if number < seen.floor {
		return false
	}
	added := seen.numbers.Add(number, number+1)
	if len(seen.numbers) > maxSeenRanges {
		seen.floor = seen.numbers[0].Hi
		seen.numbers = seen.numbers[1:]
	}
	if cost := cap(seen.numbers) * rangeCost; cost != seen.pinned {
		in.hop.Pin(cost - seen.pinned)
		seen.pinned = cost
	}
	return added
}

func (in *inbox) onCancel(number uint64) {
	if r := in.serving.Get(number); r != nil {
		r.ctx.cancel()
		return
	}
	if in.err != nil {
		return
	}
	isNew := in.markSeen(number)
	if isNew {
		in.seen.overtaking++
		in.wakeDispatcher()
	}
}
