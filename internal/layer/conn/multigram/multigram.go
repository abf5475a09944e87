// Package multigram shares a connection among channels, by putting a small id
// before each message, and schedules the channels that have something to send.
//
// A frame is a uvarint of the id times two, plus one if a header follows; then that
// header, with its length; then the payload.
package multigram

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Layer is the muxer of native sessions. It works over datagrams and over byte streams.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "multigram", Protocol: wire.Multigram, Needs: message.Acknowledged | multiselect.Negotiated, Provides: multiplex.Multiplexed, Depth: route.DepthMuxer}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	return &stage{hop: h, channels: map[multiplex.ID]*channel{}, lossy: !h.Context().Provided().Has(message.Reliable)}, nil
}

type stage struct {
	hop      *route.Hop
	owner    multiplex.Owner
	lossy    bool // the carrier is unreliable
	channels map[multiplex.ID]*channel
	last     *channel // the last that a frame arrived on
	used     multiplex.Used
	// overLimit is the channels that were closed for a limit. Their packets are not
	// acknowledged, or their sender could count them as delivered before it learns of the closure.
	overLimit *multiplex.Used
	scheduler
}

func (s *stage) Serve(owner multiplex.Owner) { s.owner = owner }

// Down is for the layer above, and there is none: channels send for themselves.
func (s *stage) Down(*message.Message) error { return route.ErrClosed }

func (s *stage) Refuse(id multiplex.ID) {
	if err := s.used.Add(id); err != nil {
		s.hop.Fail(err)
	}
}

func (s *stage) Up(m *message.Message) error {
	data := m.Data()
	tag, ok := prefix.Uvarint(&data)
	if !ok {
		return fmt.Errorf("%w: a frame with no channel", route.ErrMalformed)
	}
	id := multiplex.ID(tag >> 1)
	if tag&1 != 0 {
		size, ok := prefix.Uvarint(&data)
		if !ok || size > uint64(len(data)) {
			return fmt.Errorf("%w: a header runs past its frame", route.ErrMalformed)
		}
		if err := s.takeHeader(id, data[:size]); err != nil {
			return err
		}
		data = data[size:]
		if len(data) == 0 {
			return nil
		}
	}
	if s.last == nil || s.last.id != id {
		s.last = s.channels[id]
	}
	c := s.last
	if s.withholds(id, c) {
		return route.ErrBusy
	}
	if c == nil || c.Chain().Err() != nil {
		s.hop.Drop(drop.ClosedChannel)
		return nil
	}
	m.SetData(data)
	if err := c.hop.Up(m); err != nil {
		return err
	}
	if s.withholds(id, c) {
		return route.ErrBusy
	}
	return nil
}

// withhold stops the acknowledgement of a closed channel's packets. If the set of those is full
// it starts a new one, because the peer has long known that the others are closed.
func (s *stage) withhold(id multiplex.ID) {
	if s.overLimit != nil {
		if err := s.overLimit.Add(id); err == nil {
			return
		}
	}
	s.overLimit = new(multiplex.Used)
	_ = s.overLimit.Add(id) // there is room
}

// withholds reports whether a frame for id, whose channel c may be nil, is to go unacknowledged.
func (s *stage) withholds(id multiplex.ID, c *channel) bool {
	if c == nil {
		return s.overLimit != nil && s.overLimit.Has(id)
	}
	cause := c.Chain().Err()
	return cause != nil && s.lossy && errors.Is(cause, route.ErrLimit)
}

// takeHeader passes a channel's header to the owner, unless it is a copy of one that came before.
func (s *stage) takeHeader(id multiplex.ID, data []byte) error {
	c := s.channels[id]
	if c != nil && c.gotHeader || c == nil && s.used.Has(id) {
		return nil
	}
	header := new(pb.StreamHeader)
	if err := proto.Unmarshal(data, header); err != nil {
		return fmt.Errorf("%w: stream header: %w", route.ErrMalformed, err)
	}
	if err := s.owner.Header(id, header); err != nil {
		return err
	}
	c = s.channels[id]
	if c != nil {
		c.onHeader(header.GetIsResponse())
	}
	return nil
}

func (s *stage) Close(cause error) {
	for _, c := range s.channels {
		c.Chain().Close(cause)
	}
}
