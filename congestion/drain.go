package congestion

import "time"

// maxQueue is the longest queue that a sender keeps for itself. Reno alone would fill
// any buffer, and urgent messages would wait behind all of it.
const maxQueue = 50 * time.Millisecond

// A drain is a dip below the path's capacity for about a round trip and a half, like
// BBR's ProbeRTT. If the queue goes, it was the sender's own, and the window stays down.
// If it stays, it is another flow's, and yielding would only give the link away.
// A drain also renews the base round trip, which a new route may have raised.
type drain struct {
	state    drainState
	window   float64       // the limit while it lasts
	queue    time.Duration // at the start, if that was too long
	start    time.Time
	end      time.Time     // set when measuring begins
	least    time.Duration // the least round trip while measuring
	capacity float64       // the bytes acknowledged in its first base round trip, while the link was still busy
	retryAt  time.Time     // of the next, while others keep the queue long
}

// A drainState is how far a drain has come.
//
//	notDraining -> dipping -> measuring -> notDraining, after half a round trip
//	                  |
//	                  +-----> notDraining, if no packet can be timed
type drainState int

const (
	notDraining drainState = iota
	dipping                // no packet that was sent in the dip has been timed yet
	measuring
)

func (d *drain) active() bool { return d.state != notDraining }

func (c *controller) updateDrain(f Feedback) {
	switch {
	case c.drain.active():
		c.continueDrain(f)
	case hasRTT(f):
		c.considerDrain(f)
	}
}

// drainPeriod is the time between drains that achieve nothing.
func (c *controller) drainPeriod() time.Duration {
	return max(baseLifetime, 16*c.delay.standing().rtt)
}

func (c *controller) baseExpired(now time.Time) bool {
	return now.Sub(c.delay.confirmedAt) > c.drainPeriod()
}

func (c *controller) considerDrain(f Feedback) {
	now := f.Now
	if !f.Limited { // whatever queue there is, it is not the sender's
		if c.baseExpired(now) {
			c.delay.resetBase(now, c.delay.standing().rtt)
		}
		return
	}
	if !c.delay.hasQueue() {
		c.drain.retryAt = time.Time{}
	}
	queue, capacity := c.delay.queue(), c.delay.capacity()
	bloated := queue > maxQueue+c.delay.jitter() && c.window-capacity > 3*packet
	if !c.baseExpired(now) && (!bloated || now.Before(c.drain.retryAt)) {
		return
	}
	c.undo = undo{}
	c.drain = drain{state: dipping, window: max(minWindow, capacity*7/8), start: now}
	if bloated {
		c.drain.queue = queue
	}
}

func (c *controller) continueDrain(f Feedback) {
	d := &c.drain
	if f.Now.Sub(d.start) <= c.delay.base {
		d.capacity += float64(f.Acked)
	}
	if hasRTT(f) && f.AckedSent.After(d.start) {
		if d.state == dipping {
			d.state = measuring
			d.end = f.Now.Add(c.delay.base / 2)
			d.least = f.RTT
		}
		d.least = min(d.least, f.RTT)
	}
	switch {
	case d.state == measuring && !f.Now.Before(d.end):
		c.endDrain(f.Now)
	case d.state == dipping && f.AckedSent.Sub(d.start) > 2*c.delay.standing().rtt: // only short packets are being sent
		c.drain = drain{}
	}
}

func (c *controller) endDrain(now time.Time) {
	d := c.drain
	c.drain = drain{retryAt: now.Add(c.drainPeriod())}
	if d.queue > 0 && d.least-c.delay.base < d.queue*3/10 { // the queue was the sender's own
		c.capacity = max(d.capacity, d.window)
		c.reno.limit(headroom * c.capacity)
		c.window = max(c.reno.window, min(c.window, headroom*c.capacity))
		c.drain.retryAt = now
	}
	if c.baseExpired(now) {
		c.delay.resetBase(now, d.least)
	}
}
