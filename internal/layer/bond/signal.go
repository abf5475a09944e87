package bond

// Signals are about the path that they travel on. They have a channel of its muxer to themselves,
// with no layers but those that acknowledge, and so wait for nothing.

import (
	"encoding/binary"
	"fmt"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A signal's first byte.
const (
	probeSignal   = iota // asks only for its acknowledgement; the rest is padding
	useSignal            // the sender has moved here: a Reason, then the uvarint number of the move
	goodbyeSignal        // the session ends with its paths
)

// fullProbe is the size of a probe that is to show that the path carries more than small packets.
const fullProbe = 1000

var padding [fullProbe]byte

// signals is the endpoint of that channel.
type signals struct {
	path *Path
	hop  *route.Hop
}

func (p *Path) openSignals(id multiplex.ID, header *pb.StreamHeader) error {
	link := p.muxer.Open(id, 1, true)
	if err := link.Chain().Extend(route.Need{Props: message.Acknowledged}, nil); err != nil {
		return err
	}
	s := &signals{path: p}
	s.hop = link.Chain().Attach(s)
	if p.signals == nil {
		p.signals = s
	}
	return link.Announce(header, false)
}

func (p *Path) acceptSignals(id multiplex.ID, header *pb.StreamHeader) error {
	if p.peerSignals {
		return fmt.Errorf("%w: a second channel for signals", route.ErrMalformed)
	}
	p.peerSignals = true
	return p.openSignals(id, &pb.StreamHeader{Protocol: header.GetProtocol(), IsResponse: new(true)})
}

// signal sends one. Its receipt's token is its kind.
func (p *Path) signal(kind byte, body []byte) {
	if p.hop.Chain().Err() != nil {
		return
	}
	var err error
	if p.signals == nil {
		id := p.bond.config.NextID()
		p.bond.Refuse(id)
		err = p.openSignals(id, &pb.StreamHeader{Protocol: protocolid.Of(protocolid.Control), Kind: pb.StreamHeader_PATH.Enum()})
	}
	if err == nil {
		m := message.New(body[:min(len(body), p.signals.hop.MTU()-1)])
		defer m.Release()
		m.Push(1)[0] = kind
		m.Receipt = message.Receipt{To: p.signals, Token: uint64(kind)}
		p.signalsInFlight++
		err = p.signals.hop.Down(m)
	}
	if err != nil {
		p.hop.Fail(err)
	}
}

// Settle implements message.Tracker.
func (s *signals) Settle(kind uint64, arrived bool) {
	p, b := s.path, s.path.bond
	p.signalsInFlight--
	switch {
	case arrived:
		p.onAnswer()
	case kind == useSignal && p == b.current:
		b.useDue = true
		b.soon()
	case kind == probeSignal:
		p.probeLost = true
		b.soon()
	}
}

func (s *signals) Up(m *message.Message) error {
	b := s.path.bond
	kind, ok := m.Pop(1)
	switch {
	case !ok:
		return fmt.Errorf("%w: an empty signal", route.ErrMalformed)
	case kind[0] == probeSignal:
	case kind[0] == useSignal:
		return s.onUse(m)
	case kind[0] == goodbyeSignal:
		b.peerSaidGoodbye = true
	default:
		s.hop.Drop(drop.UnknownFrame)
	}
	return nil
}

func (s *signals) onUse(m *message.Message) error {
	reason, hasReason := m.Pop(1)
	rest := m.Data()
	number, hasNumber := prefix.Uvarint(&rest)
	if !hasReason || !hasNumber {
		return fmt.Errorf("%w: a short signal", route.ErrMalformed)
	}
	why := Reason(reason[0])
	if why >= numReasons { // from a later version
		why = Failover
	}
	s.path.bond.follow(s.path, number, why)
	return nil
}

func (b *Bond) sayUse() {
	b.useDue = false
	b.current.signal(useSignal, binary.AppendUvarint([]byte{byte(b.reason)}, b.moves))
	b.current.await(0)
}

// sayGoodbye tells the peer not to wait for another path. If that is lost, it finds out when it
// tries to resume.
func (b *Bond) sayGoodbye() {
	if b.mobility != mobile || b.saidGoodbye || !b.hop.Conn().Proven() {
		return
	}
	b.saidGoodbye = true
	for _, p := range b.paths {
		p.signal(goodbyeSignal, nil)
	}
}
