// Package receipt tells a sender what has reached the peer's node, over a carrier
// that loses nothing but does not report delivery. It also notices a peer
// that has gone silent: one from which no byte at all has reached the connection.
package receipt

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/socket/keepalive"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A message's first byte.
const (
	plain   = iota + 1 // data
	counted            // data that wants a receipt
	receipt            // how many counted messages have arrived
	ping               // asks for a receipt at once
)

const (
	// A receipt waits this long for something to travel with, or until this much has arrived.
	delay      = 5 * time.Millisecond
	delayBytes = 128 << 10
	// maxOutstanding bounds the messages that wait for a receipt.
	maxOutstanding = 1 << 16
	// slowBacklog is how many bytes may hold up a ping for a second, on a slow link.
	slowBacklog = 2 << 10
)

// Layer gives message.Acknowledged to a reliable, ordered carrier.
type Layer struct {
	// Timeout is how long the peer may stay silent. A quiet one is pinged four times in it.
	Timeout time.Duration
}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{Name: "receipt", Needs: message.Reliable | message.Ordered, Provides: message.Acknowledged, Depth: route.DepthReceipt, Overhead: 1}
}

// Open implements route.Layer.
func (l Layer) Open(h *route.Hop) (route.Stage, error) {
	s := &stage{hop: h, lastReceipt: h.Now(), onStream: h.Context().Provided().Has(multiplex.Multiplexed)}
	liveness, ok := route.LivenessKey.Get(h.Context())
	if !ok {
		liveness = route.NewLiveness()
	}
	s.keepAlive = keepalive.Schedule{Liveness: liveness, Interval: l.Timeout / 4, Timeout: l.Timeout}
	if !s.onStream { // otherwise the muxer is the connection's path, and outlives this channel
		route.PathKey.Set(h.Conn().Context(), s)
	}
	s.nextKeepAlive = h.Now().Add(s.keepAlive.Interval)
	s.schedule()
	return s, nil
}

// A receiptState says whether the peer is to get a receipt:
//
//	upToDate ──counted message──▶ delayed ──delay, delayBytes or a ping──▶ due
//
// Sending one returns to upToDate. A delayed one is sent early, with any other data.
type receiptState uint8

const (
	upToDate receiptState = iota
	delayed
	due
)

type stage struct {
	hop *route.Hop
	// onStream is set on a muxer's stream. Receipts are not delayed there, because a late one
	// could not be sent with the connection's end.
	onStream bool

	outstanding queue.Ring[message.Receipt]
	acked       uint64
	backlog     int  // bytes sent since a receipt last left nothing outstanding
	sent        bool // something went down in this pull

	received     uint64
	unackedBytes int
	receipt      receiptState
	lastReceipt  time.Time // when one last came or went

	keepAlive     keepalive.Schedule
	nextKeepAlive time.Time
	pingDue       bool
	meter         rttMeter
	probed        time.Time
	probeTimeout  time.Duration // from probed; zero once the peer has answered
}

func (s *stage) Down(m *message.Message) error {
	kind := byte(plain)
	if m.Receipt.To != nil {
		if s.outstanding.Len() >= 2*maxOutstanding {
			return fmt.Errorf("%w: the peer sends no receipts", route.ErrLimit)
		}
		kind = counted
		s.outstanding.Push(m.Receipt)
		if s.meter.idle() {
			s.meter.start(s.hop.Now(), s.acked+uint64(s.outstanding.Len()), delay)
		}
	}
	s.backlog += m.Len()
	s.sent = true
	m.Receipt = message.Receipt{}
	m.Push(1)[0] = kind
	return s.hop.Down(m)
}

func (s *stage) Room(need message.Props) bool {
	return s.outstanding.Len() < maxOutstanding && s.hop.Room(need)
}

func (s *stage) Up(m *message.Message) error {
	kind, ok := m.Pop(1)
	if !ok {
		return fmt.Errorf("%w: an empty frame", route.ErrMalformed)
	}
	s.keepAlive.Liveness.Received(s.hop.Now(), 0) // whoever is at the wire counts the bytes
	s.probeTimeout = 0
	switch kind[0] {
	case counted:
		s.onCounted(m.Len())
		return s.hop.Up(m)
	case plain:
		return s.hop.Up(m)
	case receipt:
		return s.onReceipt(m.Data())
	case ping:
		s.ackNow()
	default:
		s.hop.Drop(drop.UnknownFrame)
	}
	return nil
}

func (s *stage) onCounted(size int) {
	s.received++
	s.unackedBytes += size
	switch {
	case s.onStream || s.unackedBytes >= delayBytes:
		s.ackNow()
	case s.receipt == upToDate:
		s.receipt = delayed
		s.hop.SetDeadline(s.hop.Now().Add(delay))
	}
}

func (s *stage) ackNow() {
	s.receipt = due
	s.hop.Wake()
}

func (s *stage) onReceipt(data []byte) error {
	count, ok := prefix.Uvarint(&data)
	if !ok || count < s.acked || count-s.acked > uint64(s.outstanding.Len()) {
		return fmt.Errorf("%w: a receipt for what was not sent", route.ErrMalformed)
	}
	s.meter.onReceipt(s.hop.Now(), count)
	if s.outstanding.Len() >= maxOutstanding {
		s.hop.Wake()
	}
	for s.acked < count {
		s.outstanding.Pop().Settle(true)
		s.acked++
	}
	if s.outstanding.Len() == 0 {
		s.backlog = 0
	}
	s.lastReceipt = s.hop.Now()
	return nil
}

func (s *stage) Pull() {
	s.sent = false
	s.hop.Pull()
	if !s.hop.Room(0) && !s.sent {
		return
	}
	if s.receipt == due || s.receipt == delayed && s.sent {
		s.sendReceipt()
	}
	if s.pingDue {
		s.pingDue = false
		if s.outstanding.Len() == 0 && s.meter.idle() { // otherwise its answer looks like any other receipt
			s.meter.start(s.hop.Now(), s.acked, 0)
		}
		s.send(ping)
	}
}

func (s *stage) sendReceipt() {
	s.receipt = upToDate
	s.unackedBytes = 0
	s.lastReceipt = s.hop.Now()
	s.send(receipt)
}

// send sends a ping or a receipt.
func (s *stage) send(kind byte) {
	m := message.New(nil)
	defer m.Release()
	if kind == receipt {
		prefix.PushUvarint(m, s.received)
	}
	m.Push(1)[0] = kind
	if err := s.hop.Down(m); err != nil {
		s.hop.Fail(err)
	}
}

func (s *stage) Tick() {
	now, lastReceived := s.hop.Now(), s.keepAlive.Liveness.LastReceived()
	if lastReceived.After(s.probed) {
		s.probeTimeout = 0
	}
	ping, next, err := s.keepAlive.Tick(now)
	if s.probeTimeout > 0 && !now.Before(s.probeDeadline()) {
		err = fmt.Errorf("%w: silent for %v", route.ErrTimeout, now.Sub(lastReceived).Round(time.Millisecond))
	}
	if err != nil {
		s.hop.Fail(err)
		return
	}
	// While a peer's bytes keep coming its pings wait behind them, so it is answered unasked.
	if s.receipt != upToDate || lastReceived.After(s.lastReceipt) {
		s.ackNow()
	} else {
		s.outstanding.Shrink()
	}
	if ping {
		s.Probe(0)
	}
	s.nextKeepAlive = next
	s.schedule()
}

func (s *stage) schedule() { s.hop.SetDeadline(wait.Earliest(s.nextKeepAlive, s.probeDeadline())) }

// probeDeadline returns when an unanswered probe fails the connection, or zero.
func (s *stage) probeDeadline() time.Time {
	switch {
	case s.probeTimeout == 0:
		return time.Time{}
	case s.backlog > slowBacklog: // the answer may be the one that comes unasked
		return s.probed.Add(s.probeTimeout + s.keepAlive.Interval)
	}
	return s.probed.Add(s.probeTimeout)
}

func (s *stage) Probe(timeout time.Duration) {
	s.pingDue = true
	s.hop.Wake()
	if timeout > 0 && s.probeTimeout == 0 {
		s.probed = s.hop.Now()
		s.probeTimeout = max(timeout, 4*s.meter.rtt)
		s.schedule()
	}
}

func (s *stage) Stats() route.PathStats { return route.PathStats{RTT: s.meter.rtt, Established: true} }

func (s *stage) Close(error) {
	if s.receipt != upToDate {
		s.sendReceipt()
	}
}
