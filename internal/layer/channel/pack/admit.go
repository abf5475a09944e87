package pack

// A large message is admitted whole before memory is set aside for it. Until then its
// fragments count as backlog, which stops its sender.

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
	watchEvery = time.Second
	claimCost  = 512
	// An admitted message gives way to others unless minProgress bytes come in maxStall.
	minProgress = 16 << 10
	maxStall    = 20 * time.Second
	// holdsUp is a backlog that may be what stops the sender.
	holdsUp = 32 << 10
)

// A pace is what has come of the admitted messages, since it was last found to be enough.
type pace struct {
	bytes int
	took  time.Duration
}

// begin admits a new partial, puts it in line for memory, or marks it to be refused.
func (s *stage) begin(p *partial) {
	switch largest := s.intake.Account.Largest(); {
	case p.size > largest+wire.MaxRecordHeader:
		p.refusal = fmt.Sprintf("a message of %d bytes, and a buffer of %d", p.size, largest)
	case p.size <= budget.Small:
		s.admit(p)
	default:
		s.claim(p)
		s.keepWatch()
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
			s.admit(p)
			s.hop.Wake()
		}
	})
	if claim == nil {
		s.admit(p)
		return
	}
	p.claim = claim
	s.hop.Pin(claimCost)
}

func (s *stage) admit(p *partial) {
	if cap(s.scratch) >= p.size {
		p.data, s.scratch = s.scratch[:p.size], nil
	} else {
		p.data = queue.GetBuffer(p.size)
	}
	for _, f := range p.waiting {
		copy(p.data[f.offset:], f.data)
	}
	s.stopWaiting(p)
	s.hop.Pin(p.size)
}

func (s *stage) stopWaiting(p *partial) {
	if p.claim != nil {
		p.claim.Cancel()
		p.claim = nil
		s.hop.Pin(-claimCost)
	}
	for _, f := range p.waiting {
		s.hop.Hold(-len(f.data) - partialCost)
	}
	p.waiting = nil
}

// refuse tells of a message that is discarded, by closing the channel if need be.
func (s *stage) refuse(head []byte, why string) {
	s.hop.Drop(drop.BufferLimit)
	if s.intake.Screen == nil || head == nil || !s.intake.Screen.Refuse(head, why) {
		s.closed = true
		s.hop.Chain().Close(fmt.Errorf("%w: %s", route.ErrLimit, why))
	}
}

func (s *stage) keepWatch() {
	if s.watchAt.IsZero() {
		s.watchAt = s.hop.Now().Add(watchEvery)
		s.schedule()
	}
}

// watch refuses the large messages that wait in vain, and those that keep others waiting
// and do not come.
func (s *stage) watch() {
	s.watchAt = time.Time{}
	admitted := 0 // the size of one
	for _, p := range s.partials {
		if p.claim != nil {
			s.breakDeadlock(p)
			s.keepWatch()
		}
		if len(p.data) > budget.Small {
			admitted = p.size
		}
	}
	s.pace.took += watchEvery
	if admitted == 0 || s.pace.bytes >= minProgress || s.hop.Backlog() >= holdsUp {
		s.pace = pace{}
	}
	if s.pace.took >= maxStall && s.intake.Contended(admitted) {
		s.refuse(nil, fmt.Sprintf("a large message stalled for %v while others waited", maxStall))
	} else if admitted > 0 {
		s.keepWatch()
	}
}

func (s *stage) breakDeadlock(p *partial) {
	for _, f := range p.waiting {
		if f.offset != 0 || s.intake.Screen == nil {
			continue
		}
		p.refusal = s.intake.Screen.Deadlock(f.data)
		if p.refusal != "" {
			s.refuse(f.data, p.refusal)
			s.stopWaiting(p)
		}
		return
	}
}
