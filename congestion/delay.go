package congestion

import "time"

const (
	// minTarget is the shortest queue that can be steered by.
	minTarget = 500 * time.Microsecond
	// slightQueue is the shortest that may explain a loss.
	slightQueue = time.Millisecond
	// visibleQueue is the shortest that proves a buffer. Behind less, a sender that keeps
	// the link busy leaves no room for another's bursts, and never sees that it starves it.
	visibleQueue = 3 * time.Millisecond
	// baseLifetime is how long the base round trip is trusted without a sample that short.
	baseLifetime = 10 * time.Second
)

// A sample is a round trip, and the bytes that it delivered.
type sample struct {
	rtt      time.Duration
	inFlight int
}

func shorter(a, b sample) sample {
	if a.rtt < b.rtt {
		return a
	}
	return b
}

// delay tells a queue from jitter. A standing queue delays every packet for a while.
// So, as in Copa, it is measured by the least of the latest round trips.
type delay struct {
	base        time.Duration // the round trip with no queue; zero until there is a sample
	confirmedAt time.Time     // when one was last about that short

	// A span is a quarter of a round trip, and at least three samples.
	least, leastBefore sample // of this span, and of the one before
	spanStart          time.Time
	samples            int

	latest       time.Duration
	noise        time.Duration // the mean step from one sample to the next
	recent, mean time.Duration // averages over about 2 samples and 32
	peak         time.Duration // the highest of recent, fading over about 50
}

// hasRTT reports whether f has a round trip that can be compared with others.
func hasRTT(f Feedback) bool { return f.RTT > 0 && !f.RTTShort }

func (d *delay) add(f Feedback) {
	if !hasRTT(f) {
		return
	}
	s := sample{f.RTT, f.InFlight}
	if !d.known() || f.Now.Sub(d.spanStart) > max(baseLifetime, 2*d.base) { // it has been idle
		*d = delay{base: f.RTT, least: s, leastBefore: s, spanStart: f.Now, latest: f.RTT, recent: f.RTT, mean: f.RTT}
	}
	if f.RTT < d.base+time.Millisecond {
		d.base = min(d.base, f.RTT)
		d.confirmedAt = f.Now
	}
	if d.samples >= 3 && f.Now.Sub(d.spanStart) >= d.base/4 {
		d.leastBefore, d.least = d.least, s
		d.spanStart = f.Now
		d.samples = 0
	}
	d.least = shorter(d.least, s)
	d.samples++

	d.noise += ((f.RTT - d.latest).Abs() - d.noise) / 16
	d.latest = f.RTT
	d.recent += (f.RTT - d.recent) / 2
	d.mean += (f.RTT - d.mean) / 32
	d.peak = max(d.recent, d.peak+(d.mean-d.peak)/48)
}

// resetBase replaces a base round trip that has expired.
func (d *delay) resetBase(now time.Time, rtt time.Duration) {
	d.base = rtt
	d.confirmedAt = now
}

func (d *delay) known() bool { return d.base > 0 }

func (d *delay) standing() sample { return shorter(d.leastBefore, d.least) }

// queue is how long the standing queue takes to drain.
func (d *delay) queue() time.Duration { return max(d.standing().rtt-d.base, 0) }

// jitter is the longest queue that could be only noise.
func (d *delay) jitter() time.Duration { return 4 * d.noise }

// hasQueue reports whether there is a queue that noise cannot explain.
func (d *delay) hasQueue() bool { return d.queue() > max(slightQueue, d.jitter()*3/2) }

// atPeak reports whether the last few packets were about the slowest of late, as they are beside
// one that onExcessLoss a buffer. A shallow one fills and empties too quickly for a queue to stand.
func (d *delay) atPeak() bool {
	return d.recent-d.base > slightQueue && d.recent > (d.mean+d.peak)/2
}

// rising is HyStart++'s test (RFC 9406, 4.2).
func (d *delay) rising() bool {
	return d.hasQueue() && d.queue() > min(max(d.base/8, 4*time.Millisecond), 16*time.Millisecond)
}

// capacity is the window that would deliver as fast as now, with no queue.
func (d *delay) capacity() float64 {
	if !d.known() {
		return 0
	}
	return float64(d.standing().inFlight) * d.base.Seconds() / (d.base + d.queue()).Seconds()
}
