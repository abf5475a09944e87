package path

import "time"

const (
	initialRTT  = 100 * time.Millisecond
	granularity = time.Millisecond
	// leastSpan is how long a sample counts towards the least round trip: for at least
	// this, and at most twice this. A route may have changed since.
	leastSpan = 5 * time.Second
)

// roundTrip is the estimate of RFC 9002, section 5.
type roundTrip struct {
	smoothed, variance, latest time.Duration
	least                      time.Duration // zero until there is a sample

	spanLeast time.Duration // since spanStart
	spanStart time.Time
}

func (r *roundTrip) sample(now time.Time, latest, ackDelay time.Duration) {
	if r.spanStart.IsZero() {
		*r = roundTrip{smoothed: latest, variance: latest / 2, latest: latest, least: latest, spanLeast: latest, spanStart: now}
		return
	}
	r.latest = latest
	r.updateLeast(now)
	if latest-ackDelay >= r.least {
		latest -= ackDelay
	}
	r.variance = (3*r.variance + (r.smoothed - latest).Abs()) / 4
	r.smoothed = (7*r.smoothed + latest) / 8
}

func (r *roundTrip) updateLeast(now time.Time) {
	switch age := now.Sub(r.spanStart); {
	case age >= 2*leastSpan:
		r.least, r.spanLeast, r.spanStart = r.latest, r.latest, now
	case age >= leastSpan:
		r.least, r.spanLeast, r.spanStart = r.spanLeast, r.latest, now
	}
	r.least, r.spanLeast = min(r.least, r.latest), min(r.spanLeast, r.latest)
}

// queue returns how long packets seem to wait on the way.
func (r *roundTrip) queue() time.Duration {
	if r.least == 0 {
		return 0
	}
	return r.smoothed - r.least
}

// timeout returns the probe timeout, before any backoff.
func (r *roundTrip) timeout() time.Duration {
	return r.smoothed + max(4*r.variance, granularity) + maxAckDelay
}
