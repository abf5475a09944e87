package path

import "time"

const (
	// A burst lasts burstTime at the pace, for no timer is finer. It is longer after idleness,
	// and behind a queue, which shows that there is a buffer to take it. But it is no longer
	// than that queue: a burst makes a queue of its own, so each would earn a larger one until
	// a shallow buffer overflowed.
	burstTime = granularity / 2
	idleBurst = 4 * fullPacket
	maxBurst  = 10 * fullPacket // that a queue earns
	// timerSlack is the most that a late timer is made up for.
	timerSlack = 2 * time.Millisecond
	// A controller's rate is kept within these, in bytes a second.
	minRate, maxRate = fullPacket, 1e15
)

// A pacer is a token bucket, counted in bytes. The last packet of a burst overdraws it.
type pacer struct {
	tokens float64
	at     time.Time // when they were counted
	rate   float64   // a second
	dueAt  time.Time // when the sender was told to try again
}

// has reports whether there are tokens to spare beyond size, with no need to refill.
func (p *pacer) has(now time.Time, size int) bool { return p.tokens > float64(size) && now.Equal(p.at) }

func (p *pacer) spend(size int) { p.tokens -= float64(size) }

func (p *pacer) refill(now time.Time, rate float64, queue time.Duration, idle bool) {
	if now.Equal(p.at) {
		return
	}
	p.rate = minRate
	if rate > minRate { // which NaN is not
		p.rate = min(rate, maxRate)
	}
	burst := max(fullPacket, p.bytesIn(burstTime), min(p.bytesIn(queue), maxBurst))
	if idle {
		burst = max(burst, idleBurst)
	}
	if !p.dueAt.IsZero() && now.After(p.dueAt) {
		burst += p.bytesIn(min(now.Sub(p.dueAt), timerSlack))
	}
	debtLimit := max(burst, idleBurst) // what was sent unpaced does not stall the rest for long
	p.tokens = min(max(p.tokens, -debtLimit)+p.bytesIn(now.Sub(p.at)), burst)
	p.at, p.dueAt = now, time.Time{}
}

func (p *pacer) bytesIn(d time.Duration) float64 { return p.rate * d.Seconds() }

// wait returns when there will be tokens to spare beyond size.
func (p *pacer) wait(size int) time.Time {
	missing := float64(size) + 1 - p.tokens
	p.dueAt = p.at.Add(max(time.Duration(missing/p.rate*float64(time.Second)), burstTime))
	return p.dueAt
}
