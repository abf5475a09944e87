package path

// Control messages: heartbeats, and the transport control that establishes a path,
// tests fragmentation and verifies the MTU.

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxControls = 16
	// maxCallGap is the longest between heartbeats while packets await an answer, so that a
	// long timeout does not make recovery slow. RFC 8085, 3.5, allows keep-alives this often.
	maxCallGap = 15 * time.Second
	// The fragmentation test is a datagram larger than any link's, sent this often.
	fragmentationSize  = 60000
	fragmentationEvery = 5 * time.Minute
)

type upkeep struct {
	heard, beaten, giveUp time.Time
	greeted               bool // we have told the peer that we hear it
	established           bool // it has told us
	controls              []*pendingControl

	fragments bool
	testedAt  time.Time
}

// A pendingControl is sent until it is acknowledged.
type pendingControl struct {
	stage *stage
	body  []byte
}

func (c *pendingControl) Settle(_ uint64, arrived bool) {
	if !arrived {
		c.stage.queue(c)
	}
}

func (s *stage) startUpkeep() {
	conn := s.hop.Conn().Context()
	s.heard, s.roams = s.hop.Now(), conn.Parent().Conn() == nil
	s.mtu.start(conn, conn.MTU()-s.hop.MTU())
}

func encode(message *pb.TransportControl) []byte {
	opaque, _ := proto.Marshal(message) // neither has a required field
	body, _ := proto.Marshal(&pb.PathControl{Kind: &pb.PathControl_TransportControl{TransportControl: opaque}})
	return body
}

var heartbeat, _ = proto.Marshal(&pb.PathControl{Kind: &pb.PathControl_Heartbeat{Heartbeat: &pb.Heartbeat{}}})

func (s *stage) tell(message *pb.TransportControl) { s.queue(&pendingControl{s, encode(message)}) }

func (s *stage) queue(c *pendingControl) {
	if len(s.controls) == maxControls {
		s.hop.Drop(drop.QueueFull)
		return
	}
	s.controls = append(s.controls, c)
	s.hop.Wake()
}

func (s *stage) sendControls() {
	if len(s.controls) == 0 || !s.Room(0) {
		return
	}
	for _, c := range s.controls {
		s.frame(control, c.body)
		s.sent.track(message.Receipt{To: c})
	}
	s.controls = nil
}

// sendAlone sends a control message as m, in a packet of its own that is padded to
// size if that is not zero. Its loss says nothing about congestion.
func (s *stage) sendAlone(m *message.Message, body []byte, size int) {
	s.seal()
	s.open(max(size, numberSize+frameHeader+len(body)))
	s.frame(control, body)
	s.pad()
	s.emit(m, false)
}

// hear notes a packet from the peer; newest says that none has overtaken it.
func (s *stage) hear(m *message.Message, newest bool) {
	if s.sent.timeouts > 1 && s.hop.Now().Sub(s.heard) > s.sent.rtt.timeout() {
		s.Probe(0) // the path is back, and the next probe may be long in coming
	}
	s.heard, s.giveUp = s.hop.Now(), time.Time{}
	if !s.greeted {
		s.greeted = true
		s.tell(&pb.TransportControl{ConnectionEstablished: new(true)})
	}
	s.checkSource(m, newest)
}

func (s *stage) takeControl(body []byte) error {
	var outer pb.PathControl
	var c pb.TransportControl
	if proto.Unmarshal(body, &outer) != nil || proto.Unmarshal(outer.GetTransportControl(), &c) != nil {
		return fmt.Errorf("%w: a path control message", route.ErrMalformed)
	}
	if outer.Kind == nil {
		s.hop.Drop(drop.UnknownFrame)
	}
	now := s.hop.Now()
	if c.GetConnectionEstablished() && !s.established {
		s.established = true
		s.mtu.restart(now)
		s.testFragmentation(now)
	}
	if c.GetFragmentationTest() {
		s.tell(&pb.TransportControl{FragmentationReceived: new(true)})
	}
	s.fragments = s.fragments || c.GetFragmentationReceived()
	if c.PmtuProbe != nil {
		s.tell(&pb.TransportControl{PmtuVerified: c.PmtuProbe})
	}
	if c.PmtuVerified != nil {
		s.seal()
		s.mtu.verified(now, int(c.GetPmtuVerified()))
	}
	if c.PathChallenge != nil {
		s.takeChallenge(c.GetPathChallenge())
	}
	if c.PathResponse != nil {
		s.takeResponse(c.GetPathResponse())
	}
	s.schedule()
	return nil
}

func (s *stage) testFragmentation(now time.Time) {
	if !s.layer.TestFragmentation || !s.established || !s.testedAt.IsZero() && now.Sub(s.testedAt) < fragmentationEvery {
		return
	}
	s.fragments, s.testedAt = false, now
	m := message.New(nil)
	route.OversizeKey.Set(m.Context(), true)
	s.sendAlone(m, encode(&pb.TransportControl{FragmentationTest: new(true)}), fragmentationSize)
}

func (s *stage) probeMTU(now time.Time) {
	s.seal()
	s.testFragmentation(now)
	if size := s.mtu.next(now, s.heard, s.sent.rtt.timeout()); size > 0 {
		s.sendAlone(message.New(nil), encode(&pb.TransportControl{PmtuProbe: new(uint32(size))}), size-s.mtu.overhead)
		s.frame(ping, nil) // its answer tells a lost probe from an outage
		s.seal()
	}
}

// heartbeatAt returns when a silent peer is next called. The last calls come closer
// together, so that an outage which ends shortly before the timeout is survived
// however far the probe timeout has backed off.
func (s *stage) heartbeatAt() time.Time {
	timeout := s.layer.Timeout
	every := timeout / 4
	if s.sent.timeouts > 0 {
		every = min(every, maxCallGap)
	}
	if !s.beaten.After(s.heard) {
		return s.heard.Add(every)
	}
	left := timeout - s.beaten.Sub(s.heard)
	return s.beaten.Add(min(max(left/2, timeout/32), every))
}

func (s *stage) beat(now time.Time) {
	s.beaten = now
	s.sent.shrink()
	s.frame(control, heartbeat)
}

func (s *stage) deadAt() time.Time { return wait.Earliest(s.heard.Add(s.layer.Timeout), s.giveUp) }

func (s *stage) Probe(patience time.Duration) {
	s.pingDue = true
	s.hop.Wake()
	if patience > 0 && s.giveUp.IsZero() {
		s.giveUp = s.hop.Now().Add(max(patience, 3*s.sent.rtt.timeout()))
	}
}
