// Package path is the engine of a datagram connection (RFC 9002). It gathers
// messages into numbered packets, acknowledges the peer's, measures the round trip,
// detects loss, and paces by a congestion controller. It resends nothing itself: it
// settles each message's receipt, and the layers above decide. It also keeps the
// path up: heartbeats, the MTU, and changes of address.
package path

// Down adds a frame to the open packet, and sends that when the next will not fit (send.go).
// Pull lets the layers above fill packets while Room says yes, then adds what is due: control
// messages, a ping, an acknowledgement. Up takes a packet apart (receive.go). Tick serves
// every timer.

import (
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A packet is the low 32 bits of its number, then frames: type, length, body.
const (
	numberSize  = 4
	frameHeader = 3
)

// Types of frame.
const (
	paddingFrame = iota // has no length: the rest of the packet is to be skipped
	dataFrame
	ackFrame
	controlFrame
	goodbyeFrame // closes the connection
	pingFrame    // asks for an acknowledgement at once
	lazyFrame    // data whose acknowledgement can wait; see lazy.go
	pieceFrame   // part of a data frame; see run.go
)

// overLimit, as a goodbye's first byte, says that the connection passed a limit of the sender's.
const overLimit = 1

// Urgent is asked of the path's Room, and never provided: the message may exceed the congestion
// window a little.
var Urgent = message.NewProperty("urgent")

// Extensions are what the first release's path lacks, and both ends of this one have.
type Extensions struct {
	// Frames allows runs and lazy frames.
	Frames bool
	// Jumbo allows probing beyond the transport's MTU.
	Jumbo bool
}

// Extensible is the layer's stage. Its methods need the connection's lock.
type Extensible interface {
	Extend(Extensions)
	// RunGain returns by how much a frame that will be resent if it is lost had best exceed the MTU.
	// Any that does so is sent as a run, and lost if one of its packets is.
	RunGain() int
}

// Layer adds acknowledgements and congestion control to a connection of datagrams.
type Layer struct {
	// Congestion makes a controller for each path.
	Congestion func() congestion.Controller
	// Timeout is how long the peer may stay silent. A quiet one gets a heartbeat every quarter
	// of it, and more towards the end.
	Timeout time.Duration
	// TestFragmentation has each path find out whether IP fragments get through.
	TestFragmentation bool
	// Tracer, if not nil, writes a qlog for each path.
	Tracer *Tracer
}

// Spec implements route.Layer.
func (*Layer) Spec() route.Spec {
	return route.Spec{
		Name:     "path",
		Provides: message.Acknowledged | message.CongestionControl,
		Removes:  message.Reliable | message.Ordered,
		Cost:     5,
		Depth:    route.DepthPath,
		Overhead: numberSize + frameHeader,
	}
}

// Open implements route.Layer.
func (l *Layer) Open(h *route.Hop) (route.Stage, error) {
	s := &stage{layer: l, hop: h}
	conn := h.Conn().Context()
	security, _ := route.SecurityKey.Get(h.Context())
	s.recovery.reset(h.Now(), l.Congestion(), security.RTT)
	s.account, _ = budget.Key.Get(h.Context())
	s.recovery.buffer = s.account.Largest()
	s.recovery.trace = l.Tracer.open(security.Binding, h.Conn().Outbound())
	s.sealer, _ = noise.SealerKey.Get(h.Context())
	s.lastReceived = h.Now()
	s.canMigrate = conn.Parent().Conn() == nil
	s.mtu.start(conn, conn.MTU()-h.MTU())
	route.PathKey.Set(conn, s)
	s.setTimer()
	return s, nil
}

type stage struct {
	layer    *Layer
	hop      *route.Hop
	recovery recovery
	acks     ackTracker
	mtu      mtuSearch
	packer
	controls
	liveness
	validation
	sealer   noise.Sealer // nil under another security layer
	account  *budget.Account
	runs     *runSender
	arriving *runReceiver

	extensions  Extensions
	invitesRuns bool
	pulling     bool
	pingDue     bool
	blocked     bool      // the window or the pacer has refused a message since the last pull began
	resumeAt    time.Time // when the pacer lets more out
}

// Extend implements [Extensible].
func (s *stage) Extend(e Extensions) { s.extensions = e }

func (s *stage) Room(need message.Props) bool {
	if !s.hop.Room(need) {
		return false
	}
	ok, resumeAt := s.recovery.canSend(s.hop.Now(), len(s.packet), need)
	if !ok {
		s.blocked = true
		s.resumeAt = wait.Earliest(s.resumeAt, resumeAt)
	}
	return ok
}

func (s *stage) Pull() {
	s.pulling = true
	s.blocked = false
	s.resumeAt = time.Time{}
	s.hop.Pull()
	s.addControls()
	if s.pingDue {
		s.pingDue = false
		s.addFrame(pingFrame, nil)
	}
	// An acknowledgement that is not yet due still goes with a packet that has room for it.
	if s.acks.due || s.acks.unacked+s.acks.lazyPackets > 0 && s.packet != nil && s.capacity-len(s.packet) > padWithin {
		s.addAck()
	}
	s.flush()
	s.pulling = false
	s.setTimer()
}

func (s *stage) Tick() {
	now := s.hop.Now()
	passed := func(t time.Time) bool { return !t.IsZero() && !now.Before(t) }
	if passed(s.idleDeadline()) {
		s.hop.Fail(fmt.Errorf("%w: silent for %v", route.ErrTimeout, now.Sub(s.lastReceived).Round(time.Millisecond)))
		return
	}
	// A heartbeat would put off a probe that has backed off further, so it counts as one.
	if passed(s.recovery.lossDetectionTimer()) || s.recovery.ptoCount > 0 && passed(s.heartbeatAt()) {
		sizes, isPTO := s.recovery.onLossDetectionTimeout(now)
		s.onAckedOrLost(sizes)
		if isPTO { // the probe is a packet of its own, so small that it passes an MTU black hole
			s.flush()
			s.addFrame(pingFrame, nil)
			s.flush()
		}
	}
	if passed(s.acks.dueAt) {
		s.acks.due = true
		s.acks.dueAt = time.Time{}
	}
	if passed(s.resumeAt) {
		s.resumeAt = time.Time{}
	}
	if passed(s.heartbeatAt()) {
		s.addHeartbeat(now)
	}
	if passed(s.stalledAt()) {
		s.fullPackets = 0
		s.pingDue = true
	}
	if passed(s.mtu.dueAt) {
		s.probeMTU(now)
	}
	s.hop.Wake()
	s.setTimer()
}

func (s *stage) setTimer() {
	s.hop.SetDeadline(wait.Earliest(
		s.recovery.lossDetectionTimer(), s.acks.dueAt, s.resumeAt, s.mtu.dueAt, s.stalledAt(), s.heartbeatAt(), s.idleDeadline()))
}

// onAckedOrLost follows anything that may have taken packets out of flight.
func (s *stage) onAckedOrLost(sizes packetSizes) {
	s.mtu.detectBlackHole(s.hop.Now(), sizes)
	s.chooseRuns()
	if s.blocked {
		s.hop.Wake()
	}
}

// Close sends its goodbye twice, because nothing will be left to resend it.
func (s *stage) Close(cause error) {
	defer s.closeTrace()
	s.giveUpRuns()
	if errors.Is(cause, route.ErrPeerClosed) {
		s.closePacket()
		return
	}
	var reason []byte
	if errors.Is(cause, route.ErrLimit) {
		reason = []byte{overLimit}
	}
	for range 2 {
		s.addAck()
		s.addFrame(goodbyeFrame, reason)
		s.flush()
	}
}

func (s *stage) closeTrace() {
	if s.recovery.trace != nil {
		s.recovery.trace.close()
		s.recovery.trace = nil
	}
}

// Stats implements route.Path.
func (s *stage) Stats() route.PathStats {
	r := &s.recovery
	return route.PathStats{
		RTT: r.rtt.smoothed, MinRTT: r.rtt.min, Window: r.controller.Window(), Sent: r.packetsSent, Lost: r.packetsLost,
		Established: s.established, Fragments: s.fragmentsArrive,
	}
}
