package pack

// Reassembly. A whole message goes up straight from its chunk. Fragments are copied into a
// partial, which goes up when the last of them arrives.

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// How many messages may be incomplete. An unreliable channel then drops the oldest.
	maxReliablePartials = 16384
	maxLossyPartials    = 16
	maxGaps             = 16384
	maxScratch          = 2 << 10
	partialCost         = 128
	rangeCost           = 16
	maxSpareRanges      = 16
)

var errEntry = fmt.Errorf("%w: a record that does not fit its chunk or its message", route.ErrMalformed)

// A partialState says where a partial's fragments go. A small message is filling from the start.
//
//	waiting ──► filling   it was given memory
//	   └──────► refused   it is too large, or would wait for ever
type partialState uint8

const (
	waiting partialState = iota // fragments are copied aside
	filling                     // fragments are copied into place
	refused                     // fragments are counted and discarded
)

// A partial is a message being reassembled.
type partial struct {
	number    uint64
	size      int
	got       ranges.Set
	state     partialState
	expired   bool          // the sender gave up on a fragment
	claim     *budget.Claim // while waiting
	fragments []fragment    // while waiting
	data      []byte        // once filling
	refusal   string        // once refused: why
}

// cost is what p pins besides its data.
func (p *partial) cost() int { return partialCost + cap(p.got)*rangeCost }

type fragment struct {
	offset int
	data   []byte
}

func (s *stage) Up(m *message.Message) error {
	chunk, values := m.Data(), m.Context().Values()
	// Nothing may follow a message that was refused by closing the channel.
	for len(chunk) > 0 && !s.closed {
		m.Context().SetValues(values) // without what the layers above set on the last message
		tag, ok := uint64(chunk[0]), true
		if tag < 0x80 {
			chunk = chunk[1:]
		} else {
			tag, ok = prefix.Uvarint(&chunk)
		}
		var err error
		switch {
		case !ok || tag > uint64(len(chunk))+1:
			return errEntry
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

// takeFragment reads a fragment from the front of chunk. If that completes a message, it goes up as m.
func (s *stage) takeFragment(m *message.Message, chunk *[]byte) error {
	var header [4]uint64
	for i := range header {
		var ok bool
		header[i], ok = prefix.Uvarint(chunk)
		if !ok {
			return errEntry
		}
	}
	number, size, offset, length := header[0], header[1], header[2], header[3]
	if size > uint64(s.limit) {
		return fmt.Errorf("%w: %w", route.ErrMalformed, &message.TooLargeError{Size: int(min(size, message.Unlimited)), Limit: s.limit})
	}
	expired := len(*chunk) == 0
	if length == 0 || offset > size || length > size-offset || !expired && length > uint64(len(*chunk)) {
		return errEntry
	}
	i, err := s.find(number, int(size))
	if err != nil {
		return err
	}
	p := s.partials[i]
	if p.size != int(size) {
		return errEntry
	}
	fresh := s.mark(p, offset, length)
	if !fresh || len(p.got) > maxGaps {
		return errEntry
	}
	if s.overhead > s.intake.Account.Largest() { // no path loses so much
		s.hop.Drop(drop.BufferLimit)
		return fmt.Errorf("%w: the gaps in a channel's messages fill the buffer", route.ErrLimit)
	}
	p.expired = p.expired || expired
	if !expired {
		s.store(p, fragment{int(offset), (*chunk)[:length]})
		*chunk = (*chunk)[length:]
	}
	if p.got.Next() < size {
		return nil
	}
	if p.state == waiting && !p.expired { // its fragments take up the memory already
		s.intake.Add(p.size)
		s.allocate(p)
	}
	s.remove(i)
	defer s.release(p)
	switch {
	case p.state == refused:
		return nil
	case p.expired:
		s.hop.Drop(drop.Expired)
		return nil
	}
	m.SetData(p.data)
	return s.hop.Up(m)
}

// mark records which bytes a fragment covers, and reports false if it overlaps an earlier one.
// The list of gaps counts as buffered, because it can be far larger than the message.
func (s *stage) mark(p *partial, offset, length uint64) bool {
	had := cap(p.got)
	fresh := p.got.Add(offset, offset+length)
	if grown := cap(p.got) - had; grown != 0 {
		s.overhead += grown * rangeCost
		s.hop.Pin(grown * rangeCost)
	}
	return fresh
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
	s.spare = nil
	if p == nil {
		p = new(partial)
	}
	p.number, p.size = number, size
	s.partials = append(s.partials, p)
	s.overhead += p.cost()
	s.hop.Pin(p.cost())
	s.reserve(p)
	return len(s.partials) - 1, nil
}

func (s *stage) store(p *partial, f fragment) {
	switch {
	case p.state == filling:
		copy(p.data[f.offset:], f.data)
		s.progress.bytes += len(f.data)
	case p.state == waiting:
		p.fragments = append(p.fragments, fragment{f.offset, bytes.Clone(f.data)})
		s.hop.Hold(len(f.data) + partialCost)
	case f.offset == 0: // the refusal is reported once, by the message's first bytes
		s.refuse(f.data, p.refusal)
	}
}

// remove stops counting a partial, whose data stays valid until release.
func (s *stage) remove(i int) *partial {
	p := s.partials[i]
	s.partials = slices.Delete(s.partials, i, i+1)
	s.stopWaiting(p)
	s.overhead -= p.cost()
	s.hop.Pin(-len(p.data) - p.cost())
	return p
}

// release frees a partial that was removed.
func (s *stage) release(p *partial) {
	if len(p.data) > budget.Small {
		s.intake.Add(-p.size)
	}
	if s.scratch == nil && cap(p.data) <= maxScratch {
		s.scratch = p.data
	} else {
		queue.PutBuffer(p.data)
	}
	*p = partial{got: p.got[:0]}
	if cap(p.got) <= maxSpareRanges {
		s.spare = p
	}
}
