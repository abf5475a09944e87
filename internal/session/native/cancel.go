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
	// maxSpentRanges bounds the gaps between the numbers that an inbox has seen.
	maxSpentRanges = 1 << 14
	rangeCost      = 16
)

// cancel tells the peer that nobody waits for a request's reply.
func (c *sender) cancel(number uint64) {
	if !c.accepted && c.s.controlHasRoom() {
		c.sendCancel(number)
	}
	c.cancels = append(c.cancels, number)
	c.queueCancels()
}

func (c *sender) sendCancel(number uint64) {
	c.s.tell(&pb.Control{Kind: &pb.Control_Cancel{Cancel: &pb.Cancel{Channel: new(uint64(c.id)), Request: &number}}})
}

// controlHasRoom leaves most of the control channel's backlog to other messages.
func (s *Session) controlHasRoom() bool { return s.controlBacklog() < maxControlBacklog/4 }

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
		c.cancels, c.cancelling = nil, false
		s.cancelling = s.cancelling[1:]
		c.offerRoom()
	}
	s.cancelling = nil
}

// spent is the numbers of the requests that have started or been cancelled. Every number
// comes to be one or the other, so the gaps are only the requests still on their way.
type spent struct {
	numbers ranges.Set
	// Below floor nothing is known, for there were too many gaps.
	floor  uint64
	pinned int
	// early counts the cancellations whose requests have yet to come.
	early int
}

// cancelled reports whether a request's cancellation has overtaken it.
func (s *spent) cancelled(number uint64) bool { return s.early > 0 && s.numbers.Has(number) }

// spend records a number, and reports whether it is new.
func (in *inbox) spend(number uint64) bool {
	set := &in.spent
	if number < set.floor || !set.numbers.Add(number, number+1) {
		return false
	}
	if len(set.numbers) > maxSpentRanges {
		set.floor = set.numbers[0].Hi
		set.numbers = set.numbers[1:]
	}
	if cost := cap(set.numbers) * rangeCost; cost != set.pinned {
		in.hop.Pin(cost - set.pinned)
		set.pinned = cost
	}
	return true
}

func (in *inbox) cancel(number uint64) {
	if r := in.serving.get(number); r != nil {
		r.ctx.cancel()
	} else if in.err == nil && in.spend(number) {
		in.spent.early++
		in.wakeDispatcher()
	}
}
