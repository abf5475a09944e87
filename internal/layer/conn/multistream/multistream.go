// Package multistream opens a byte stream as libp2p does, by agreeing on a security
// protocol with multistream-select 1.0. The dialer does not wait for the answer: its
// proposal and the first handshake message leave together.
package multistream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	header       = "/multistream/1.0.0"
	refusal      = "na"
	maxLine      = 1024
	maxProposals = 16
)

// ErrRefused means that the listener does not speak the proposed security protocol.
var ErrRefused = errors.New("the peer refused the security protocol")

// full is all that a listener says if it has no room for the connection: the header, and a line
// that lacks its last byte. So a dialer that does not know it sees only a closed connection.
const full = "\x13" + header + "\n\x0e/missive/full"

// protocols gives what is proposed for each security layer.
var protocols = map[string]string{"noise": wire.Noise, "tls": wire.TLS}

// Layer is the layer.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{
		Name:      "multistream",
		Needs:     message.Reliable | message.Ordered | message.MergeSplit,
		Provides:  route.Proposed,
		Depth:     route.DepthMultistream,
		Handshake: true,
	}
}

// Refusal returns what the router sends on a connection that it has no room for.
func (Layer) Refusal() []byte { return []byte(full) }

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	s := &stage{hop: h, lines: prefix.Reader{Max: maxLine}}
	if !h.Conn().Outbound() {
		return s, nil
	}
	s.proposal = protocols[h.Next()]
	if s.proposal == "" {
		return nil, fmt.Errorf("multistream has no protocol for layer %q", h.Next())
	}
	s.untilFull = full
	if err := s.say(header, s.proposal); err != nil {
		return nil, err
	}
	return s, h.Ready()
}

type stage struct {
	hop      *route.Hop
	lines    prefix.Reader
	proposal string // ours, if we dialled
	heard    int    // lines
	agreed   bool
	// untilFull is the rest of full, while all that the listener has said is the start of it.
	untilFull string
}

func (s *stage) Down(m *message.Message) error { return s.hop.Down(m) }

func (s *stage) Up(m *message.Message) error {
	data := m.Data()
	if s.untilFull != "" && s.completesFull(data) {
		return fault.ErrFull
	}
	for !s.agreed {
		line, ok, err := s.lines.Next(&data)
		if !ok {
			return err
		}
		if err := s.hear(string(line)); err != nil {
			return err
		}
	}
	if len(data) == 0 {
		return nil
	}
	m.SetData(data)
	return s.hop.Up(m)
}

func (s *stage) completesFull(data []byte) bool {
	rest, matches := strings.CutPrefix(s.untilFull, string(data))
	if !matches {
		rest = ""
	}
	s.untilFull = rest
	return matches && rest == ""
}

func (s *stage) hear(line string) error {
	name, ended := strings.CutSuffix(line, "\n")
	s.heard++
	switch dialing := s.proposal != ""; {
	case !ended || s.heard == 1 && name != header || s.heard > maxProposals:
		return fmt.Errorf("%w: not multistream-select", route.ErrMalformed)
	case s.heard == 1 && dialing:
		return nil
	case s.heard == 1:
		return s.say(header)
	case dialing && name != s.proposal:
		return fmt.Errorf("%w %s", ErrRefused, s.proposal)
	case dialing:
		s.agreed = true
		return nil
	case !s.take(name):
		return s.say(refusal)
	}
	s.agreed = true
	if err := s.say(name); err != nil {
		return err
	}
	return s.hop.Ready()
}

// take makes a proposed protocol's layer the next, if there is one.
func (s *stage) take(proposed string) bool {
	for layer, protocol := range protocols {
		if protocol == proposed {
			return s.hop.Replan(layer) == nil
		}
	}
	return false
}

func (s *stage) say(lines ...string) error {
	var data []byte
	for _, line := range lines {
		data = append(append(binary.AppendUvarint(data, uint64(len(line)+1)), line...), '\n')
	}
	return s.hop.Down(message.New(data))
}
