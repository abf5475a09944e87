package congestion

import "time"

// maxStep is the most that borrowing adds in a round trip, as a share of the window.
const maxStep = 0.4

// borrow steers the window towards the one that keeps the queue at its target.
func (c *controller) borrow(acked float64, utilized bool) {
	queue, target := c.delay.queue(), c.target()
	share := acked / c.window // of a round trip
	switch {
	case queue > target:
		c.evidence.onQueueRise()
		if c.capacity > 0 || c.delay.hasQueue() {
			c.capacity = c.delay.capacity()
		}
		wanted := c.delay.capacity() * (1 + target.Seconds()/c.delay.base.Seconds())
		c.window -= max(0, c.window-wanted) * min(1, 2*share)
	case utilized && c.evidence.verdict == onTrial:
		c.window += share * c.step()
	case utilized && c.evidence.allowsBorrowing():
		c.window += share * c.step() * (1 - queue.Seconds()/target.Seconds())
	}
}

// target is how long a queue may be before what was borrowed is given back.
func (c *controller) target() time.Duration {
	switch c.evidence.verdict {
	case onTrial:
		return c.evidence.depth
	case random:
		return max(min(c.delay.jitter(), c.evidence.depth-visibleQueue/2), minTarget)
	default:
		return minTarget
	}
}

// step is a round trip's growth. As in CUBIC, it is slowest near the last known capacity.
func (c *controller) step() float64 {
	creep := max(packet, c.window/128)
	if c.window < c.capacity {
		return min(creep+(c.capacity-c.window)/2, maxStep*c.window)
	}
	return min(creep+maxStep*(c.window-c.capacity), maxStep*c.window)
}
