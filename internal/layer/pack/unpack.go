package pack

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/internal/prefix"
	"github.com/missive/missive/internal/prop"
	"github.com/missive/missive/internal/ranges"
	"github.com/missive/missive/internal/wait"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// A message above smallMessage is admitted whole before memory is set aside for it.
	// Until then its fragments count as backlog, which stops its sender.
	smallMessage = prop.MaxUnreliable + prop.Envelope
	admitEvery   = 20 * time.Millisecond
	// How many messages may be incomplete. An unreliable channel then drops the oldest.
	maxReliablePartials = 16384
	maxLossyPartials    = 16
	maxGaps             = 16384
	maxScratch          = 2 << 10
	partialCost         = 128
	rangeCost           = 16
	maxSpareRanges      = 16
)

var errRecord = fmt.Errorf("%w: a record that does not fit its chunk or its message", route.ErrMalformed)

// A partial is a message being reassembled.
type partial struct {
	number  uint64
	size    int
	got     ranges.Set
	data    []byte     // nil until admitted
	waiting []fragment // for that
	expired bool
}

// cost is what p pins besides its data.
func (p *partial) cost() int { return partialCost + cap(p.got)*rangeCost }

type fragment struct {
	offset int
	data   []byte
}

func (s *stage) Up(m *message.Message) error {
	for chunk := m.Data(); len(chunk) > 0; {
		tag, ok := uint64(chunk[0]), true
		if tag < 0x80 {
			chunk = chunk[1:]
		} else {
			tag, ok = prefix.Uvarint(&chunk)
		}
		var err error
		switch {
		case !ok || tag > uint64(len(chunk))+1:
			return errRecord
		case tag == 0:
			err = s.takeFragment(m, &chunk)
		default:
			m.SetData(chunk[: tag-1 : tag-1])
			chunk = chunk[tag-1:]
			err = s.hop.Up(m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) takeFragment(m *message.Message, chunk *[]byte) error {
	var header [4]uint64
	for i := range header {
		var ok bool
		if header[i], ok = prefix.Uvarint(chunk); !ok {
			return errRecord
		}
	}
	number, size, offset, length := header[0], header[1], header[2], header[3]
	if size > uint64(s.limit) {
		return fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: int(min(size, message.Unlimited)), Limit: s.limit})
	}
	expired := len(*chunk) == 0
	if length == 0 || offset > size || length > size-offset || !expired && length > uint64(len(*chunk)) {
		return errRecord
	}
	i, err := s.find(number, int(size))
	if err != nil {
		return err
	}
	p := s.partials[i]
	if p.size != int(size) || !s.mark(p, offset, length) || len(p.got) > maxGaps {
		return errRecord
	}
	if p.expired = p.expired || expired; !expired {
		s.store(p, fragment{int(offset), (*chunk)[:length]})
		*chunk = (*chunk)[length:]
	}
	if p.got.Next() < size {
		return nil
	}
	if p.data == nil && !p.expired {
		s.admit(p) // the memory is spent already
	}
	s.remove(i)
	defer s.release(p)
	if p.expired {
		s.hop.Drop(drop.Expired)
		return nil
	}
	m.SetData(p.data)
	return s.hop.Up(m)
}

// mark records a fragment's place, unless that is taken. Gaps count as buffered, for
// their record can be far larger than the message.
func (s *stage) mark(p *partial, offset, length uint64) bool {
	had := cap(p.got)
	free := p.got.Add(offset, offset+length)
	if grown := cap(p.got) - had; grown != 0 {
		s.hop.Pin(grown * rangeCost)
	}
	return free
}

// find returns the index of a partial, which it adds if need be.
func (s *stage) find(number uint64, size int) (int, error) {
	for i, p := range slices.Backward(s.partials) {
		if p.number == number {
			return i, nil
		}
	}
	if !s.reliable && len(s.partials) == maxLossyPartials {
		s.release(s.remove(0))
		s.hop.Drop(drop.Incomplete)
	} else if len(s.partials) == maxReliablePartials {
		return 0, fmt.Errorf("%w: too many incomplete messages", route.ErrLimit)
	}
	p := s.spare
	if s.spare = nil; p == nil {
		p = new(partial)
	}
	p.number, p.size = number, size
	s.partials = append(s.partials, p)
	s.hop.Pin(p.cost())
	if size <= smallMessage || s.mayAdmit() {
		s.admit(p)
	} else if s.admitAt.IsZero() {
		s.admitAt = s.hop.Now().Add(admitEvery)
		s.schedule()
	}
	return len(s.partials) - 1, nil
}

// mayAdmit always lets the node work on one large message, for otherwise those
// that wait could between them keep it full for ever.
func (s *stage) mayAdmit() bool {
	return s.hop.Fits(0) || s.layer.large.Load() == 0 && s.hop.Backlog() == 0
}

func (s *stage) admit(p *partial) {
	if p.size > smallMessage {
		s.layer.large.Add(1)
	}
	if cap(s.scratch) >= p.size {
		p.data, s.scratch = s.scratch[:p.size], nil
	} else {
		p.data = pool.Get(p.size)
	}
	for _, f := range p.waiting {
		copy(p.data[f.offset:], f.data)
	}
	s.dropWaiting(p)
	s.hop.Pin(p.size)
}

func (s *stage) store(p *partial, f fragment) {
	if p.data != nil {
		copy(p.data[f.offset:], f.data)
		return
	}
	p.waiting = append(p.waiting, fragment{f.offset, bytes.Clone(f.data)})
	s.hop.Hold(len(f.data) + partialCost)
}

func (s *stage) dropWaiting(p *partial) {
	for _, f := range p.waiting {
		s.hop.Hold(-len(f.data) - partialCost)
	}
	p.waiting = nil
}

// remove stops counting a partial, whose data stays good until release.
func (s *stage) remove(i int) *partial {
	p := s.partials[i]
	s.partials = slices.Delete(s.partials, i, i+1)
	s.dropWaiting(p)
	s.hop.Pin(-len(p.data) - p.cost())
	if len(p.data) > smallMessage {
		s.layer.large.Add(-1)
	}
	return p
}

func (s *stage) release(p *partial) {
	if s.scratch == nil && cap(p.data) <= maxScratch {
		s.scratch = p.data
	} else {
		pool.Put(p.data)
	}
	if *p = (partial{got: p.got[:0]}); cap(p.got) <= maxSpareRanges {
		s.spare = p
	}
}

func (s *stage) schedule() { s.hop.SetDeadline(wait.Earliest(s.expireAt, s.admitAt)) }

// Tick has the queue looked at for what has expired, and admits what now fits.
func (s *stage) Tick() {
	s.expireAt, s.admitAt = time.Time{}, time.Time{}
	for _, p := range s.partials {
		if p.data == nil && s.mayAdmit() {
			s.admit(p)
		} else if p.data == nil {
			s.admitAt = s.hop.Now().Add(admitEvery)
		}
	}
	s.schedule()
	s.hop.Wake()
}
