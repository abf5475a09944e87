package native

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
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

func (s *Session) tell(what *pb.Control) {
	if s.err != nil {
		return
	}
	if err := s.sendControl(what); err != nil {
		s.hop.Fail(err)
	}
}

func (s *Session) sendControl(what *pb.Control) error {
	if s.control == nil {
		c := new(control)
		if err := s.open(c, pb.StreamHeader_CONTROL, session.Offer{Protocol: controlProtocol}, controlTerms, false); err != nil {
			return err
		}
		s.control = c
	}
	if s.controlBacklog() > maxControlBacklog {
		return fmt.Errorf("%w: the peer does not read its control messages", route.ErrLimit)
	}
	data, err := proto.Marshal(what)
	if err != nil {
		return err
	}
	return s.control.push(oneWay, 0, data, 0)
}

// controlBacklog returns how many control messages the peer has yet to acknowledge.
func (s *Session) controlBacklog() uint64 {
	if s.control == nil {
		return 0
	}
	return s.control.sent - s.control.settled
}

// caughtUp sends what was held back.
func (c *control) caughtUp() {
	if s := c.s; c == s.control {
		s.told.underWay = false
		s.pushTable()
		s.sendCancels()
	}
}

func (s *Session) sendReset(id multiplex.ID, reason pb.Reset_Reason, detail string) {
	s.tell(&pb.Control{Kind: &pb.Control_ResetChannel{ResetChannel: &pb.Reset{Channel: new(uint64(id)), Reason: &reason, Detail: optional(detail)}}})
}

func (c *control) Up(m *message.Message) error {
	kind, _, data, err := c.readRecord(m.Data())
	if err != nil || c.err != nil {
		return err
	}
	if kind != oneWay {
		return c.skip()
	}
	var what pb.Control
	if len(data) > maxControlSize || proto.Unmarshal(data, &what) != nil {
		return fmt.Errorf("%w: a control message", route.ErrMalformed)
	}
	s := c.s
	switch kind := what.GetKind().(type) {
	case *pb.Control_ResetChannel:
		s.takeReset(kind.ResetChannel)
	case *pb.Control_Cancel:
		if in, ok := s.ends[multiplex.ID(kind.Cancel.GetChannel())].(*inbox); ok {
			in.cancel(kind.Cancel.GetRequest())
		}
	case *pb.Control_Blocked:
		if in, ok := s.ends[multiplex.ID(kind.Blocked.GetChannel())].(*inbox); ok {
			in.hearBlocked()
		}
	case *pb.Control_GoAway:
		s.heardDone = s.heardDone || kind.GoAway.GetDone()
		s.retire()
		s.stir()
	case *pb.Control_Table:
		s.table.pushed = true
		return s.table.take(kind.Table)
	default:
		return c.skip()
	}
	return nil
}

func (s *Session) takeReset(r *pb.Reset) {
	id := multiplex.ID(r.GetChannel())
	if e := s.ends[id]; e != nil {
		e.reset(r)
	} else if id&multiplex.ByResponder != s.side && r.GetReason() != pb.Reset_DONE {
		// It may have overtaken the channel's header, and its sender waits for our word.
		s.muxer.Refuse(id)
		s.sendReset(id, pb.Reset_ABORTED, "")
	}
}

func (c *control) reset(r *pb.Reset) { c.hop.Fail(fmt.Errorf("control channel: %w", c.refusal(r))) }

func (*control) begin(*pb.StreamHeader, []byte) {}

func (*control) ended() {}

func (*control) busy() bool { return false }
