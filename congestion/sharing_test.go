package congestion_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestBesideOneQUICFlow(t *testing.T) {
	var mu sync.Mutex
	var shares []float64
	paths := pick(usual, shallow, managed, policed)
	onEach(t, "share", paths, func(t *testing.T, p path) {
		fair := interval{0.2, 0.8}
		if slices.Contains(everyday, p) {
			fair = interval{0.25, 0.75}
		}
		share := want(t, "Missive's share", fair, p, func(p path) float64 {
			return compete(t, p, overQUIC, overMissive).share(1)
		})
		mu.Lock()
		defer mu.Unlock()
		shares = append(shares, share)
	})
	if len(shares) < len(paths) { // -run chose only some
		return
	}
	t.Logf("median share: %.3f", median(shares))
	if !(interval{0.4, 0.6}).has(median(shares)) {
		t.Errorf("the shares are %.2f", shares)
	}
}

// A flow that has the link, and has learned to ignore its losses, must still make room.
func TestAQUICFlowThatComesLate(t *testing.T) {
	onEach(t, "share", pick(shallow), func(t *testing.T, p path) {
		want(t, "quic-go's share", atLeast(0.2), p, func(p path) (share float64) {
			lossy := p
			lossy.loss = 0.02
			simulate(t, lossy, 2, func(b *testbed) {
				b.start(0, overMissive)
				time.Sleep(warmUp)
				b.change(p)
				b.start(1, overQUIC)
				time.Sleep(max(warmUp, 200*p.rtt)) // Reno gains a packet a round trip
				share = b.measure(p.span()).share(1)
			})
			return share
		})
	})
}

func TestACrowdLosesLittleMoreThanQUIC(t *testing.T) {
	for _, flows := range []int{4, 8, 32} {
		paths := pick()
		if flows == 8 {
			paths = pick(usual, policed)
		}
		onEach(t, fmt.Sprint(flows), paths, func(t *testing.T, p path) {
			control := compete(t, p, crowd(flows, overQUIC)...).dropped
			t.Logf("quic-go's loss: %.3f", control)
			want(t, "Missive's loss", atMost(2*control+0.01), p, func(p path) float64 {
				return compete(t, p, crowd(flows, overMissive)...).dropped
			})
		})
	}
}

// A crowd must not come to take its own loss, or its own queue, for the path's.
func TestACrowdLosesNoMoreAsTimePasses(t *testing.T) {
	if !whole {
		t.Skip("set MISSIVE_TEST_SWEEP")
	}
	const flows = 16
	onEach(t, fmt.Sprint(flows), []path{usual, shallow, managed, policed}, func(t *testing.T, p path) {
		control := compete(t, p, crowd(flows, overQUIC)...).dropped
		t.Logf("quic-go's loss: %.3f", control)
		want(t, "Missive's loss after 3 minutes", atMost(2*control+0.01), p, func(p path) (dropped float64) {
			simulate(t, p, flows, func(b *testbed) {
				b.start(0, crowd(flows, overMissive)...)
				time.Sleep(3 * time.Minute)
				dropped = b.measure(measured).dropped
			})
			return dropped
		})
	})
}
