package congestion_test

import (
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/missivetest"
)

const ms = time.Millisecond

// A path is one bottleneck, with the same link on the way back.
type path struct {
	mbit   float64
	rtt    time.Duration
	buffer time.Duration // how long the full buffer takes to drain; zero is a round trip
	codel  bool
	bucket int
	loss   float64
	burst  int
	jitter time.Duration
	seed   uint64
}

func (p path) String() string {
	s := fmt.Sprintf("%gMbit,%v", p.mbit, p.rtt)
	for _, part := range []struct {
		has  bool
		text string
	}{
		{p.buffer > 0, fmt.Sprint("buffer=", p.buffer)},
		{p.codel, "CoDel"},
		{p.bucket > 0, fmt.Sprintf("policer=%dKiB", p.bucket>>10)},
		{p.loss > 0, fmt.Sprintf("loss=%g%%", 100*p.loss)},
		{p.burst > 0, fmt.Sprint("burst=", p.burst)},
		{p.jitter > 0, fmt.Sprint("jitter=", p.jitter)},
	} {
		if part.has {
			s += "," + part.text
		}
	}
	return s
}

func (p path) bytesIn(d time.Duration) float64 { return p.mbit * 1e6 / 8 * d.Seconds() }

func (p path) link() missivetest.Link {
	buffer := p.buffer
	if buffer == 0 {
		buffer = p.rtt
	}
	return missivetest.Link{
		Delay: p.rtt / 2, Jitter: p.jitter, Loss: p.loss, LossBurst: p.burst, MTU: 1472, Seed: p.seed,
		BitsPerSecond: int(p.mbit * 1e6), Buffer: int(p.bytesIn(buffer)), CoDel: p.codel, Bucket: p.bucket,
	}
}

// A testbed is senders on one side of a path, and as many receivers on the other.
type testbed struct {
	*missivetest.Network
	t                  *testing.T
	path               path
	senders, receivers []*missivetest.Host
	meters             []meter
}

// simulate runs f in virtual time.
func simulate(t *testing.T, p path, pairs int, f func(*testbed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &testbed{Network: missivetest.NewNetwork(missivetest.Link{}), t: t, meters: make([]meter, pairs)}
		for range pairs {
			b.senders, b.receivers = append(b.senders, b.Host()), append(b.receivers, b.Host())
		}
		b.path = p
		b.SetBottleneck(b.senders, b.receivers, p.link())
		b.SetBottleneck(b.receivers, b.senders, p.link())
		f(b)
	})
}

// change gives every pair another path, through the same queues.
func (b *testbed) change(p path) {
	b.path = p
	for i := range b.senders {
		b.SetLink(b.senders[i], b.receivers[i], p.link())
	}
}

// start has some pairs, from first on, send all that they can until the test ends.
// They all connect beforehand, as a handshake might not get through a crowd.
func (b *testbed) start(first int, flows ...stack) {
	var streams []io.Writer
	for i, open := range flows {
		pair := first + i
		w, err := open(b.t, b.senders[pair], b.receivers[pair], &b.meters[pair])
		if err != nil {
			b.t.Fatalf("opening flow %d: %v", pair, err)
		}
		streams = append(streams, w)
	}
	for _, w := range streams {
		go flood(w)
		time.Sleep(b.path.rtt / 3) // out of step
	}
}

// A measurement is what the flows did in some time.
type measurement struct {
	goodput []float64 // of each, as a share of the link's rate
	dropped float64   // the share of the senders' packets that the bottleneck refused
}

// share returns one flow's part of what they all delivered.
func (m measurement) share(flow int) float64 { return m.goodput[flow] / m.total() }

func (m measurement) total() (sum float64) {
	for _, g := range m.goodput {
		sum += g
	}
	return sum
}

func (b *testbed) measure(d time.Duration) (m measurement) {
	before := b.traffic()
	for i := range b.meters {
		b.meters[i].Store(0)
	}
	time.Sleep(d)
	for i := range b.meters {
		m.goodput = append(m.goodput, float64(b.meters[i].Load())/b.path.bytesIn(d))
	}
	after := b.traffic()
	m.dropped = float64(after.Dropped-before.Dropped) / float64(after.Sent-before.Sent)
	return m
}

func (b *testbed) traffic() (sum missivetest.Traffic) {
	for i := range b.senders {
		one := b.Traffic(b.senders[i], b.receivers[i])
		sum.Sent += one.Sent
		sum.Dropped += one.Dropped
	}
	return sum
}

// Flows are measured for so long, after so long.
const warmUp, measured = 12 * time.Second, 20 * time.Second

// span is how long to measure a path for: longer on a slow one, or whole writes would
// make a coarse unit.
func (p path) span() time.Duration {
	return max(measured, time.Duration(80/p.mbit*float64(time.Second)))
}

// compete starts the flows one after another, and measures them together.
func compete(t *testing.T, p path, flows ...stack) (m measurement) {
	t.Helper()
	simulate(t, p, len(flows), func(b *testbed) {
		b.start(0, flows...)
		time.Sleep(warmUp)
		m = b.measure(p.span())
	})
	return m
}

func crowd(n int, of stack) []stack { return slices.Repeat([]stack{of}, n) }
