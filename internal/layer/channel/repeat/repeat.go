// Package repeat sends each small message twice, in different packets, so that one
// loss costs no round trip. A frame is a 32-bit number and the message.
package repeat

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	headerSize = 4
	// copyDelay keeps the copy out of the burst of loss that may take the original.
	copyDelay  = 2 * time.Millisecond
	maxWaiting = 256
	maxGaps    = 256
)

// Redundant is the property of a channel that sends small messages twice.
var Redundant = message.NewProperty("redundant")

// Layer provides [Redundant].
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "repeat", Provides: Redundant, Removes: message.Ordered, Cost: 5, Depth: route.DepthRepeat, Overhead: headerSize}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) { return &stage{hop: h}, nil }

type stage struct {
	hop     *route.Hop
	next    uint32
	waiting queue.Ring[secondCopy]
	arrived ranges.Set
}

// A secondCopy waits to be sent.
type secondCopy struct {
	frame        []byte
	due, expires time.Time
	values       message.Values
}

func (s *stage) Down(m *message.Message) error {
	binary.BigEndian.PutUint32(m.Push(headerSize), s.next)
	s.next++
	s.waiting.Push(secondCopy{
		frame:   m.AppendTo(pool.Get(m.Len())[:0]),
		due:     s.hop.Now().Add(copyDelay),
		expires: m.Expires,
		values:  m.Context().Values(),
	})
	if s.waiting.Len() == 1 {
		s.hop.SetDeadline(s.waiting.At(0).due)
	} else if s.waiting.Len() > 2*maxWaiting { // only a copy is lost
		pool.Put(s.waiting.Pop().frame)
		s.hop.Drop(drop.QueueFull)
	}
	return s.hop.Down(m)
}

func (s *stage) Room(need message.Props) bool {
	return s.waiting.Len() < maxWaiting && s.hop.Room(need)
}

func (s *stage) Tick() { s.hop.Wake() }

func (s *stage) Pull() {
	now := s.hop.Now()
	for s.waiting.Len() > 0 {
		if due := s.waiting.At(0).due; due.After(now) {
			s.hop.SetDeadline(due)
			break
		}
		if !s.hop.Room(s.hop.Need().Props) {
			break
		}
		c := s.waiting.Pop()
		if c.expires.IsZero() || now.Before(c.expires) {
			s.send(&c)
		}
		pool.Put(c.frame)
	}
	s.hop.Pull()
}

func (s *stage) send(c *secondCopy) {
	m := message.New(c.frame)
	defer m.Release()
	m.Context().SetValues(c.values)
	if err := s.hop.Down(m); err != nil {
		s.hop.Drop(drop.TooLarge)
	}
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short repeat frame", route.ErrMalformed)
	}
	number := ranges.Expand(binary.BigEndian.Uint32(header), s.arrived.End())
	fresh := s.arrived.Add(number, number+1)
	if len(s.arrived) > maxGaps { // give up on the oldest gap
		s.arrived = slices.Delete(s.arrived, 0, 1)
		s.arrived[0].Lo = 0
	}
	// An old number may be a duplicate or just late. A layer above that resends
	// tells them apart itself, and must see whatever the path has acknowledged.
	if !fresh && !s.hop.Need().Props.Has(message.Reliable) {
		return nil
	}
	return s.hop.Up(m)
}
