package congestion

import "time"

// headroom is the share of the path's capacity that is kept after an overflow.
const headroom = 0.95

// undo is the state before the last cut, kept in case its losses prove spurious.
type undo struct {
	lost             int // the bytes of its recovery period that are still thought lost
	window, capacity float64
	reno             reno
	evidence         evidence
}

// handleLoss counts every loss, and cuts the window for the first of a round trip.
func (c *controller) handleLoss(f Feedback) {
	acked := float64(f.Acked) / packet
	borrowing := c.borrowing()
	switch {
	case borrowing && f.Lost > 0 && !f.LostSent.After(c.cutAt): // the window was cut for these already
	case borrowing:
		c.evidence.countWhileBorrowing(acked, float64(f.Lost)/packet, f.LossBursts)
	case f.AckedSent.After(c.reno.recoveryStart):
		c.evidence.background.add(acked)
	}
	if c.evidence.excessive() {
		c.onOverflow(f.Now)
	}
	if f.Lost == 0 || !f.LostSent.After(c.reno.recoveryStart) {
		if c.undo.lost > 0 {
			c.undo.lost += f.Lost
		}
		return
	}
	c.undo = undo{lost: f.Lost, window: c.window, capacity: c.capacity, reno: c.reno, evidence: c.evidence}
	if borrowing && c.evidence.verdict == onTrial { // only its own outcome ends a trial, and Reno waits for that
		c.reno.recoveryStart = f.Now
		return
	}
	queue := c.queueAtLoss()
	c.evidence.onLossEvent(queue, borrowing, c.delay.peak-c.delay.base)
	c.reno.cut(f.Now, queue)
	if !borrowing || !c.evidence.ignoresLoss() {
		c.retreat(f.Now)
	}
}

// undoCut takes the last cut back once all its lost packets have been acknowledged.
func (c *controller) undoCut(spurious int) {
	if spurious == 0 || c.undo.lost == 0 {
		return
	}
	c.undo.lost = max(c.undo.lost-spurious, 0)
	if c.undo.lost == 0 {
		c.window = c.undo.window
		c.capacity = c.undo.capacity
		c.reno = c.undo.reno
		c.evidence = c.undo.evidence
	}
}

// queueAtLoss judges from the delay whether a loss met a queue.
func (c *controller) queueAtLoss() queueState {
	// The queue of many competing flows is as noisy as jitter, but comes with much loss.
	crowded := c.evidence.background.value() > maxNoisyBackground && c.delay.mean-c.delay.base > visibleQueue
	switch {
	case !c.delay.known(), c.delay.atPeak():
		return fullQueue
	case !c.delay.hasQueue() && !crowded:
		return noQueue
	case c.window > 2*c.reno.window:
		return ownQueue
	}
	return fullQueue
}

// onOverflow reacts to more loss than the path's background rate explains.
func (c *controller) onOverflow(now time.Time) {
	c.undo = undo{}
	c.evidence.onExcessLoss(c.delay.recent - c.delay.base)
	if !c.evidence.ignoresLoss() {
		c.reno.limit(beta * c.rounds.delivered())
		c.reno.recoveryStart = now // the packets still in flight were sent too fast as well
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
	c.window = max(c.reno.window, headroom*c.capacity)
	c.cutAt = now
}
