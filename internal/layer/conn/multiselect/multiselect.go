// Package multiselect carries multiselect 2's ConnectionRequest and
// ConnectionResponse, and then gets out of the way. What they say is the business
// of a Party.
//
// On a byte stream each has a uvarint length before it. Over datagrams each is cut
// into pieces, which are sent until acknowledged: a zero byte, index, count, bytes.
package multiselect

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// MaxSize is the size of the largest request or response.
	MaxSize     = maxPieces * pieceSize
	pieceSize   = 1100
	maxPieces   = 32
	pieceHeader = 3
	// farewell is how long a refusal has to arrive before the connection is closed.
	farewell = time.Second
)

// Negotiated is the property of a connection on which multiselect 2 has run.
var Negotiated = message.NewProperty("negotiated")

var errRefused = errors.New("refused the peer's connection request")

// Layer is the layer.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "multiselect", Needs: message.Encrypted | message.MergeSplit, Provides: Negotiated, Depth: route.DepthMultiselect, Handshake: true}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) {
	party, ok := PartyKey.Get(h.Need().Options)
	if !ok {
		return nil, errors.New("only a node can negotiate")
	}
	s := &stage{hop: h, party: party, stream: h.Context().Provided().Has(message.MergeSplit), reader: prefix.Reader{Max: MaxSize}}
	request, eager := party.Request()
	s.initiator = request != nil
	if !s.initiator {
		if early, ok := route.EarlyDataKey.Get(h.Context()); ok {
			return s, s.hear(early, nil)
		}
		return s, nil
	}
	security, _ := route.SecurityKey.Get(h.Context())
	s.contested = security.Simultaneous
	if err := s.say(request); err != nil || !eager {
		return s, err
	}
	s.open = true
	return s, h.Ready()
}

type stage struct {
	hop       *route.Hop
	party     Party
	stream    bool
	initiator bool
	contested bool // the peer has sent a request too
	heard     bool // the peer's message
	open      bool // the layers above are there
	refused   bool

	reader   prefix.Reader
	incoming [][]byte
	outgoing [][]byte // nil once acknowledged
	lost     []int
}

func (s *stage) Down(m *message.Message) error { return s.hop.Down(m) }

func (s *stage) Up(m *message.Message) error {
	data := m.Data()
	if !s.stream && len(data) > 0 && data[0] == 0 {
		return s.takePiece(data)
	}
	for s.stream && !s.heard {
		whole, ok, err := s.reader.Next(&data)
		if !ok && err == nil {
			return nil
		}
		err = s.hear(whole, err)
		s.reader.Free()
		if err != nil || len(data) == 0 {
			return err
		}
		m.SetData(data)
	}
	switch {
	case s.refused:
		return nil
	case !s.open:
		return route.ErrBusy // it has overtaken the request
	}
	return s.hop.Up(m)
}

func (s *stage) takePiece(data []byte) error {
	if s.heard {
		return nil
	}
	if len(data) < pieceHeader || data[1] >= data[2] || data[2] > maxPieces || len(data) > pieceHeader+pieceSize ||
		s.incoming != nil && len(s.incoming) != int(data[2]) {
		return s.hear(nil, fmt.Errorf("%w: a piece that does not fit a message of at most %d bytes", route.ErrMalformed, MaxSize))
	}
	if s.incoming == nil {
		s.incoming = make([][]byte, data[2])
	}
	s.incoming[data[1]] = bytes.Clone(data[pieceHeader:])
	if slices.ContainsFunc(s.incoming, func(piece []byte) bool { return piece == nil }) {
		return nil
	}
	return s.hear(slices.Concat(s.incoming...), nil)
}

// hear takes the peer's message, or the reason why it cannot be read.
func (s *stage) hear(data []byte, malformed error) error {
	if s.contested {
		var theirs pb.ConnectionRequest
		s.contested, s.initiator = false, malformed == nil && proto.Unmarshal(data, &theirs) == nil && s.party.Contest(&theirs)
		if s.initiator {
			return nil
		}
	}
	s.heard, s.incoming = true, nil
	var err error
	if s.initiator {
		err = s.takeResponse(data, malformed)
	} else {
		err = s.takeRequest(data, malformed)
	}
	if err != nil || s.open || s.refused {
		return err
	}
	s.open = true
	return s.hop.Ready()
}

func (s *stage) takeResponse(data []byte, malformed error) error {
	if malformed != nil {
		return malformed
	}
	response := new(pb.ConnectionResponse)
	if err := proto.Unmarshal(data, response); err != nil {
		return fmt.Errorf("%w: connection response: %w", route.ErrMalformed, err)
	}
	return s.party.Responded(response)
}

func (s *stage) takeRequest(data []byte, malformed error) error {
	request := new(pb.ConnectionRequest)
	if malformed == nil {
		malformed = proto.Unmarshal(data, request)
	}
	if malformed != nil {
		request = nil
	}
	response := s.party.Respond(request, malformed)
	s.refused = response.GetStatus() != pb.ConnectionResponse_OK
	if s.refused {
		s.hop.SetDeadline(s.hop.Now().Add(farewell))
	}
	return s.say(response)
}

func (s *stage) say(what proto.Message) error {
	data, err := proto.Marshal(what)
	if err != nil {
		return err
	}
	if len(data) > MaxSize {
		return &message.TooLargeError{Size: len(data), Limit: MaxSize}
	}
	if s.stream {
		m := message.New(data)
		prefix.PushUvarint(m, uint64(len(data)))
		return s.hop.Down(m)
	}
	s.outgoing = slices.Collect(slices.Chunk(data, pieceSize))
	for i := range s.outgoing {
		s.lost = append(s.lost, i)
	}
	s.hop.Wake()
	return nil
}

func (s *stage) Pull() {
	for len(s.lost) > 0 {
		if !s.hop.Room(message.CongestionControl) {
			return
		}
		i := s.lost[0]
		s.lost = s.lost[1:]
		m := message.New(s.outgoing[i])
		copy(m.Push(pieceHeader), []byte{0, byte(i), byte(len(s.outgoing))})
		m.Receipt = message.Receipt{To: s, Token: uint64(i)}
		if err := s.hop.Down(m); err != nil {
			s.hop.Fail(err)
		}
	}
	s.hop.Pull()
}

func (s *stage) Settle(piece uint64, arrived bool) {
	if arrived {
		s.outgoing[piece] = nil
		return
	}
	s.lost = append(s.lost, int(piece))
	s.hop.Wake()
}

func (s *stage) Tick() { s.hop.Fail(errRefused) }

func (s *stage) Close(cause error) {
	if !s.open {
		s.party.Failed(cause)
	}
}
