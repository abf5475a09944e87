// Package frame restores message boundaries on a byte stream, by putting each
// message's length, as a uvarint, before it.
package frame

import (
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxFrame bounds what is buffered for one frame. Larger messages need the pack layer.
const maxFrame = 64 << 10

// Layer removes [message.MergeSplit] from a reliable, ordered carrier.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{
		Name:    "frame",
		Needs:   message.Reliable | message.Ordered | message.MergeSplit,
		Removes: message.MergeSplit,
		Depth:   route.DepthFrame,
		MTU:     maxFrame,
	}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	return &stage{hop: h, frames: prefix.Reader{Max: maxFrame}}, nil
}

type stage struct {
	hop    *route.Hop
	frames prefix.Reader
}

func (s *stage) Down(m *message.Message) error {
	if m.Len() > maxFrame {
		return &message.TooLargeError{Size: m.Len(), Limit: maxFrame}
	}
	prefix.PushUvarint(m, uint64(m.Len()))
	return s.hop.Down(m)
}

// Up passes up each frame that m's bytes complete, with m's typed keys.
func (s *stage) Up(m *message.Message) error {
	data, values := m.Data(), m.Context().Values()
	for {
		frame, ok, err := s.frames.Next(&data)
		if !ok {
			return err
		}
		m.SetData(frame)
		m.Context().SetValues(values) // without what the layers above set on the last frame
		if err := s.hop.Up(m); err != nil {
			return err
		}
	}
}

func (s *stage) Close(error) { s.frames.Free() }
