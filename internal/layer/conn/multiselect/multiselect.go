// Package multiselect carries multiselect 2's ConnectionRequest and
// ConnectionResponse, and then passes everything through. A Party makes and reads
// their contents.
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
	// refusalLinger is how long a refusal has to arrive before the connection is closed.
	refusalLinger = time.Second
)

// Negotiated is the property of a connection on which multiselect 2 has run.
var Negotiated = message.NewProperty("negotiated")

var errRefused = errors.New("refused the peer's connection request")

// Layer runs the exchange for the Party in its need's options.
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
	below := h.Context().Provided()
	s := &stage{
		hop: h, party: party, reader: prefix.Reader{Max: MaxSize},
		stream: below.Has(message.MergeSplit), lossless: below.Has(message.Reliable | message.Ordered),
	}
	request, eager := party.Request()
	if request == nil {
		if early, ok := route.EarlyDataKey.Get(h.Context()); ok {
			return s, s.onMessage(early, nil)
		}
		return s, nil
	}
	security, _ := route.SecurityKey.Get(h.Context())
	s.state = awaitingResponse
	if security.Simultaneous {
		s.state = contested
	}
	if err := s.send(request); err != nil || !eager {
		return s, err
	}
	s.open = true
	return s, h.Ready()
}

// A state says what is expected of the peer. A responder starts at awaitingRequest, and an
// initiator at awaitingResponse, or at contested if both ends have dialled.
//
//	contested ─┬─▶ awaitingResponse ──▶ agreed
//	           └─▶ awaitingRequest ─┬─▶ agreed
//	                                └─▶ refused
type state int

const (
	awaitingRequest state = iota
	awaitingResponse
	contested
	agreed
	refused // by us; the connection lingers so that the response arrives
)

type stage struct {
	hop      *route.Hop
	party    Party
	stream   bool // the carrier is a byte stream
	lossless bool // it is reliable and ordered
	state    state
	open     bool // the layers above are there, which for an eager initiator is before it has agreed

	reader   prefix.Reader
	incoming [][]byte
	outgoing [][]byte // nil once acknowledged
	due      []int    // the pieces to send, or send again
}

func (s *stage) Down(m *message.Message) error {
	if len(s.due) > 0 {
		s.sendDue()
	}
	return s.hop.Down(m)
}

func (s *stage) Up(m *message.Message) error {
	data := m.Data()
	// Only over a lossy carrier can a piece come again.
	if !s.stream && len(data) > 0 && data[0] == 0 && (s.state < agreed || !s.lossless) {
		return s.onPiece(data)
	}
	for s.stream && s.state < agreed {
		whole, ok, err := s.reader.Next(&data)
		if !ok && err == nil {
			return nil
		}
		err = s.onMessage(whole, err)
		s.reader.Free()
		if err != nil || len(data) == 0 {
			return err
		}
		m.SetData(data)
	}
	switch {
	case s.state == refused:
		return nil
	case !s.open:
		return route.ErrBusy // it has overtaken the request
	}
	return s.hop.Up(m)
}

func (s *stage) onPiece(data []byte) error {
	if s.state >= agreed {
		return nil
	}
	if len(data) < pieceHeader || data[1] >= data[2] || data[2] > maxPieces || len(data) > pieceHeader+pieceSize ||
		s.incoming != nil && len(s.incoming) != int(data[2]) {
		return s.onMessage(nil, fmt.Errorf("%w: a piece that does not fit a message of at most %d bytes", route.ErrMalformed, MaxSize))
	}
	if s.incoming == nil {
		s.incoming = make([][]byte, data[2])
	}
	s.incoming[data[1]] = bytes.Clone(data[pieceHeader:])
	if slices.ContainsFunc(s.incoming, func(piece []byte) bool { return piece == nil }) {
		return nil
	}
	return s.onMessage(slices.Concat(s.incoming...), nil)
}

// onMessage takes the peer's request or response, or the reason why it cannot be read.
func (s *stage) onMessage(data []byte, malformed error) error {
	s.incoming = nil
	if s.state == contested {
		var theirs pb.ConnectionRequest
		if malformed == nil && proto.Unmarshal(data, &theirs) == nil && s.party.Contest(&theirs) {
			s.state = awaitingResponse
			return nil
		}
		s.state = awaitingRequest
	}
	handle := s.onRequest
	if s.state == awaitingResponse {
		handle = s.onResponse
	}
	s.state = agreed
	err := handle(data, malformed)
	if err != nil || s.open || s.state == refused {
		return err
	}
	s.open = true
	return s.hop.Ready()
}

func (s *stage) onResponse(data []byte, malformed error) error {
	if malformed != nil {
		return malformed
	}
	response := new(pb.ConnectionResponse)
	if err := proto.Unmarshal(data, response); err != nil {
		return fmt.Errorf("%w: connection response: %w", route.ErrMalformed, err)
	}
	return s.party.Responded(response)
}

func (s *stage) onRequest(data []byte, malformed error) error {
	request := new(pb.ConnectionRequest)
	if malformed == nil {
		malformed = proto.Unmarshal(data, request)
	}
	if malformed != nil {
		request = nil
	}
	response := s.party.Respond(request, malformed)
	if response.GetStatus() != pb.ConnectionResponse_OK {
		s.state = refused
		s.hop.SetDeadline(s.hop.Now().Add(refusalLinger))
	}
	return s.send(response)
}

func (s *stage) send(what proto.Message) error {
	data, err := proto.Marshal(what)
	if err != nil {
		return err
	}
	size := pieceSize
	if !s.stream {
		size = min(size, s.hop.MTU()-pieceHeader)
	}
	if len(data) > maxPieces*size {
		return &message.TooLargeError{Size: len(data), Limit: max(maxPieces*size, 0)}
	}
	if s.stream {
		m := message.New(data)
		prefix.PushUvarint(m, uint64(len(data)))
		return s.hop.Down(m)
	}
	s.outgoing = slices.Collect(slices.Chunk(data, size))
	for i := range s.outgoing {
		s.due = append(s.due, i)
	}
	s.hop.Wake()
	return nil
}

// sendDue sends the pieces that are due. It waits for room only on a lossy carrier: on any
// other, what overtook them would not be sent again.
func (s *stage) sendDue() {
	for len(s.due) > 0 && (s.lossless || s.hop.Room(message.CongestionControl)) {
		i := s.due[0]
		s.due = s.due[1:]
		m := message.New(s.outgoing[i])
		copy(m.Push(pieceHeader), []byte{0, byte(i), byte(len(s.outgoing))})
		m.Receipt = message.Receipt{To: s, Token: uint64(i)}
		if err := s.hop.Down(m); err != nil {
			s.hop.Fail(err)
		}
	}
}

func (s *stage) Pull() {
	s.sendDue()
	if len(s.due) == 0 {
		s.hop.Pull()
	}
}

func (s *stage) Settle(piece uint64, arrived bool) {
	if arrived {
		s.outgoing[piece] = nil
		return
	}
	s.due = append(s.due, int(piece))
	s.hop.Wake()
}

func (s *stage) Tick() { s.hop.Fail(errRefused) }
