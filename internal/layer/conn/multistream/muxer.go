package multistream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// MuxerLayer finds out what kind of peer is at the other end of an encrypted byte stream, if the
// security handshake has not said. As in libp2p, the dialer proposes in turn: multiselect 2, and then
// yamux. The answer goes to route.SecurityKey.
type MuxerLayer struct{}

var muxers = []string{wire.Multiselect, wire.Yamux}

// Spec implements route.Layer.
func (MuxerLayer) Spec() route.Spec {
	return route.Spec{Name: "muxerselect", Needs: message.Encrypted | message.MergeSplit, Depth: route.DepthSecurity - 1, Handshake: true}
}

// Open implements route.Layer.
func (MuxerLayer) Open(h *route.Hop) (route.Stage, error) {
	s := &muxerStage{exchange: newExchange(h)}
	if h.Conn().Outbound() {
		s.negotiator = &multistream.Dialer{Protocols: muxers}
		return s, h.Down(message.New(multistream.Opening(muxers[0])))
	}
	s.negotiator = &multistream.Listener{MaxProposals: maxProposals, Accept: func(protocol string) bool {
		s.chosen = protocol
		return slices.Contains(muxers, protocol)
	}}
	return s, nil
}

type muxerStage struct {
	exchange
	chosen string
}

func (s *muxerStage) Up(m *message.Message) error { return s.up(m, s.onLine) }

func (s *muxerStage) onLine(line []byte) error {
	reply, agreed, err := s.negotiator.Receive(line)
	if errors.Is(err, fault.ErrUnsupported) {
		return fmt.Errorf("%w: the peer has none of %q", fault.ErrNoMuxer, muxers)
	}
	if reply != nil {
		err = errors.Join(err, s.hop.Down(message.New(reply)))
	}
	if err != nil || !agreed {
		return err
	}
	if dialer, ok := s.negotiator.(*multistream.Dialer); ok {
		s.chosen = muxers[dialer.Proposed]
	}
	s.negotiator = nil
	var security route.Security
	if s.chosen != wire.Multiselect {
		security = route.Security{Libp2p: true, Muxer: s.chosen}
	}
	route.SecurityKey.Set(s.hop.Conn().Context(), security)
	return s.hop.Ready()
}
