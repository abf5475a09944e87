package congestion

import "time"

// headroom is the share of the path's capacity that is kept after an overflow.
const headroom = 0.95

// undo is what there was before the last cut.
type undo struct {
	lost             int // the bytes that the cut answered, and that are still thought lost
	window, capacity float64
	reno             reno
	evidence         evidence
}

// weighLoss counts every loss, and cuts the window for the first of a round trip.
func (c *controller) weighLoss(f Feedback) {
	acked := float64(f.Acked) / packet
	borrowing := c.borrowing()
	switch {
	case borrowing && f.Lost > 0 && !f.LostSent.After(c.cutAt): // answered already
	case borrowing:
		c.evidence.watch(acked, float64(f.Lost)/packet, f.LossBursts)
	case f.AckedSent.After(c.reno.cutAt):
		c.evidence.background.add(acked)
	}
	if c.evidence.excessive() {
		c.overflow(f.Now)
	}
	if f.Lost == 0 || !f.LostSent.After(c.reno.cutAt) {
		if c.undo.lost > 0 {
			c.undo.lost += f.Lost
		}
		return
	}
	c.undo = undo{lost: f.Lost, window: c.window, capacity: c.capacity, reno: c.reno, evidence: c.evidence}
	if borrowing && c.evidence.verdict == onTrial { // only its own outcome ends a trial, and Reno waits for that
		c.reno.cutAt = f.Now
		return
	}
	cause := c.cause()
	c.evidence.weigh(cause, borrowing, c.delay.peak-c.delay.base)
	c.reno.cut(f.Now, cause)
	if !borrowing || !c.evidence.excusesLoss() {
		c.retreat(f.Now)
	}
}

// reconsider takes the last cut back if its packets were only overtaken.
func (c *controller) reconsider(spurious int) {
	if spurious == 0 || c.undo.lost == 0 {
		return
	}
	c.undo.lost = max(c.undo.lost-spurious, 0)
	if c.undo.lost == 0 {
		c.window, c.capacity, c.reno, c.evidence = c.undo.window, c.undo.capacity, c.undo.reno, c.undo.evidence
	}
}

// cause says what the delay makes of a loss.
func (c *controller) cause() cause {
	// A crowd's queue is as noisy as jitter, and a crowd loses much.
	crowded := c.evidence.background.value() > maxNoisyBackground && c.delay.mean-c.delay.base > visibleQueue
	switch {
	case !c.delay.known(), c.delay.atPeak():
		return fullQueue
	case !c.delay.stands() && !crowded:
		return noQueue
	case c.window > 2*c.reno.window:
		return ownQueue
	}
	return fullQueue
}

// overflow answers more loss than the path has of itself.
func (c *controller) overflow(now time.Time) {
	c.undo = undo{}
	c.evidence.overflowed(c.delay.recent - c.delay.base)
	if !c.evidence.excusesLoss() {
		c.reno.limit(beta * c.rounds.delivered())
		c.reno.cutAt = now // the packets still in flight were sent too fast as well
	}
	c.retreat(now)
}

// retreat falls back to just under what the path carries with no queue. Where the
// delay does not say what that is, it falls back to Reno.
func (c *controller) retreat(now time.Time) {
	c.capacity = 0
	if c.evidence.verdict == congestive || c.evidence.verdict == random {
		c.capacity = min(c.delay.capacity(), c.window, max(c.rounds.delivered(), c.window/2))
	}
	c.window, c.cutAt = max(c.reno.window, headroom*c.capacity), now
}
