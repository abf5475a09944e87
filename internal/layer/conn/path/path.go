// Package path is the engine of a datagram connection (RFC 9002). It gathers
// messages into numbered packets, acknowledges the peer's, measures the round trip,
// detects loss, and paces by a congestion controller. It resends nothing itself: it
// settles each message's receipt, and the layers above decide. It also keeps the
// path up: heartbeats, the MTU, and changes of address.
package path

// Down adds a frame to the open packet, and seals that when the next will not fit.
// Pull lets the layers above fill packets while Room says yes, then adds what is
// due: an acknowledgement, control messages, a ping.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/wire/fault"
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
	padding = iota // has no length: the rest of the packet is to be skipped
	data
	ack
	control
	goodbye
	ping // asks for an acknowledgement at once
)

// padWithin is how near to full a packet must be to be padded. Packets of one size
// can be sent in one call.
const padWithin = 128

// Layer is the layer.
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
	security, _ := route.SecurityKey.Get(h.Context())
	s.sent.reset(h.Now(), l.Congestion(), security.RTT)
	s.sent.trace = l.Tracer.open(security.Binding, h.Conn().Outbound())
	s.startUpkeep()
	route.PathKey.Set(h.Conn().Context(), s)
	s.schedule()
	return s, nil
}

type stage struct {
	layer    *Layer
	hop      *route.Hop
	sent     recovery
	received acks
	upkeep
	validation
	mtu mtuSearch

	packet    []byte // open; nil if there is none
	spare     []byte // the last packet's buffer, for the next of the same pull
	out       message.Message
	capacity  int            // of the open packet
	values    message.Values // of its messages
	eliciting bool           // it must be acknowledged
	pulling   bool
	pingDue   bool
	resumeAt  time.Time // when pacing lets more out
	blocked   bool      // Room has said no for want of window
}

func (s *stage) Down(m *message.Message) error {
	if !s.pulling {
		s.hop.Wake()
	}
	values := m.Context().Values()
	if values != s.values { // a packet has one set of typed keys
		s.seal()
	}
	if err := s.beginFrame(data, m.Len()); err != nil {
		return err
	}
	s.values = values
	s.packet = m.AppendTo(s.packet)
	s.sent.track(m.Receipt)
	return nil
}

// beginFrame writes a frame's header into a packet that has room for its body.
func (s *stage) beginFrame(kind byte, size int) error {
	if s.packet != nil && len(s.packet)+frameHeader+size > s.capacity {
		s.mtu.wanted(s.hop.Now())
		s.seal()
	}
	if s.packet == nil {
		capacity := s.hop.MTU()
		if limit := capacity - numberSize - frameHeader; size > limit {
			return &message.TooLargeError{Size: size, Limit: limit}
		}
		s.open(capacity)
	}
	s.packet = binary.BigEndian.AppendUint16(append(s.packet, kind), uint16(size))
	s.eliciting = s.eliciting || kind != ack && kind != goodbye
	return nil
}

func (s *stage) open(capacity int) {
	if cap(s.spare) < capacity {
		s.spare = pool.Get(capacity)
	}
	if s.sent.skip() {
		s.skipNonce()
	}
	s.packet = binary.BigEndian.AppendUint32(s.spare[:0], uint32(s.sent.next()))
	s.capacity, s.spare = capacity, nil
}

// skipNonce leaves the same gap in the layer below, or the peer could tell a skip from a loss.
func (s *stage) skipNonce() {
	if nonces, ok := noise.NoncesKey.Get(s.hop.Context()); ok {
		nonces.Skip()
	}
}

// frame adds one of the path's own frames, all of which fit a packet.
func (s *stage) frame(kind byte, body []byte) {
	if err := s.beginFrame(kind, len(body)); err != nil {
		s.hop.Fail(err)
		return
	}
	s.packet = append(s.packet, body...)
}

func (s *stage) seal() {
	if s.packet == nil {
		return
	}
	if s.capacity-len(s.packet) <= padWithin {
		s.pad()
	}
	s.out.Context().SetValues(s.values)
	s.values = message.Values{}
	s.emit(&s.out, s.eliciting)
}

func (s *stage) pad() {
	used := len(s.packet)
	s.packet = s.packet[:s.capacity]
	clear(s.packet[used:])
}

// emit sends the open packet as m. Only a tracked packet is in flight, and can be lost.
func (s *stage) emit(m *message.Message, tracked bool) {
	if s.sent.trace != nil {
		s.sent.trace.sent(s.sent.next(), len(s.packet))
	}
	s.sent.add(s.hop.Now(), len(s.packet), tracked)
	m.SetData(s.packet)
	if err := s.hop.Down(m); err != nil {
		s.hop.Fail(err)
	}
	m.SetData(nil)
	s.spare, s.packet, s.eliciting = s.packet, nil, false
	if !s.pulling {
		s.releaseSpare()
	}
}

func (s *stage) releaseSpare() {
	pool.Put(s.spare)
	s.spare = nil
}

func (s *stage) Room(need message.Props) bool {
	if !s.hop.Room(need) {
		return false
	}
	ok, resumeAt := s.sent.room(s.hop.Now(), len(s.packet), need)
	s.blocked = s.blocked || !ok
	if !ok {
		s.resumeAt = wait.Earliest(s.resumeAt, resumeAt)
	}
	return ok
}

func (s *stage) Pull() {
	s.pulling, s.blocked, s.resumeAt = true, false, time.Time{}
	s.hop.Pull()
	s.sendControls()
	if s.pingDue {
		s.pingDue = false
		s.frame(ping, nil)
	}
	if s.received.due || s.received.unacked > 0 && s.packet != nil && s.capacity-len(s.packet) > padWithin {
		s.sendAck()
	}
	s.seal()
	s.pulling = false
	s.releaseSpare()
	s.schedule()
}

func (s *stage) sendAck() {
	if len(s.received.set) == 0 { // all that came was refused
		s.received.due = false
		return
	}
	var room [maxAckSize]byte
	s.frame(ack, s.received.report(room[:0], s.hop.Now()))
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(numberSize)
	if !ok {
		s.hop.Drop(drop.Malformed)
		return nil
	}
	number := ranges.Expand(binary.BigEndian.Uint32(header), s.received.end)
	if s.sent.packets.Len() > maxRecorded {
		return fmt.Errorf("%w: the peer acknowledges nothing", route.ErrLimit)
	}
	if s.sent.trace != nil {
		s.sent.trace.received(number, numberSize+m.Len())
	}
	s.hear(m, number >= s.received.end)
	eliciting, err := s.readFrames(m)
	if err != nil {
		return err
	}
	if s.received.add(number, eliciting, s.hop.Now()) {
		s.schedule()
	}
	if s.received.due {
		s.hop.Wake()
	}
	return nil
}

// readFrames returns ErrBusy, after reading them all, if any was refused.
func (s *stage) readFrames(m *message.Message) (eliciting bool, busy error) {
	values := m.Context().Values()
	for rest := m.Data(); len(rest) > 0 && rest[0] != padding; {
		if len(rest) < frameHeader || len(rest)-frameHeader < int(binary.BigEndian.Uint16(rest[1:])) {
			return false, fmt.Errorf("%w: a frame runs past its packet", route.ErrMalformed)
		}
		kind, end := rest[0], frameHeader+int(binary.BigEndian.Uint16(rest[1:]))
		body := rest[frameHeader:end:end]
		rest, eliciting = rest[end:], eliciting || kind != ack
		var err error
		switch kind {
		case data:
			m.SetData(body)
			err = s.hop.Up(m)
			m.Context().SetValues(values) // what a stage above set was for that message alone
		case ack:
			err = s.takeAck(body)
		case control:
			err = s.takeControl(body)
		case goodbye:
			err = goodbyeCause(body)
		case ping:
			s.received.due = true
		default:
			s.hop.Drop(drop.UnknownFrame)
		}
		if err != nil {
			if !errors.Is(err, route.ErrBusy) {
				return false, err
			}
			busy = err
		}
	}
	return eliciting, busy
}

func (s *stage) takeAck(body []byte) error {
	var room [maxRanges]ranges.Range
	set, delay, ok := parseAck(body, room[:0])
	if !ok || set.End() > s.sent.next() || s.sent.skips.claimedBy(set) {
		return fmt.Errorf("%w: an acknowledgement of what was not sent", route.ErrMalformed)
	}
	s.review(s.sent.acknowledge(s.hop.Now(), set, delay))
	s.schedule()
	return nil
}

// review acts on what was acknowledged and lost.
func (s *stage) review(o outcome) {
	s.mtu.observe(s.hop.Now(), o)
	if s.blocked {
		s.hop.Wake()
	}
}

func (s *stage) Tick() {
	now := s.hop.Now()
	passed := func(t time.Time) bool { return !t.IsZero() && !now.Before(t) }
	if passed(s.deadAt()) {
		s.hop.Fail(fmt.Errorf("%w: silent for %v", route.ErrTimeout, now.Sub(s.heard).Round(time.Millisecond)))
		return
	}
	// A heartbeat would put off a probe that has backed off further, so it counts as one.
	if passed(s.sent.deadline()) || s.sent.timeouts > 0 && passed(s.heartbeatAt()) {
		o, timedOut := s.sent.expire(now)
		s.review(o)
		if timedOut { // a packet of its own, so small that it passes a black hole
			s.seal()
			s.frame(ping, nil)
			s.seal()
		}
	}
	if passed(s.received.dueAt) {
		s.received.due, s.received.dueAt = true, time.Time{}
	}
	if passed(s.resumeAt) {
		s.resumeAt = time.Time{}
	}
	if passed(s.heartbeatAt()) {
		s.beat(now)
	}
	if passed(s.mtu.dueAt) {
		s.probeMTU(now)
	}
	s.hop.Wake()
	s.schedule()
}

func (s *stage) schedule() {
	s.hop.SetDeadline(wait.Earliest(s.sent.deadline(), s.received.dueAt, s.resumeAt, s.mtu.dueAt, s.heartbeatAt(), s.deadAt()))
}

// Close says goodbye twice, for there will be no second try.
func (s *stage) Close(cause error) {
	defer s.closeTrace()
	if errors.Is(cause, route.ErrPeerClosed) {
		pool.Put(s.packet)
		s.packet = nil
		return
	}
	var reason []byte
	if errors.Is(cause, route.ErrLimit) {
		reason = []byte{overLimit}
	}
	for range 2 {
		s.sendAck()
		s.frame(goodbye, reason)
		s.seal()
	}
}

// overLimit, as a goodbye's first byte, says that the connection passed a limit of the sender's.
const overLimit = 1

func goodbyeCause(body []byte) error {
	if len(body) > 0 && body[0] == overLimit {
		return fault.ErrOverLimit
	}
	return route.ErrPeerClosed
}

func (s *stage) closeTrace() {
	if s.sent.trace != nil {
		s.sent.trace.close()
		s.sent.trace = nil
	}
}

func (s *stage) Stats() route.PathStats {
	r := &s.sent
	return route.PathStats{
		RTT: r.rtt.smoothed, MinRTT: r.rtt.least, Window: r.controller.Window(), Sent: r.sent, Lost: r.lost,
		Established: s.established, Fragments: s.fragments,
	}
}
