package path

import (
	"slices"
	"testing"
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
)

const ms = time.Millisecond

var epoch = time.Unix(1, 0)

// A script drives loss recovery by hand. It is also the congestion controller, and the tracker
// of one message in each packet, whose token is the packet's number.
type script struct {
	recovery
	t   *testing.T
	now time.Time

	window        int
	feedback      []congestion.Feedback
	arrived, lost []uint64
}

// newScript starts with one sample of 80 ms. So the loss delay is 90 ms, and the PTO 245 ms.
func newScript(t *testing.T) *script {
	t.Helper()
	s := &script{t: t, now: epoch, window: 1 << 20}
	s.reset(s.now, s, 80*ms)
	return s
}

func (s *script) Window() int                  { return s.window }
func (s *script) Rate(time.Duration) float64   { return 1e9 }
func (s *script) Update(f congestion.Feedback) { s.feedback = append(s.feedback, f) }

func (s *script) Settle(number uint64, arrived bool) {
	if arrived {
		s.arrived = append(s.arrived, number)
	} else {
		s.lost = append(s.lost, number)
	}
}

func (s *script) wait(d time.Duration) { s.now = s.now.Add(d) }

func (s *script) send(packets int) {
	for range packets {
		s.addReceipt(message.Receipt{To: s, Token: s.nextNumber()})
		s.onPacketSent(s.now, fullPacket, true)
	}
}

func setOf(numbers ...uint64) (set ranges.Set) {
	for _, n := range numbers {
		set.Add(n, n+1)
	}
	return set
}

// ack returns what the controller was told, if anything.
func (s *script) ack(numbers ...uint64) congestion.Feedback { return s.ackAfter(0, numbers...) }

func (s *script) ackAfter(ackDelay time.Duration, numbers ...uint64) (f congestion.Feedback) {
	s.feedback = nil
	s.onAckReceived(s.now, setOf(numbers...), ackDelay)
	if len(s.feedback) > 0 {
		f = s.feedback[0]
	}
	return f
}

// fire waits for the loss detection timer, which must be due after d and be of the given kind.
func (s *script) fire(d time.Duration, pto bool) {
	s.t.Helper()
	if due := s.lossDetectionTimer().Sub(s.now); due != d {
		s.t.Fatalf("the timer is due in %v, want %v", due, d)
	}
	s.wait(d)
	_, isPTO := s.onLossDetectionTimeout(s.now)
	if isPTO != pto {
		s.t.Fatalf("PTO: %v, want %v", isPTO, pto)
	}
}

func (s *script) wantLost(numbers ...uint64) {
	s.t.Helper()
	if !slices.Equal(s.lost, numbers) {
		s.t.Fatalf("lost %v, want %v", s.lost, numbers)
	}
	s.lost = nil
}

func TestPacketThreshold(t *testing.T) {
	for name, c := range map[string]struct {
		acked, lost []uint64
		bursts      int
	}{
		"in order":       {[]uint64{0, 1, 2, 3}, nil, 0},
		"two later":      {[]uint64{1, 2}, nil, 0},
		"three later":    {[]uint64{1, 2, 3}, []uint64{0}, 1},
		"only the third": {[]uint64{3}, []uint64{0}, 1},
		"three bursts":   {[]uint64{0, 3, 5, 9}, []uint64{1, 2, 4, 6}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.send(10)
			s.wait(80 * ms)
			f := s.ack(c.acked...)
			s.wantLost(c.lost...)
			if !slices.Equal(s.arrived, c.acked) || f.Acked != len(c.acked)*fullPacket || f.Lost != len(c.lost)*fullPacket || f.LossBursts != c.bursts {
				t.Errorf("%v arrived, and the feedback is %+v", s.arrived, f)
			}
			if s.bytesInFlight != 10*fullPacket-f.Acked-f.Lost {
				t.Errorf("%d bytes are in flight", s.bytesInFlight)
			}
		})
	}
}

func TestTimeThreshold(t *testing.T) {
	s := newScript(t)
	s.send(1)
	s.wait(4 * ms)
	s.send(2)
	s.wait(80 * ms)
	s.ack(2)
	s.wantLost()
	s.fire(6*ms, false) // 9/8 of a round trip after it was sent
	s.wantLost(0)
	s.fire(4*ms, false)
	s.wantLost(1)
	if f := s.feedback[len(s.feedback)-1]; f.Lost != fullPacket || !f.LostSent.Equal(epoch.Add(4*ms)) || f.LossBursts != 0 {
		t.Errorf("the second loss of a burst gave %+v", f)
	}
	if !s.lossDetectionTimer().IsZero() {
		t.Error("the timer is set, with nothing in flight")
	}
}

func TestTheLossDelayFollowsARoundTripThatHasJustRisen(t *testing.T) {
	s := newScript(t)
	s.send(2)
	s.wait(160 * ms)
	s.ack(1)
	s.fire(20*ms, false)
	s.wantLost(0)
}

func TestPTOBacksOffUntilAnAck(t *testing.T) {
	s := newScript(t)
	s.send(1)
	for count := range 6 {
		s.fire(245*ms<<count, true)
		s.send(1)
		blackouts := 0
		if count+1 >= blackoutPTOs {
			blackouts = 1
		}
		if len(s.feedback) != blackouts || blackouts == 1 && !s.feedback[0].Blackout {
			t.Fatalf("after %d PTOs the controller was told %+v", count+1, s.feedback)
		}
	}
	s.wait(80 * ms)
	s.ack(0, 1, 2, 3, 4, 5, 6)
	s.send(1)
	s.fire(205*ms, true) // the variance has fallen by a quarter
}

func TestAPTOResendsTheOldestMessagesPastTheWindow(t *testing.T) {
	s := newScript(t)
	s.window = 5 * fullPacket
	s.send(5)
	s.fire(245*ms, true)
	s.wantLost(0, 1)
	if s.bytesInFlight != 5*fullPacket || s.packetsLost != 0 {
		t.Errorf("a PTO left %d bytes in flight, and %d packets lost", s.bytesInFlight, s.packetsLost)
	}
	for probe := range maxProbePackets + 1 {
		if ok, _ := s.canSend(s.now, 0, message.CongestionControl); ok != (probe < maxProbePackets) {
			t.Errorf("room for probe %d: %v", probe, ok)
		}
		s.send(1)
	}
	s.fire(490*ms, true)
	s.wantLost(2, 3)
	s.ack(0, 1, 2, 3, 4)
	if !slices.Equal(s.arrived, []uint64{4}) {
		t.Errorf("%v arrived, though each receipt is settled once", s.arrived)
	}
}

func TestAckOnlyPacketsAreNeverInFlight(t *testing.T) {
	s := newScript(t)
	s.onPacketSent(s.now, 20, false)
	if !s.lossDetectionTimer().IsZero() || s.bytesInFlight != 0 {
		t.Error("it awaits an acknowledgement")
	}
	s.send(1)
	s.onPacketSent(s.now, 20, false)
	s.send(3)
	s.wait(80 * ms)
	f := s.ack(1, 3, 4, 5)
	if f.Lost != 0 || s.sentPackets.Len() != 0 {
		t.Errorf("%+v, with %d packets on record", f, s.sentPackets.Len())
	}
}

func TestASpuriousLossRaisesBothThresholds(t *testing.T) {
	s := newScript(t)
	s.send(6)
	s.wait(80 * ms)
	s.ack(1, 2, 3, 4, 5)
	s.wantLost(0)
	s.wait(30 * ms)
	f := s.ack(0, 1, 2, 3, 4, 5)
	if f.Spurious != fullPacket || f.Acked != 0 || s.packetsLost != 0 {
		t.Errorf("%+v, with %d packets lost", f, s.packetsLost)
	}
	f = s.ack(0, 1, 2, 3, 4, 5)
	if f.Spurious != 0 {
		t.Error("it was counted twice")
	}
	s.send(6)
	s.wait(80 * ms)
	s.ack(7, 8, 9, 10, 11)
	s.wantLost()
	s.fire(40*ms, false) // 30 ms later than before
	s.wantLost(6)
}

func TestALossIsForgottenAfterThreePTOs(t *testing.T) {
	s := newScript(t)
	s.send(4)
	s.wait(80 * ms)
	s.ack(1, 2, 3)
	s.wait(3 * s.rtt.pto())
	f := s.ack(0, 1, 2, 3)
	if f.Spurious != 0 || s.packetThreshold != minPacketThreshold {
		t.Errorf("%+v, and a threshold of %d", f, s.packetThreshold)
	}
}

func TestOnlyANewLargestAckedIsTimed(t *testing.T) {
	s := newScript(t)
	s.send(1)
	s.wait(100 * ms)
	f := s.ackAfter(5*ms, 0)
	if f.RTT != 95*ms || f.InFlight != fullPacket || f.RTTShort {
		t.Errorf("the first packet gave %+v", f)
	}
	s.send(2)
	s.wait(82 * ms)
	f = s.ackAfter(5*ms, 2)
	if f.RTT != 80*ms || f.InFlight != 2*fullPacket {
		t.Errorf("an ack delay that would go below the minimum gave %+v", f)
	}
	s.wait(ms)
	f = s.ack(1, 2)
	if f.Acked != fullPacket || f.RTT != 0 {
		t.Errorf("a late packet gave %+v", f)
	}
	s.onPacketSent(s.now, 20, false)
	s.wait(ms)
	s.ack(3)
	if s.rtt.latest != 82*ms {
		t.Errorf("an ack of nothing in flight gave a sample of %v", s.rtt.latest)
	}
	s.onPacketSent(s.now, 100, true)
	s.wait(80 * ms)
	f = s.ack(4)
	if !f.RTTShort {
		t.Errorf("a short packet gave %+v", f)
	}
}

func TestTheWindowHoldsBackAllButUrgentMessages(t *testing.T) {
	s := newScript(t)
	s.window = 2 * fullPacket
	s.send(1)
	f := s.ack(0)
	if f.Limited {
		t.Error("limited, with half the window in use")
	}
	s.send(2)
	for need, want := range map[message.Props]bool{0: true, message.CongestionControl: false, message.CongestionControl | Urgent: true} {
		if ok, _ := s.canSend(s.now, 0, need); ok != want {
			t.Errorf("room for %v: %v", need, ok)
		}
	}
	s.send(urgentExtra / fullPacket)
	if ok, _ := s.canSend(s.now, 0, message.CongestionControl|Urgent); ok {
		t.Error("urgent messages have no limit")
	}
	f = s.ack(1)
	if !f.Limited {
		t.Error("not limited, with the window full")
	}
}

func TestALongAckDelayIsBelievedOnlyOfALazyPacket(t *testing.T) {
	for isLazy, want := range map[bool]time.Duration{false: 180*ms - maxAckDelay, true: 80 * ms} {
		s := newScript(t)
		if isLazy {
			s.lazyEnd = 1
		}
		s.send(1)
		s.wait(180 * ms)
		if f := s.ackAfter(100*ms, 0); f.RTT != want {
			t.Errorf("lazy: %v; a round trip of %v", isLazy, f.RTT)
		}
	}
}
