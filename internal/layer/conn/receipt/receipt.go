// Package receipt tells a sender what has reached the peer's node, over a carrier
// that loses nothing but does not say how far it has got. It also notices a peer
// that has gone silent: one from which no byte at all has reached the connection.
package receipt

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/conn/multiplex"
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

// Layer is the layer.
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
	s := &stage{hop: h, timeout: l.Timeout, heard: h.Now(), prompt: h.Context().Provided().Has(multiplex.Multiplexed)}
	s.liveness, _ = route.LivenessKey.Get(h.Context())
	s.exchanged = s.heard
	if !s.prompt { // otherwise the muxer is the connection's path, and outlives this channel
		route.PathKey.Set(h.Conn().Context(), s)
	}
	s.schedule()
	return s, nil
}

type stage struct {
	hop      *route.Hop
	liveness *route.Liveness // or nil
	timeout  time.Duration
	prompt   bool // on a muxer's stream, where a late receipt could not leave with the connection's end

	outstanding queue.Ring[message.Receipt]
	settled     uint64
	backlog     int // bytes sent since a receipt last left nothing outstanding

	received  uint64
	owedBytes int
	owed      bool
	dueAt     time.Time // for the receipt that is owed; zero if at once
	sent      bool      // something went down in this pull

	heard, pinged, probed time.Time
	patience              time.Duration // from probed, while that is unanswered
	exchanged             time.Time     // when a receipt last came or went
	pingDue, timing       bool
	rtt                   time.Duration
}

func (s *stage) Down(m *message.Message) error {
	kind := byte(plain)
	if m.Receipt.To != nil {
		if s.outstanding.Len() >= 2*maxOutstanding {
			return fmt.Errorf("%w: the peer sends no receipts", route.ErrLimit)
		}
		kind = counted
		s.outstanding.Push(m.Receipt)
	}
	s.backlog += m.Len()
	m.Push(1)[0], m.Receipt, s.sent = kind, message.Receipt{}, true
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
	s.hear(s.hop.Now())
	switch kind[0] {
	case counted:
		s.received++
		s.owedBytes += m.Len()
		s.owe(s.prompt || s.owedBytes >= delayBytes)
		fallthrough
	case plain:
		return s.hop.Up(m)
	case receipt:
		return s.settle(m.Data())
	case ping:
		s.owe(true)
	default:
		s.hop.Drop(drop.UnknownFrame)
	}
	return nil
}

func (s *stage) hear(at time.Time) {
	s.heard = at
	if !at.Before(s.probed) {
		s.patience = 0
	}
}

func (s *stage) owe(atOnce bool) {
	switch {
	case atOnce:
		s.dueAt = time.Time{}
		s.hop.Wake()
	case !s.owed:
		s.dueAt = s.hop.Now().Add(delay)
		s.hop.SetDeadline(s.dueAt)
	}
	s.owed = true
}

func (s *stage) settle(data []byte) error {
	count, ok := prefix.Uvarint(&data)
	if !ok || count < s.settled || count-s.settled > uint64(s.outstanding.Len()) {
		return fmt.Errorf("%w: a receipt for what was not sent", route.ErrMalformed)
	}
	if s.timing {
		s.rtt, s.timing = s.hop.Now().Sub(s.pinged), false
	}
	if s.outstanding.Len() >= maxOutstanding {
		s.hop.Wake()
	}
	for ; s.settled < count; s.settled++ {
		s.outstanding.Pop().Settle(true)
	}
	if s.outstanding.Len() == 0 {
		s.backlog = 0
	}
	s.exchanged = s.hop.Now()
	return nil
}

func (s *stage) Pull() {
	s.sent = false
	s.hop.Pull()
	if !s.hop.Room(0) && !s.sent {
		return
	}
	if s.owed && (s.sent || s.dueAt.IsZero()) {
		s.sendReceipt()
	}
	if s.pingDue {
		s.pingDue, s.timing, s.pinged = false, true, s.hop.Now()
		s.say(ping, nil)
	}
}

func (s *stage) sendReceipt() {
	s.owed, s.owedBytes, s.exchanged = false, 0, s.hop.Now()
	s.say(receipt, &s.received)
}

func (s *stage) say(kind byte, number *uint64) {
	m := message.New(nil)
	defer m.Release()
	if number != nil {
		prefix.PushUvarint(m, *number)
	}
	m.Push(1)[0] = kind
	if err := s.hop.Down(m); err != nil {
		s.hop.Fail(err)
	}
}

func (s *stage) Tick() {
	now := s.hop.Now()
	if s.liveness != nil && s.liveness.LastReceived().After(s.heard) {
		s.hear(s.liveness.LastReceived())
	}
	if !now.Before(s.giveUp()) {
		s.hop.Fail(fmt.Errorf("%w: silent for %v", route.ErrTimeout, now.Sub(s.heard).Round(time.Millisecond)))
		return
	}
	// While a peer's bytes keep coming its pings wait behind them, so it is answered unasked.
	if s.owed || s.heard.After(s.exchanged) {
		s.owe(true)
	} else {
		s.outstanding.Shrink()
	}
	if !now.Before(s.nextPing()) {
		s.pinged = now
		s.Probe(0)
	}
	s.schedule()
}

func (s *stage) nextPing() time.Time {
	if s.pinged.After(s.heard) {
		return s.pinged.Add(s.timeout / 4)
	}
	return s.heard.Add(s.timeout / 4)
}

func (s *stage) schedule() {
	s.hop.SetDeadline(wait.Earliest(s.nextPing(), s.giveUp()))
}

// giveUp returns when the connection fails, unless the peer is heard.
func (s *stage) giveUp() time.Time {
	silent := s.heard.Add(s.timeout)
	switch {
	case s.patience == 0:
		return silent
	case s.backlog > slowBacklog: // the answer may be the one that comes unasked
		return wait.Earliest(silent, s.probed.Add(s.patience+s.timeout/4))
	}
	return wait.Earliest(silent, s.probed.Add(s.patience))
}

func (s *stage) Probe(patience time.Duration) {
	s.pingDue = true
	s.hop.Wake()
	if patience > 0 && s.patience == 0 {
		s.probed, s.patience = s.hop.Now(), max(patience, 4*s.rtt)
		s.schedule()
	}
}

func (s *stage) Stats() route.PathStats { return route.PathStats{RTT: s.rtt, Established: true} }

func (s *stage) Close(error) {
	if s.owed {
		s.sendReceipt()
	}
}
