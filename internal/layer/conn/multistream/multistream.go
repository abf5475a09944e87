// Package multistream opens a byte stream as libp2p does, by agreeing on a security
// protocol with multistream-select 1.0. The dialer does not wait for the answer: its
// proposal and the first handshake message leave together.
package multistream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxProposals is how many security protocols a dialer may try.
const maxProposals = 16

// ErrRefused means that the listener does not speak the proposed security protocol.
var ErrRefused = errors.New("the peer refused the security protocol")

// full is all that a listener sends if it has no room for the connection: the header, and a line
// that lacks its last byte. So a dialer that does not know it sees only a closed connection.
const full = "\x13" + multistream.Header + "\n\x0e/missive/full"

// Layer picks the security layer of a connection on a byte stream.
type Layer struct {
	choices []route.Spec
}

// New returns the layer, which chooses among those of layers that it can propose.
func New(layers ...route.Layer) Layer {
	var l Layer
	for _, other := range layers {
		if spec := other.Spec(); CanPropose(spec) {
			l.choices = append(l.choices, spec)
		}
	}
	return l
}

// CanPropose reports whether spec is that of a security layer which multistream can agree on.
func CanPropose(spec route.Spec) bool {
	return spec.Needs.Has(route.Proposed) && spec.Provides.Has(message.Encrypted) && spec.Protocol != ""
}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{
		Name:      "multistream",
		Needs:     message.Reliable | message.Ordered | message.MergeSplit,
		Provides:  route.Proposed,
		Depth:     route.DepthMultistream,
		Handshake: true,
		Refusal:   full,
	}
}

// Open implements route.Layer.
func (l Layer) Open(h *route.Hop) (route.Stage, error) {
	s := &stage{exchange: newExchange(h)}
	if !h.Conn().Outbound() {
		s.negotiator = &multistream.Listener{Accept: func(protocol string) bool { return l.accept(h, protocol) }, MaxProposals: maxProposals}
		return s, nil
	}
	i := slices.IndexFunc(l.choices, func(spec route.Spec) bool { return spec.Name == h.Next() })
	if i < 0 {
		return nil, fmt.Errorf("cannot propose layer %q: a security layer needs route.Proposed, and has a Protocol", h.Next())
	}
	s.proposal = l.choices[i].Protocol
	s.untilFull = full
	s.negotiator = &multistream.Dialer{Protocols: []string{s.proposal}}
	if err := h.Down(message.New(multistream.Opening(s.proposal))); err != nil {
		return nil, err
	}
	return s, h.Ready()
}

type stage struct {
	exchange
	proposal string // ours, if we dialled
	// untilFull is the rest of full, while all that the listener has sent is the start of it.
	untilFull string
}

func (s *stage) Up(m *message.Message) error {
	if s.untilFull != "" && s.completesFull(m.Data()) {
		return fault.ErrFull
	}
	return s.up(m, s.onLine)
}

func (s *stage) completesFull(data []byte) bool {
	rest, matches := strings.CutPrefix(s.untilFull, string(data))
	if !matches {
		rest = ""
	}
	s.untilFull = rest
	return matches && rest == ""
}

func (s *stage) onLine(line []byte) error {
	reply, agreed, err := s.negotiator.Receive(line)
	switch {
	case errors.Is(err, fault.ErrUnsupported) || errors.Is(err, multistream.ErrWrongAnswer):
		return fmt.Errorf("%w %s", ErrRefused, s.proposal)
	case errors.Is(err, route.ErrLimit):
		return fmt.Errorf("%w: %d security protocols proposed in vain", route.ErrMalformed, maxProposals)
	case agreed:
		s.negotiator = nil
	}
	if reply == nil { // as for every line that a dialer gets
		return err
	}
	if err := s.hop.Down(message.New(reply)); err != nil || !agreed {
		return err
	}
	return s.hop.Ready()
}

// accept makes a proposed protocol's layer the next, if there is one.
func (l Layer) accept(h *route.Hop, protocol string) bool {
	for _, spec := range l.choices {
		if spec.Protocol == protocol && h.Replan(spec.Name) == nil {
			return true
		}
	}
	return false
}
