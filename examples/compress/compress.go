// Package compress is an example of a layer, written against the public API alone.
// Add Layer to missive.Config.Layers at both ends, and send with
// missive.Prefer(compress.Compressed).
package compress

import (
	"bytes"
	"compress/flate"
	"fmt"
	"io"
	"sync"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Compressed is the property that the layer provides.
var Compressed = message.NewProperty("compressed")

// A message's first byte says whether the rest is deflated.
const (
	stored = iota
	deflated
)

// limit stops a small message from inflating without end. It leaves room for the
// few bytes that a node puts before a payload.
const limit = missive.MaxMessageSize + 64

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Layer deflates each message that gets smaller by it.
type Layer struct{}

// Spec puts the layer at the top of a protocol's chain, where it sees whole messages.
func (Layer) Spec() route.Spec { return route.Spec{Name: "deflate", Provides: Compressed, Overhead: 1} }

// Open makes the layer's stage for one chain.
func (Layer) Open(h *route.Hop) (route.Stage, error) { return &stage{hop: h}, nil }

type stage struct {
	hop    *route.Hop
	writer *flate.Writer
}

func (s *stage) Down(m *message.Message) error {
	packed, err := s.deflate(m.Data())
	if err != nil {
		return err
	}
	kind := byte(stored)
	if len(packed) < m.Len() {
		m.SetData(packed)
		kind = deflated
	}
	m.Push(1)[0] = kind
	return s.hop.Down(m)
}

func (s *stage) deflate(data []byte) (_ []byte, err error) {
	var packed bytes.Buffer
	if s.writer == nil {
		s.writer, err = flate.NewWriter(nil, flate.BestSpeed)
		if err != nil {
			return nil, err
		}
	}
	s.writer.Reset(&packed)
	_, err = s.writer.Write(data)
	if err == nil {
		err = s.writer.Close()
	}
	return packed.Bytes(), err
}

func (s *stage) Up(m *message.Message) error {
	kind, ok := m.Pop(1)
	if !ok || kind[0] > deflated {
		return fmt.Errorf("%w: a message that is neither stored nor deflated", route.ErrMalformed)
	}
	if kind[0] == deflated {
		inflated := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(inflated) // those above only borrow it
		err := inflate(inflated, m.Data())
		if err != nil || inflated.Len() > limit {
			return fmt.Errorf("%w: it does not inflate to at most %d bytes", route.ErrMalformed, limit)
		}
		m.SetData(inflated.Bytes())
	}
	return s.hop.Up(m)
}

// inflate stops just past the limit. It gives a large message all its room at once: to grow a
// large buffer is a long copy, which the garbage collector and so other goroutines wait for.
func inflate(to *bytes.Buffer, data []byte) error {
	const large = 1 << 20
	from := io.LimitReader(flate.NewReader(bytes.NewReader(data)), limit+1)
	to.Reset()
	n, err := to.ReadFrom(io.LimitReader(from, large))
	if n < large || err != nil {
		return err
	}
	if to.Cap() < limit {
		*to = *bytes.NewBuffer(append(make([]byte, 0, limit+1+bytes.MinRead), to.Bytes()...))
	}
	_, err = to.ReadFrom(from)
	return err
}
