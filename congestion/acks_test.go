package congestion_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/missive/missive/missivetest"
)

// A receiver cannot get more sent than the path carries by when it acknowledges. It can
// hide the queue, but not the loss, of which the sender puts up with a few points at most.
func TestLateAndBunchedAcknowledgements(t *testing.T) {
	// Each returns how long to hold a packet that is sent so long after the start.
	for name, hold := range map[string]func(time.Duration) time.Duration{
		"bunched every 20ms":  func(now time.Duration) time.Duration { return 20*ms - now%(20*ms) },
		"bunched every 200ms": func(now time.Duration) time.Duration { return 200*ms - now%(200*ms) },
		"late at random":      func(time.Duration) time.Duration { return rand.N(100 * ms) },
		// This feigns the queue that a trial looks for.
		"ever later": func(now time.Duration) time.Duration { return now % (500 * ms) / 25 },
		// This would hide a growing queue, if the sender steered by delay alone.
		"ever less late": func(now time.Duration) time.Duration { return 200*ms - now%(4*time.Second)/20 },
	} {
		paths := []path{shallow, policed}
		if whole {
			paths = everyday
		}
		onEach(t, name, paths, func(t *testing.T, p path) {
			want(t, "dropped, as a share of the link's rate", atMost(0.02), p, func(p path) (dropped float64) {
				simulate(t, p, 1, func(b *testbed) {
					b.start(0, overMissive)
					b.holdAcks(hold)
					time.Sleep(warmUp)
					m := b.measure(measured)
					if m.total() < 0.01 {
						t.Errorf("the flow stalled, at %.3f of the link", m.total())
					}
					t.Logf("goodput: %.2f", m.total())
					dropped = m.total() * m.dropped / (1 - m.dropped)
				})
				return dropped
			})
		})
	}
}

// holdAcks delays what the first receiver sends, from now on.
func (b *testbed) holdAcks(hold func(time.Duration) time.Duration) {
	start := time.Now()
	b.SetFilter(func(p missivetest.Packet) bool {
		if p.From.Addr() != b.receivers[0].IP() {
			return true
		}
		time.AfterFunc(b.path.rtt/2+hold(time.Since(start)), func() { b.Inject(p.From, p.To, p.Data) })
		return false
	})
}
