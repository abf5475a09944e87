package congestion

// The default controller is Reno, which shares a link as other flows expect. On top of
// Reno's window it "borrows" the capacity that no other flow is using.
//
//   - reno.go keeps Reno's window, which is the least that is sent.
//   - delay.go measures the queue.
//   - borrow.go adds to the window while there is none, and gives that back when one stands.
//   - loss.go reacts to losses, and evidence.go decides whether they are congestion or random.
//   - drain.go empties a long queue, if it is the sender's own.

import (
	"math/rand/v2"
	"time"
)

const (
	packet        = 1400
	initialWindow = 32 * packet
	minWindow     = 2 * packet
	maxWindow     = 512 << 20

	// maxGain bounds the window's growth to this many times what a round trip has delivered.
	maxGain = 3
)

// New returns the default controller. It takes the share of a link that Reno would,
// and more only while the path has no queue. It treats every loss as congestion until
// the path has shown that it queues packets before it drops them, and that its losses
// come while that queue is empty.
func New() Controller {
	return &controller{
		window: initialWindow,
		reno:   reno{window: initialWindow, slowStart: true},
		rounds: rounds{current: initialWindow / 2},
	}
}

// Windows are in bytes.
type controller struct {
	window   float64   // at least Reno's; the rest is borrowed
	cutAt    time.Time // when a loss last reduced it
	capacity float64   // the window at which a queue last began; zero if unknown
	dither   float64   // added to the window; see updateDither

	reno     reno
	rounds   rounds
	delay    delay
	evidence evidence
	drain    drain
	undo     undo
}

func (c *controller) borrowing() bool { return c.window > c.reno.window }

func (c *controller) Window() int {
	switch {
	case c.drain.active():
		return int(min(c.window, c.drain.window))
	case c.borrowing():
		return int(1.25 * c.window) // room for late acknowledgements: it is the pace that limits
	}
	return int(max(c.window+c.dither, minWindow))
}

func (c *controller) Rate(rtt time.Duration) float64 {
	window := c.window
	switch {
	case c.drain.active():
		window = min(window, c.drain.window)
		rtt = min(rtt, c.delay.base)
	case c.borrowing(): // evenly, or the sender's own bursts would look like a full link
	case c.reno.slowStart:
		window *= 2
	default:
		window *= 1.25 // RFC 9002, 7.7
	}
	return window / max(rtt, time.Microsecond).Seconds()
}

func (c *controller) Update(f Feedback) {
	if f.Blackout {
		c.restart(f.Now)
		return
	}
	c.rounds.add(f)
	c.delay.add(f)
	c.updateDither(f)
	c.undoCut(f.Spurious)
	c.handleLoss(f)
	if f.Limited && f.AckedSent.After(c.cutAt) && !c.drain.active() {
		c.grow(float64(f.Acked))
	}
	c.updateDrain(f)
}

// restart goes back to slow start from the least window (RFC 9002, 7.6.2).
func (c *controller) restart(now time.Time) {
	c.reno = reno{window: minWindow, slowStart: true, recoveryStart: now}
	c.window = minWindow
	c.cutAt = now
	c.capacity = 0
	c.drain = drain{}
	c.undo = undo{}
	c.evidence = evidence{penalty: c.evidence.penalty} // it may be another path that comes back
}

// updateDither sends a pair of packets early, about once a round trip. A full buffer drops
// the packets that come in bursts, so an even flow would leave all the loss to others.
func (c *controller) updateDither(f Feedback) {
	c.dither = -packet // the sender passes the window by up to a packet
	if c.delay.queue() > minTarget && rand.Float64()*c.window < float64(f.Acked) {
		c.dither = packet
	}
}

// grow takes acknowledged bytes. The window grows only while the sender is using it.
func (c *controller) grow(acked float64) {
	utilized := c.window < maxGain*c.rounds.delivered()
	if utilized {
		c.reno.grow(acked, c.window, c.alpha())
	}
	if !c.reno.slowStart && c.delay.known() {
		c.borrow(acked, utilized)
	}
	c.window = min(max(c.window, c.reno.window), maxWindow)
}

// alpha is how many packets a round trip adds to Reno's window. quic-go adds one. CUBIC adds
// about half of one on a short path (RFC 9438, 4.3), so where the two may meet in a queue, this adds less.
// In slow start it is how many each acknowledged packet adds.
func (c *controller) alpha() float64 {
	switch {
	case c.reno.slowStart && c.delay.rising():
		return 0.25 // RFC 9406's conservative slow start
	case c.reno.slowStart, c.delay.peak-c.delay.base < minTarget:
		return 1
	}
	return min(max(c.delay.base.Seconds()/0.08, 0.6), 1)
}

// rounds counts the bytes that were acknowledged in this round trip and the one before.
type rounds struct {
	start             time.Time
	current, previous float64
}

func (r *rounds) add(f Feedback) {
	if f.Acked > 0 && !f.AckedSent.Before(r.start) {
		r.start = f.Now
		r.previous, r.current = r.current, 0
	}
	r.current += float64(f.Acked)
}

func (r *rounds) delivered() float64 { return max(r.previous, r.current) }
