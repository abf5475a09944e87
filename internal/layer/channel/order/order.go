// Package order keeps a channel's messages in order. Over a reliable channel it holds
// back those that come early; otherwise it drops those that come late. A frame is a
// 32-bit number and the message.
package order

import (
	"encoding/binary"
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	headerSize = 4
	heldCost   = 64
)

// Layer is the layer.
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
	early          map[uint32][]byte // nil while empty
}

func (s *stage) Down(m *message.Message) error {
	binary.BigEndian.PutUint32(m.Push(headerSize), s.sent)
	s.sent++
	return s.hop.Down(m)
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short order frame", route.ErrMalformed)
	}
	number := binary.BigEndian.Uint32(header)
	_, held := s.early[number]
	switch ahead := int32(number - s.expected); {
	case ahead < 0 || held:
		s.hop.Drop(drop.Stale)
		return nil
	case ahead > 0 && s.reliable:
		if s.early == nil {
			s.early = map[uint32][]byte{}
		}
		s.early[number] = m.AppendTo(pool.Get(m.Len())[:0])
		s.hop.Pin(cap(s.early[number]) + heldCost)
		return nil
	}
	s.expected = number + 1
	err := s.hop.Up(m)
	for err == nil && len(s.early) > 0 {
		data, ok := s.early[s.expected]
		if !ok {
			return nil
		}
		delete(s.early, s.expected)
		s.expected++
		s.hop.Pin(-cap(data) - heldCost)
		m.SetData(data)
		err = s.hop.Up(m)
		pool.Put(data)
	}
	s.early = nil
	return err
}
