// Package credit is flow control for one channel: a sender stays within what its
// receiver has granted, and the receiver grants more as its application consumes.
//
// A frame is a kind and a 32-bit count of bytes, which wraps. Counts are totals, so
// any later frame makes up for a lost one.
package credit

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Kinds of frame.
const (
	data    = iota // the total sent, with this message; then the message
	grant          // the total that may be sent
	blocked        // the total sent; asks for a grant
	lapsing        // a grant that is valid only for a while
)

const (
	headerSize    = 5
	initialWindow = 64 << 10
	// askEvery is how often a blocked sender asks, where a grant can be lost.
	askEvery = 100 * time.Millisecond
	// A lapsing grant this old is cut to an initial window, because the receiver will soon
	// stop keeping memory for it.
	staleGrant = budget.MinLease / 2
)

// Layer provides [message.FlowControl].
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "credit", Provides: message.FlowControl, Cost: 2, Depth: route.DepthCredit, Overhead: headerSize}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	account, _ := budget.Key.Get(h.Context())
	s := &stage{
		hop: h, account: account, lossy: !h.Context().Provided().Has(message.Reliable),
		allowed: initialWindow, granted: initialWindow, window: initialWindow,
	}
	stageKey.Set(h.Context(), s)
	return s, nil
}

var stageKey = message.NewKey[*stage]("credit")

// InFirstWindow reports whether the channel with this context has yet to send what it may without
// a grant. Until then only the connection can hold it up, and never the peer's reader.
func InFirstWindow(ctx *message.Context) bool {
	s, ok := stageKey.Get(ctx)
	return ok && !s.pastFirstWindow
}

type stage struct {
	hop     *route.Hop
	account *budget.Account
	growth  budget.Lease // by how much the window exceeds its initial size
	lossy   bool         // a grant can be lost

	// The sending side.
	sent, allowed   uint32
	pastFirstWindow bool      // sent has reached initialWindow, though it may have wrapped since
	waiting         bool      // Room has said no, and no grant has come since
	askDue          bool      // a blocked frame is to be sent
	grantedAt       time.Time // zero unless the grant lapses

	// The receiving side.
	received, granted uint32
	window            int
	asked             bool   // the peer has sent a blocked frame, and is owed a grant
	epochReceived     uint32 // received, when the timing of a window's worth began
	epochStart        time.Time
}

// later returns whichever total is further on.
func later(a, b uint32) uint32 {
	if int32(b-a) > 0 {
		return b
	}
	return a
}

func (s *stage) Down(m *message.Message) error {
	s.sent += uint32(m.Len())
	s.pastFirstWindow = s.pastFirstWindow || s.sent >= initialWindow
	return s.send(m, data, s.sent)
}

func (s *stage) send(m *message.Message, kind byte, total uint32) error {
	header := m.Push(headerSize)
	header[0] = kind
	binary.BigEndian.PutUint32(header[1:], total)
	return s.hop.Down(m)
}

func (s *stage) Room(need message.Props) bool {
	if int32(s.allowed-s.sent) > 0 {
		return s.hop.Room(need)
	}
	if !s.waiting && s.lossy {
		s.hop.SetDeadline(s.hop.Now().Add(askEvery))
	}
	s.waiting = true
	return false
}

func (s *stage) Tick() {
	if s.waiting {
		s.waiting = false
		s.askDue = true
		s.hop.Wake()
	}
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short credit frame", route.ErrMalformed)
	}
	switch total := binary.BigEndian.Uint32(header[1:]); header[0] {
	case data:
		s.received = later(s.received, total)
		if err := s.hop.Up(m); err != nil {
			return err
		}
		if s.grantDue() {
			s.hop.Wake()
		}
	case blocked:
		s.received = later(s.received, total)
		s.asked = true
		s.hop.Wake()
	case grant, lapsing:
		s.allowed = later(s.allowed, total)
		s.grantedAt = time.Time{}
		if header[0] == lapsing {
			s.grantedAt = s.hop.Now()
		}
		if s.waiting {
			s.waiting = false
			s.hop.Wake()
		}
	default:
		s.hop.Drop(drop.UnknownFrame)
	}
	return nil
}

// grantDue reports whether what could be granted now is worth a frame.
func (s *stage) grantDue() bool {
	if int(int32(s.granted-s.received)) > s.window*3/4 {
		return false
	}
	return int(s.grantable()-s.granted) >= s.window/4
}

// grantable returns the total that the window allows now. A grant that has not lapsed is never taken back.
func (s *stage) grantable() uint32 {
	return later(s.granted, s.received+uint32(s.window-s.hop.Backlog()))
}

func (s *stage) grantKind() byte {
	if s.account.MayLapse && !s.growth.Lasting && int32(s.granted-s.received) > initialWindow {
		return lapsing
	}
	return grant
}

func (s *stage) Pull() {
	if due := s.grantDue(); due || s.asked {
		s.resize(due)
		s.granted = s.grantable()
		s.asked = false
		s.sendControl(s.grantKind(), s.granted)
	}
	if !s.grantedAt.IsZero() && int32(s.allowed-s.sent) > initialWindow && s.hop.Now().Sub(s.grantedAt) > staleGrant {
		s.allowed = s.sent + initialWindow
		s.askDue = true
	}
	if s.askDue {
		s.askDue = false
		s.sendControl(blocked, s.sent)
	}
	s.hop.Pull()
}

// sendControl sends a frame that has no message.
func (s *stage) sendControl(kind byte, total uint32) {
	m := message.New(nil)
	defer m.Release()
	if err := s.send(m, kind, total); err != nil {
		s.hop.Fail(err)
	}
}

func (s *stage) Close(error) {
	if s.window > initialWindow {
		s.account.Renew(&s.growth, 0, s.hop.Now())
	}
}
