package link

import (
	"testing"
	"time"

	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/missivetest"
)

// Only a timeout repairs the loss of a lone request, and it takes both kcp-go's
// clock and its scheduler to see one.
func TestKCPTimesOutInVirtualTime(t *testing.T) {
	run := virtualClock(t).scene(newLink(bitsPerSecond, roundTrip, 0), func(s *scene) ([]float64, error) {
		f, err := s.open(s.Peer, receiver{})
		if err != nil {
			return nil, err
		}
		for range 50 { // for its estimate of the round trip to converge
			if _, err := s.timeRequest(f); err != nil {
				return nil, err
			}
		}
		dropped := false
		s.network.SetFilter(func(p missivetest.Packet) bool {
			drop := !dropped && len(p.Data) > smallSize
			dropped = dropped || drop
			return !drop
		})
		took, err := s.timeRequest(f)
		return []float64{took.Seconds() * 1e3}, err
	})
	millis, err := run(t.Context(), trial.Run{Peer: kcpTurbo, Time: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	// The timeout is a round trip and a flush interval; the repair takes another round trip.
	if took := millis[0]; took < 89 || took > 100 {
		t.Errorf("a request that was lost once took %.1f ms, want about 90", took)
	}
}
