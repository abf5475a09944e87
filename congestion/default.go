package congestion

// The default controller is Reno, which shares a link as other flows expect, and above
// Reno's window it borrows what no one else is using:
//
//   - reno.go is the least that it sends, whatever the rest believes.
//   - delay.go measures the queue. Borrowing grows while there is none, and is given
//     back as soon as one stands.
//   - evidence.go decides whether a loss must end the borrowing too.
//   - drain.go empties a long queue, if it is the sender's own.

import (
	"math/rand/v2"
	"time"
)

const (
	packet        = 1400
	initialWindow = 32 * packet
	minWindow     = 2 * packet
	maxWindow     = 16 << 20

	// maxUnproven bounds growth to this many times what a round trip has delivered.
	maxUnproven = 3
	// maxStep is the most that borrowing adds in a round trip, as a share of the window.
	maxStep = 0.4
	// headroom is the share of the path's capacity that is kept after an overflow.
	headroom = 0.95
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
	window   float64 // at least Reno's; the rest is borrowed
	cutAt    time.Time
	capacity float64 // the window at which a queue last began; zero if unknown
	dither   float64

	reno     reno
	rounds   rounds
	delay    delay
	evidence evidence
	drain    drain
	undo     undo
}

// undo is what there was before the last cut.
type undo struct {
	lost             int // the bytes that the cut answered, and that are still thought lost
	window, capacity float64
	reno             reno
	evidence         evidence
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
		window, rtt = min(window, c.drain.window), min(rtt, c.delay.base)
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
	c.redither(f)
	c.reconsider(f.Spurious)
	c.weighLoss(f)
	if f.Limited && f.AckedSent.After(c.cutAt) && !c.drain.active() {
		c.grow(float64(f.Acked))
	}
	c.watchQueue(f)
}

func (c *controller) restart(now time.Time) {
	c.reno = reno{window: minWindow, slowStart: true, cutAt: now}
	c.window, c.cutAt, c.capacity, c.drain = minWindow, now, 0, drain{}
	c.undo = undo{}
	c.evidence = evidence{penalty: c.evidence.penalty} // it may be another path that comes back
}

// redither sends a pair of packets early, about once a round trip. A full buffer drops
// the packets that come in bursts, so an even flow would leave all the loss to others.
func (c *controller) redither(f Feedback) {
	c.dither = -packet // the sender passes the window by up to a packet
	if c.delay.queue() > minTarget && rand.Float64()*c.window < float64(f.Acked) {
		c.dither = packet
	}
}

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

func (c *controller) grow(acked float64) {
	proven := c.window < maxUnproven*c.rounds.delivered()
	switch {
	case proven && c.reno.slowStart && c.delay.rising():
		c.reno.grow(acked/4, c.window, c.alpha()) // RFC 9406's conservative slow start
	case proven:
		c.reno.grow(acked, c.window, c.alpha())
	}
	if !c.reno.slowStart && c.delay.known() {
		c.borrow(acked, proven)
	}
	c.window = min(max(c.window, c.reno.window), maxWindow)
}

// alpha is how many packets a round trip adds to Reno's window. quic-go adds one. CUBIC adds
// about half of one on a short path (RFC 9438, 4.3), so where the two may meet in a queue, this adds less.
func (c *controller) alpha() float64 {
	if c.delay.peak-c.delay.base < minTarget {
		return 1
	}
	return min(max(c.delay.base.Seconds()/0.08, 0.6), 1)
}

// borrow steers the window towards the one that keeps the queue at its target.
func (c *controller) borrow(acked float64, proven bool) {
	queue, target := c.delay.queue(), c.target()
	share := acked / c.window // of a round trip
	switch {
	case queue > target:
		c.evidence.queueRose()
		if c.capacity > 0 || c.delay.stands() {
			c.capacity = c.delay.capacity()
		}
		wanted := c.delay.capacity() * (1 + target.Seconds()/c.delay.base.Seconds())
		c.window -= max(0, c.window-wanted) * min(1, 2*share)
	case proven && c.evidence.verdict == onTrial:
		c.window += share * c.step()
	case proven && c.evidence.allowsBorrowing():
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

// rounds counts the bytes that were acknowledged in this round trip and the one before.
type rounds struct {
	start             time.Time
	current, previous float64
}

func (r *rounds) add(f Feedback) {
	if f.Acked > 0 && !f.AckedSent.Before(r.start) {
		r.start, r.previous, r.current = f.Now, r.current, 0
	}
	r.current += float64(f.Acked)
}

func (r *rounds) delivered() float64 { return max(r.previous, r.current) }
