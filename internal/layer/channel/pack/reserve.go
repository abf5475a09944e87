package pack

// Memory for a large message is reserved whole, before it is reassembled. While it waits for
// that, its fragments count as backlog, so flow control stops its sender.

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

const (
	checkEvery = time.Second
	claimCost  = 512
	// A message that has its memory is refused if others wait for that, and fewer than
	// minProgress bytes arrive in maxStall.
	minProgress = 16 << 10
	maxStall    = 20 * time.Second
	// stallingBacklog is a backlog so large that our own flow control may be what stops the sender.
	stallingBacklog = 32 << 10
)

// progress is how much of the large messages has arrived, since that was last found to be enough.
type progress struct {
	bytes   int
	elapsed time.Duration
}

// reserve gives a new partial its memory, queues it for that, or refuses it.
func (s *stage) reserve(p *partial) {
	switch largest := s.intake.Account.Largest(); {
	case p.size > largest+wire.MaxRecordHeader:
		p.state = refused
		p.refusal = fmt.Sprintf("a message of %d bytes, and a buffer of %d", p.size, largest)
	case p.size <= budget.Small:
		s.allocate(p)
	default:
		s.claim(p)
		s.scheduleCheck()
	}
}

func (s *stage) claim(p *partial) {
	var claim *budget.Claim
	claim = s.intake.Claim(p.size, func() {
		s.hop.Conn().Lock()
		defer s.hop.Conn().Unlock()
		if p.claim == claim { // or it was cancelled meanwhile
			p.claim = nil
			s.hop.Pin(-claimCost)
			s.allocate(p)
			s.hop.Wake()
		}
	})
	if claim == nil { // granted at once
		s.allocate(p)
		return
	}
	p.claim = claim
	s.hop.Pin(claimCost)
}

// allocate gives p its buffer, and moves into that the fragments that have waited.
func (s *stage) allocate(p *partial) {
	p.state = filling
	if cap(s.scratch) >= p.size {
		p.data = s.scratch[:p.size]
		s.scratch = nil
	} else {
		p.data = queue.GetBuffer(p.size)
	}
	for _, f := range p.fragments {
		copy(p.data[f.offset:], f.data)
	}
	s.stopWaiting(p)
	s.hop.Pin(p.size)
}

// stopWaiting cancels p's claim, and frees the fragments that waited for it.
func (s *stage) stopWaiting(p *partial) {
	if p.claim != nil {
		p.claim.Cancel()
		p.claim = nil
		s.hop.Pin(-claimCost)
	}
	for _, f := range p.fragments {
		s.hop.Hold(-len(f.data) - partialCost)
	}
	p.fragments = nil
}

// refuse reports that the message which begins with head is discarded. If the endpoint
// cannot report that for the one message, the channel is closed.
func (s *stage) refuse(head []byte, why string) {
	s.hop.Drop(drop.BufferLimit)
	if s.intake.Screen != nil && head != nil {
		reported := s.intake.Screen.Refuse(head, why)
		if reported {
			return
		}
	}
	s.closed = true
	s.hop.Chain().Close(fmt.Errorf("%w: %s", route.ErrLimit, why))
}

func (s *stage) scheduleCheck() {
	if s.checkAt.IsZero() {
		s.checkAt = s.hop.Now().Add(checkEvery)
		s.schedule()
	}
}

// checkStalls refuses the large messages that will never get memory, and those that hold
// memory which others wait for and do not arrive.
func (s *stage) checkStalls() {
	s.checkAt = time.Time{}
	reserved := 0 // the size of a large message that has its memory, if there is one
	for _, p := range s.partials {
		if p.state == waiting {
			s.breakDeadlock(p)
			s.scheduleCheck()
		}
		if len(p.data) > budget.Small {
			reserved = p.size
		}
	}
	s.progress.elapsed += checkEvery
	if reserved == 0 || s.progress.bytes >= minProgress || s.hop.Backlog() >= stallingBacklog {
		s.progress = progress{}
	}
	if s.progress.elapsed >= maxStall && s.intake.Contended(reserved) {
		s.refuse(nil, fmt.Sprintf("a large message stalled for %v while others waited", maxStall))
	} else if reserved > 0 {
		s.scheduleCheck()
	}
}

// breakDeadlock refuses p if the endpoint can tell, from its first bytes, that it would wait for ever.
func (s *stage) breakDeadlock(p *partial) {
	for _, f := range p.fragments {
		if f.offset != 0 || s.intake.Screen == nil {
			continue
		}
		p.refusal = s.intake.Screen.Deadlock(f.data)
		if p.refusal != "" {
			p.state = refused
			s.refuse(f.data, p.refusal)
			s.stopWaiting(p)
		}
		return
	}
}
