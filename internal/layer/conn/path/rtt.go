package path

import "time"

const (
	initialRTT  = 100 * time.Millisecond // kInitialRtt
	granularity = time.Millisecond       // kGranularity
	// minRTTWindow is how long a sample counts towards the minimum: for at least this, and
	// at most twice this. The route may have changed since.
	minRTTWindow = 5 * time.Second
)

// rttStats is the estimate of RFC 9002, section 5.
type rttStats struct {
	latest, smoothed, variance time.Duration
	min                        time.Duration // zero until there is a sample

	windowMin   time.Duration // since windowStart
	windowStart time.Time
}

func (r *rttStats) update(now time.Time, latest, ackDelay time.Duration) {
	if r.windowStart.IsZero() {
		*r = rttStats{latest: latest, smoothed: latest, variance: latest / 2, min: latest, windowMin: latest, windowStart: now}
		return
	}
	r.latest = latest
	r.updateMin(now)
	adjusted := latest
	if latest >= r.min+ackDelay {
		adjusted -= ackDelay
	}
	r.variance = (3*r.variance + (r.smoothed - adjusted).Abs()) / 4
	r.smoothed = (7*r.smoothed + adjusted) / 8
}

func (r *rttStats) updateMin(now time.Time) {
	if age := now.Sub(r.windowStart); age >= minRTTWindow {
		r.min = r.windowMin
		if age >= 2*minRTTWindow { // that is stale too
			r.min = r.latest
		}
		r.windowMin = r.latest
		r.windowStart = now
	}
	r.min = min(r.min, r.latest)
	r.windowMin = min(r.windowMin, r.latest)
}

// queueDelay returns how long packets seem to wait on the way.
func (r *rttStats) queueDelay() time.Duration {
	if r.min == 0 {
		return 0
	}
	return r.smoothed - r.min
}

// pto returns the probe timeout, before any backoff (section 6.2.1).
func (r *rttStats) pto() time.Duration {
	return r.smoothed + max(4*r.variance, granularity) + maxAckDelay
}
