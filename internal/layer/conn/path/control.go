package path

// Control messages, which establish a path, test fragmentation, verify the MTU and
// validate a new address.

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxControls = 16 // that wait to be sent
	// The fragmentation test is a datagram larger than any link's, sent this often.
	fragmentationSize  = 60000
	fragmentationEvery = 5 * time.Minute
)

type controls struct {
	pending []*pendingControl

	confirmed   bool // we have told the peer that its packets arrive
	established bool // it has told us the same

	fragmentsArrive       bool
	lastFragmentationTest time.Time
}

// A pendingControl is sent until it is acknowledged.
type pendingControl struct {
	stage *stage
	body  []byte
}

func (c *pendingControl) Settle(_ uint64, arrived bool) {
	if !arrived {
		c.stage.queueControl(c)
	}
}

func encode(c *pb.TransportControl) []byte {
	opaque, _ := proto.Marshal(c) // neither has a required field
	body, _ := proto.Marshal(&pb.PathControl{Kind: &pb.PathControl_TransportControl{TransportControl: opaque}})
	return body
}

// sendControl sends c reliably.
func (s *stage) sendControl(c *pb.TransportControl) { s.queueControl(&pendingControl{s, encode(c)}) }

func (s *stage) queueControl(c *pendingControl) {
	if len(s.pending) == maxControls {
		s.hop.Drop(drop.QueueFull)
		return
	}
	s.pending = append(s.pending, c)
	s.hop.Wake()
}

func (s *stage) addControls() {
	if len(s.pending) == 0 || !s.Room(0) {
		return
	}
	for _, c := range s.pending {
		s.addFrame(controlFrame, c.body)
		s.recovery.addReceipt(message.Receipt{To: c})
	}
	s.pending = nil
}

// confirmEstablished answers the peer's first packet.
func (s *stage) confirmEstablished() {
	if !s.confirmed {
		s.confirmed = true
		s.sendControl(&pb.TransportControl{ConnectionEstablished: new(true)})
	}
}

func (s *stage) onControl(body []byte) error {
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
		s.sendControl(&pb.TransportControl{FragmentationReceived: new(true)})
	}
	if c.GetFragmentationReceived() {
		s.fragmentsArrive = true
	}
	if c.PmtuProbe != nil {
		s.sendControl(&pb.TransportControl{PmtuVerified: c.PmtuProbe})
	}
	if c.PmtuVerified != nil {
		s.flush()
		s.mtu.onVerified(now, int(c.GetPmtuVerified()))
	}
	if c.PathChallenge != nil {
		s.onChallenge(c.GetPathChallenge())
	}
	if c.PathResponse != nil {
		s.onResponse(c.GetPathResponse())
	}
	s.setTimer()
	return nil
}

func (s *stage) testFragmentation(now time.Time) {
	if !s.layer.TestFragmentation || !s.established {
		return
	}
	if last := s.lastFragmentationTest; !last.IsZero() && now.Sub(last) < fragmentationEvery {
		return
	}
	s.fragmentsArrive = false
	s.lastFragmentationTest = now
	m := message.New(nil)
	route.OversizeKey.Set(m.Context(), true)
	s.sendAlone(m, encode(&pb.TransportControl{FragmentationTest: new(true)}), fragmentationSize)
}

func (s *stage) probeMTU(now time.Time) {
	s.flush()
	s.testFragmentation(now)
	size := s.mtu.nextProbe(now, s.lastReceived, s.recovery.rtt.pto())
	if size > 0 {
		s.sendAlone(message.New(nil), encode(&pb.TransportControl{PmtuProbe: new(uint32(size))}), size-s.mtu.overhead)
		s.addFrame(pingFrame, nil) // its answer tells a lost probe from an outage
		s.flush()
	}
}
