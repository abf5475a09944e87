package retransmit

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// PushHeader gives m the header of the whole frame with this number. It is for a carrier that keeps
// frames in order, and so leaves their headers off the wire.
func PushHeader(m *message.Message, number uint32) {
	header := m.Push(headerSize)
	binary.BigEndian.PutUint32(header, number)
	header[4] = 0
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short retransmit frame", route.ErrMalformed)
	}
	next := s.received.Next()
	number := ranges.Expand(binary.BigEndian.Uint32(header), next)
	switch {
	case number >= next+2*window:
		return fmt.Errorf("%w: a message far beyond the window", route.ErrMalformed)
	case header[4] != 0 && !s.received.Has(number):
		whole, err := s.addPart(m, number, int(header[4]))
		if !whole {
			return err
		}
	}
	isNew := s.received.Add(number, number+1)
	if !isNew {
		s.hop.Drop(drop.Duplicate)
		return nil
	}
	if len(s.parts) > 0 {
		s.freeParts(number)
	}
	return s.hop.Up(m)
}

// addPart keeps a part. If it was the last, m becomes the whole message.
func (s *stage) addPart(m *message.Message, number uint64, count int) (whole bool, err error) {
	if s.parts == nil {
		s.parts = map[uint64][][]byte{}
	}
	parts := s.parts[number]
	if parts == nil {
		parts = make([][]byte, count)
		s.parts[number] = parts
		s.hop.Pin(count * (partSize + partCost))
	}
	index, ok := m.Pop(1)
	if !ok || count != len(parts) || int(index[0]) >= count || m.Len() > partSize {
		return false, fmt.Errorf("%w: parts that do not fit together", route.ErrMalformed)
	}
	parts[index[0]] = bytes.Clone(m.Data())
	if slices.ContainsFunc(parts, func(part []byte) bool { return part == nil }) {
		return false, nil
	}
	m.SetData(slices.Concat(parts...))
	return true, nil
}

func (s *stage) freeParts(number uint64) {
	s.hop.Pin(-len(s.parts[number]) * (partSize + partCost))
	delete(s.parts, number)
}
