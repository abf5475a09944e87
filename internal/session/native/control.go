package native

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxControlSize    = 64 << 10
	maxControlBacklog = 1 << 16 // messages
)

// Control messages are never held back by a full queue of others, and are read as
// they arrive. Each side opens its channel for them when it first has one to send.
var controlTerms = session.Terms{Require: session.Default, Priority: 1}

// A control is either end of a control channel.
type control struct{ channel }

// sendControl ends the connection if it cannot send.
func (s *Session) sendControl(m *pb.Control) {
	if s.Err() != nil {
		return
	}
	if err := s.pushControl(m); err != nil {
		s.hop.Fail(err)
	}
}

func (s *Session) pushControl(m *pb.Control) error {
	if s.control == nil {
		c := new(control)
		if err := s.open(c, pb.StreamHeader_CONTROL, session.Offer{Protocol: protocolid.Control}, controlTerms); err != nil {
			return err
		}
		s.control = c
	}
	if s.controlBacklog() > maxControlBacklog {
		return fmt.Errorf("%w: the peer does not read its control messages", route.ErrLimit)
	}
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return s.control.push(record.OneWay, 0, data, session.PerMessage{})
}

func (s *Session) sendGoAway(done bool) {
	m := &pb.GoAway{Done: optional(done), Final: optional(s.sealed), Closing: optional(s.Env.Closing.Load() && s.has(featureServing))}
	s.sendControl(&pb.Control{Kind: &pb.Control_GoAway{GoAway: m}})
}

// controlBacklog returns how many control messages the peer has yet to acknowledge.
func (s *Session) controlBacklog() uint64 {
	if s.control == nil {
		return 0
	}
	return s.control.sent - s.control.acked
}

// controlHasRoom is for control messages that can wait. They leave most of the backlog to others.
func (s *Session) controlHasRoom() bool { return s.controlBacklog() < maxControlBacklog/4 }

// onAllAcked sends what was held back.
func (c *control) onAllAcked() {
	if s := c.s; c == s.control {
		s.sentTable.inFlight = false
		s.sendTable()
		s.sendCancels()
	}
}

func (c *control) Up(m *message.Message) error {
	kind, _, data, err := c.parse(m.Data())
	if err != nil || c.err != nil {
		return err
	}
	if kind != record.OneWay {
		return c.skipRecord()
	}
	var received pb.Control
	if len(data) > maxControlSize || proto.Unmarshal(data, &received) != nil {
		return fmt.Errorf("%w: a control message", route.ErrMalformed)
	}
	s := c.s
	switch kind := received.GetKind().(type) {
	case *pb.Control_ResetChannel:
		s.onReset(kind.ResetChannel)
	case *pb.Control_Cancel:
		if in, ok := s.channels[multiplex.ID(kind.Cancel.GetChannel())].(*inbox); ok {
			in.onCancel(kind.Cancel.GetRequest())
		}
	case *pb.Control_Blocked:
		if in, ok := s.channels[multiplex.ID(kind.Blocked.GetChannel())].(*inbox); ok {
			in.onBlocked()
		}
	case *pb.Control_GoAway:
		s.onGoAway(kind.GoAway)
	case *pb.Control_Kick:
		s.paths.Close(fault.Kick(kind.Kick.GetReason()))
	case *pb.Control_Close:
		s.paths.Close(fault.PeerClosed(uint64(kind.Close.GetCode())))
	case *pb.Control_Table:
		s.peerTableIsNew = true
		s.peerTable, err = protocolid.ParseTable(kind.Table)
	default:
		return c.skipRecord()
	}
	return err
}

func (c *control) onReset(r *pb.Reset) {
	c.hop.Fail(fmt.Errorf("control channel: %w", c.resetError(r)))
}

func (*control) start(*pb.StreamHeader, []byte) {}

func (*control) onEnded() {}

func (*control) busy() bool { return false }

// optional leaves a zero value off the wire.
func optional[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}
