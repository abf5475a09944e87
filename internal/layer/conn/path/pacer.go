package path

import "time"

const (
	// A burst lasts burstTime at the pace, for no timer is finer. It is longer after idleness,
	// and behind a queue, which shows that there is a buffer to take it. But it is no longer
	// than that queue: a burst makes a queue of its own, so each would earn a larger one until
	// a shallow buffer overflowed.
	burstTime = granularity / 2
	idleBurst = 4 * fullPacket
	maxBurst  = 10 * fullPacket // the most that a queue allows
	// timerSlack is the most that a late timer is made up for.
	timerSlack = 2 * time.Millisecond
	// A controller's rate is kept within these, in bytes a second.
	minRate, maxRate = fullPacket, 1e15
)

// A pacer is a token bucket, counted in bytes. The last packet of a burst overdraws it.
type pacer struct {
	tokens     float64
	refilledAt time.Time
	rate       float64   // bytes a second
	retryAt    time.Time // when the sender is to try again; zero if it is not waiting
}

// allows reports whether there are tokens to spare beyond size, with no need to refill.
func (p *pacer) allows(now time.Time, size int) bool {
	return p.tokens > float64(size) && now.Equal(p.refilledAt)
}

func (p *pacer) spend(size int) { p.tokens -= float64(size) }

func (p *pacer) refill(now time.Time, rate float64, queueDelay time.Duration, idle bool) {
	if now.Equal(p.refilledAt) {
		return
	}
	p.rate = minRate
	if rate > minRate { // which NaN is not
		p.rate = min(rate, maxRate)
	}
	burst := max(fullPacket, p.bytesIn(burstTime), min(p.bytesIn(queueDelay), maxBurst))
	if idle {
		burst = max(burst, idleBurst)
	}
	if !p.retryAt.IsZero() && now.After(p.retryAt) {
		burst += p.bytesIn(min(now.Sub(p.retryAt), timerSlack))
	}
	debtLimit := max(burst, idleBurst) // what was sent unpaced does not stall the rest for long
	p.tokens = min(max(p.tokens, -debtLimit)+p.bytesIn(now.Sub(p.refilledAt)), burst)
	p.refilledAt = now
	p.retryAt = time.Time{}
}

func (p *pacer) bytesIn(d time.Duration) float64 { return p.rate * d.Seconds() }

// scheduleRetry returns when there will be tokens to spare beyond size.
func (p *pacer) scheduleRetry(size int) time.Time {
	missing := float64(size) + 1 - p.tokens
	p.retryAt = p.refilledAt.Add(max(time.Duration(missing/p.rate*float64(time.Second)), burstTime))
	return p.retryAt
}
