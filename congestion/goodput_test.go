package congestion_test

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
)

func wantGoodput(t *testing.T, p path, least float64) {
	t.Helper()
	want(t, "Missive's goodput", atLeast(least), p, func(p path) float64 { return compete(t, p, overMissive).total() })
}

// wantRenosGoodput is for paths whose congestion shows in no delay. To fill one, a sender
// would have to ignore loss, and would starve its neighbours; so it is compared with quic-go.
func wantRenosGoodput(t *testing.T, p path) {
	t.Helper()
	control := compete(t, p, overQUIC).total()
	t.Logf("quic-go's goodput: %.3f", control)
	wantGoodput(t, p, 0.7*control)
}

func (p path) tooShallow() bool { return p.buffer > 0 && p.buffer < 5*ms }

func TestAlone(t *testing.T) {
	onEach(t, "clean", pick(usual, shallow, managed), func(t *testing.T, p path) {
		if p.tooShallow() {
			wantRenosGoodput(t, p)
			return
		}
		wantGoodput(t, p, 0.9)
	})
	onEach(t, "loss=2%", pick(usual, shallow, policed), func(t *testing.T, p path) {
		p.loss = 0.02
		if p.tooShallow() || p.bucket > 0 {
			wantRenosGoodput(t, p)
			return
		}
		wantGoodput(t, p, 0.75)
	})
}

func TestAloneOnARoughPath(t *testing.T) {
	least := map[path]float64{
		{mbit: 20, rtt: 600 * ms, loss: 0.01}:                 0.6,
		{mbit: 20, rtt: 40 * ms, loss: 0.02, jitter: 5 * ms}:  0.7,
		{mbit: 20, rtt: 40 * ms, loss: 0.02, jitter: 30 * ms}: 0.4,
	}
	if whole {
		least[path{mbit: 20, rtt: 40 * ms, loss: 0.02, jitter: 2 * ms}] = 0.7
		least[path{mbit: 20, rtt: 40 * ms, loss: 0.02, jitter: 15 * ms}] = 0.4
		least[path{mbit: 20, rtt: 40 * ms, loss: 0.02, burst: 4}] = 0.75
		for _, loss := range []float64{0.001, 0.005, 0.01, 0.05} {
			least[path{mbit: 20, rtt: 40 * ms, loss: loss}] = 0.75
		}
	}
	onEach(t, "goodput", slices.Collect(maps.Keys(least)), func(t *testing.T, p path) { wantGoodput(t, p, least[p]) })
}

func TestAfterTheRoundTripRises(t *testing.T) {
	paths := slices.DeleteFunc(pick(usual), func(p path) bool { return p.tooShallow() || p.bucket > 0 })
	onEach(t, "loss=1%", paths, func(t *testing.T, p path) {
		p.loss = 0.01
		want(t, "goodput", atLeast(0.7), p, func(p path) (goodput float64) {
			simulate(t, p, 1, func(b *testbed) {
				b.start(0, overMissive)
				time.Sleep(warmUp)
				p.rtt += p.rtt / 2
				b.change(p)
				time.Sleep(20 * time.Second)
				goodput = b.measure(p.span() / 2).total()
			})
			return goodput
		})
	})
}

func TestUrgentMessagesBesideBulkInADeepBuffer(t *testing.T) {
	paths := []path{{mbit: 5, rtt: 40 * ms, buffer: time.Second}}
	if whole {
		paths = append(paths,
			path{mbit: 2, rtt: 40 * ms, buffer: time.Second}, path{mbit: 50, rtt: 40 * ms, buffer: time.Second},
			path{mbit: 5, rtt: 10 * ms, buffer: time.Second}, path{mbit: 5, rtt: 150 * ms, buffer: time.Second})
	}
	onEach(t, "queueing", paths, func(t *testing.T, p path) {
		want(t, "the longest, in ms", atMost(100), p, func(p path) (longest float64) {
			simulate(t, p, 1, func(b *testbed) {
				delays := tickBesideBulk(b)
				longest = float64(slices.Max(delays)-p.rtt/2) / float64(ms)
				t.Logf("the median: %v", slices.Sorted(slices.Values(delays))[len(delays)/2]-p.rtt/2)
			})
			return longest
		})
	})
}

// tickBesideBulk sends 60 urgent messages a second on a connection that is full of bulk,
// and returns how long each took.
func tickBesideBulk(b *testbed) []time.Duration {
	client, server := nodes(b.t, b.senders[0], b.receivers[0], &b.meters[0])
	var mu sync.Mutex
	var delays []time.Duration
	server.Handle("/tick", func(_ context.Context, m *missive.Message) error {
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(m.Data())))))
		return nil
	})
	go flood(must(client.OpenStream(b.t.Context(), server.Addr(), "/bulk")))
	time.Sleep(warmUp)
	b.meters[0].Store(0)
	const ticks = 60 * 20
	for range ticks {
		now := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano()))
		if err := client.Send(b.t.Context(), server.Addr(), "/tick", now, missive.Urgent); err != nil {
			b.t.Fatal(err)
		}
		time.Sleep(time.Second / 60)
	}
	bulk := float64(b.meters[0].Load()) / b.path.bytesIn(ticks*time.Second/60)
	time.Sleep(2 * time.Second)
	mu.Lock()
	defer mu.Unlock()
	if len(delays) != ticks || bulk < 0.85 {
		b.t.Errorf("%d messages arrived, beside bulk at %.2f of the link", len(delays), bulk)
	}
	return delays
}
