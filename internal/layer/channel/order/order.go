// Package order keeps a channel's messages in order. Over a reliable channel it holds
// back those that come early; otherwise it drops those that come late. A frame is a
// 32-bit number and the message.
package order

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	headerSize = 4
	heldCost   = 64 // the bookkeeping for one early message
)

// Layer provides [message.Ordered] on a channel whose carrier may reorder.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "order", Provides: message.Ordered, Depth: route.DepthOrder, Overhead: headerSize}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	return &stage{hop: h, reliable: h.Context().Provided().Has(message.Reliable)}, nil
}

type stage struct {
	hop            *route.Hop
	reliable       bool
	sent, expected uint32
	early          map[uint32]held // nil while empty
}

// stageKey is set once a stage has held a message back.
var stageKey = message.NewKey[*stage]("order")

// held is a message that overtook an earlier one.
type held struct {
	data   []byte
	values message.Values
}

// PushHeader gives m the header of the frame with this number.
func PushHeader(m *message.Message, number uint32) {
	binary.BigEndian.PutUint32(m.Push(headerSize), number)
}

func (s *stage) Down(m *message.Message) error {
	PushHeader(m, s.sent)
	s.sent++
	return s.hop.Down(m)
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short order frame", route.ErrMalformed)
	}
	number := binary.BigEndian.Uint32(header)
	_, duplicate := s.early[number]
	switch ahead := int32(number - s.expected); {
	case ahead < 0 || duplicate:
		s.hop.Drop(drop.Stale)
		return nil
	case ahead > 0 && s.reliable:
		s.hold(number, m)
		return nil
	}
	s.expected = number + 1
	err := s.hop.Up(m)
	if err != nil || s.early == nil {
		return err
	}
	return s.release(m)
}

func (s *stage) hold(number uint32, m *message.Message) {
	if s.early == nil {
		s.early = map[uint32]held{}
		stageKey.Set(s.hop.Context(), s)
	}
	data := m.AppendTo(pool.Get(m.Len())[:0])
	s.early[number] = held{data, m.Context().Values()}
	s.hop.Pin(cap(data) + heldCost)
}

// SkipGaps passes up all that is held back on a channel, given a context above its stage. It is
// for a caller who knows that what is missing holds nothing, and will never come.
func SkipGaps(above *message.Context) error {
	s, ok := stageKey.Get(above)
	if !ok {
		return nil
	}
	m := message.New(nil)
	defer m.Release()
	numbers := slices.SortedFunc(maps.Keys(s.early), func(a, b uint32) int { return cmp.Compare(a-s.expected, b-s.expected) })
	for _, number := range numbers {
		s.expected = number
		if err := s.release(m); err != nil {
			return err
		}
	}
	return nil
}

// release passes up the held messages that no gap comes before any more. It reuses m for them.
func (s *stage) release(m *message.Message) error {
	var err error
	for err == nil && len(s.early) > 0 {
		next, ok := s.early[s.expected]
		if !ok {
			return nil
		}
		delete(s.early, s.expected)
		s.expected++
		s.hop.Pin(-cap(next.data) - heldCost)
		m.SetData(next.data)
		m.Context().SetValues(next.values)
		err = s.hop.Up(m)
		pool.Put(next.data)
	}
	s.early = nil
	return err
}
