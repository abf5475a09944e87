package congestion

import (
	"slices"
	"time"
)

const (
	packet        = 1400
	initialWindow = 32 * packet
	minWindow     = 4 * packet
	maxWindow     = 16 << 20
	backoff       = 0.7
	// queueBackoff is the deepest cut for a queue. It is deeper than CUBIC's, so that a
	// flow which joins later soon has its share.
	queueBackoff = 0.6
	// minQueue is the least delay that is taken for a queue, and not for noise.
	minQueue = 4 * time.Millisecond
	// A round trip may lose this share, and half as much again as the background
	// loss, before that alone counts as congestion.
	tolerated     = 0.05
	maxBackground = 0.15
)

// New returns the default controller, which tells congestion from random loss.
//
// A loss counts as congestion if a queue stands at the bottleneck, which shows as
// delay, or if a round trip loses clearly more than the path does anyway, as it
// will where buffers are too shallow to show delay. While a queue stands, the window
// grows and shrinks much as Reno's does, so a link is shared fairly with TCP and QUIC.
func New() Controller { return &controller{window: initialWindow, slowStart: true} }

type controller struct {
	window    float64
	slowStart bool
	cutAt     time.Time // losses of what was sent before are old news

	base        time.Duration // the round trip with no queue
	recent      [8]time.Duration
	samples     int
	round, last round
	// background is the loss that a smaller window did not cure.
	background float64
	capacity   float64 // what the path held when it last overflowed
	sinceCut   int     // rounds
}

// A round lasts until something sent in it is acknowledged.
type round struct {
	start       time.Time
	acked, lost float64
}

func (c *controller) Window() int { return int(c.window) }

func (c *controller) Rate(rtt time.Duration) float64 {
	gain := 1.25
	if c.slowStart {
		gain = 2
	}
	return gain * c.window / max(rtt, time.Microsecond).Seconds()
}

func (c *controller) Update(f Feedback) {
	if f.Blackout {
		*c = controller{window: minWindow, slowStart: true, cutAt: f.Now, base: c.base, background: c.background}
		return
	}
	c.measure(f)
	queue, threshold := c.rtt()-c.base, max(c.base/4, minQueue)
	if f.Lost > 0 && f.LostSent.After(c.cutAt) {
		c.round.lost += float64(f.Lost)
		switch {
		case c.round.lost > 3*packet+(tolerated+1.5*c.background)*max(c.window, c.round.acked):
			// What got through is all that the path holds, however large the window.
			delivered := max(c.last.acked, c.round.acked, c.window/2)
			c.capacity = delivered
			c.cut(f.Now, backoff*min(1, delivered/c.window))
		case queue > threshold: // giving up the queue is enough
			c.cut(f.Now, max(queueBackoff, float64(c.base)/float64(c.rtt())))
		}
	}
	if !f.Limited || !f.AckedSent.After(c.cutAt) {
		return
	}
	switch acked := float64(f.Acked); {
	case c.slowStart && queue <= threshold:
		c.window += acked
	case queue <= threshold/2 && (c.window < 0.9*c.capacity || c.window > 1.25*c.capacity): // the link has room
		c.window += max(acked/8, packet*acked/c.window)
	default:
		c.slowStart = false
		c.window += packet * acked / c.window
	}
	c.window = min(c.window, maxWindow)
}

func (c *controller) measure(f Feedback) {
	if f.Acked > 0 && !f.AckedSent.Before(c.round.start) {
		c.endRound(f.Now)
	}
	c.round.acked += float64(f.Acked)
	if f.RTT > 0 {
		c.recent[c.samples%len(c.recent)] = f.RTT
		c.samples++
		if c.base == 0 || f.RTT < c.base {
			c.base = f.RTT
		}
	}
}

func (c *controller) endRound(now time.Time) {
	if total := c.round.acked + c.round.lost; total > 0 {
		// The second round after a cut shows what is lost without congestion.
		loss := c.round.lost / total
		if c.sinceCut++; c.sinceCut == 2 && !c.cutAt.IsZero() {
			c.background = min((c.background+loss)/2, maxBackground)
		} else if loss < c.background/2 {
			c.background *= 0.95
		}
	}
	c.last, c.round = c.round, round{start: now}
}

// rtt returns the least of the latest round trips, which jitter hardly raises.
func (c *controller) rtt() time.Duration {
	return slices.Min(c.recent[:max(1, min(c.samples, len(c.recent)))])
}

func (c *controller) cut(now time.Time, factor float64) {
	if c.window *= factor; c.window <= minWindow {
		// So small a window builds no queue: the path itself has grown longer.
		c.window, c.base = minWindow, c.rtt()
	}
	c.endRound(now)
	c.slowStart, c.cutAt, c.sinceCut = false, now, 0
}
