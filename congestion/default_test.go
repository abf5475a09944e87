package congestion_test

import (
	"testing"
	"time"

	"github.com/missive/missive/congestion"
)

// A script feeds a controller the acknowledgements of a path with no queue.
type script struct {
	congestion.Controller
	now time.Time
}

func newScript() *script { return &script{congestion.New(), time.Unix(1, 0)} }

// round acknowledges so many packets, spread over a round trip.
func (s *script) round(packets int, limited bool) {
	const rtt = 40 * ms
	for range packets {
		s.now = s.now.Add(rtt / time.Duration(packets))
		s.Update(congestion.Feedback{
			Now: s.now, Acked: 1400, AckedSent: s.now.Add(-rtt), RTT: rtt, InFlight: packets * 1400, Limited: limited,
		})
	}
}

func TestTheWindowGrowsOnlyAsFarAsItIsUsed(t *testing.T) {
	for _, c := range []struct {
		limited     bool
		least, most int // packets
	}{{false, 30, 32}, {true, 100, 160}} { // it may be the pace that limits, and not the window
		s := newScript()
		for range 200 {
			s.round(50, c.limited)
		}
		if packets := s.Window() / 1400; packets < c.least || packets > c.most {
			t.Errorf("limited: %v: 50 packets a round trip gave a window of %d", c.limited, packets)
		}
	}
}

func TestABlackoutStartsOver(t *testing.T) {
	s := newScript()
	for range 5 {
		s.round(s.Window()/1400, true)
	}
	s.Update(congestion.Feedback{Now: s.now, Blackout: true})
	if s.Window() != 2*1400 {
		t.Fatalf("a window of %d after a blackout", s.Window())
	}
	for range 9 {
		s.round(s.Window()/1400, true)
	}
	if s.Window() < 64*1400 {
		t.Errorf("a window of %d, nine round trips later", s.Window())
	}
}

func TestACutIsTakenBackOnlyIfAllItsPacketsArrive(t *testing.T) {
	s := newScript()
	s.round(32, true)
	before := s.Window()
	s.Update(congestion.Feedback{Now: s.now, Lost: 2 * 1400, LostSent: s.now.Add(-ms), LossBursts: 1})
	s.Update(congestion.Feedback{Now: s.now, Spurious: 1400})
	if s.Window() >= before {
		t.Errorf("a window of %d, from %d, with a packet still lost", s.Window(), before)
	}
	s.Update(congestion.Feedback{Now: s.now, Spurious: 1400})
	if s.Window() != before {
		t.Errorf("a window of %d, from %d, with none lost", s.Window(), before)
	}
}
