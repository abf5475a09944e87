package missivetest

import (
	"math"
	"time"
)

// CoDel's usual settings (RFC 8289).
const (
	codelTarget   = 5 * time.Millisecond
	codelInterval = 100 * time.Millisecond
	fullFrame     = 1500
)

// A queue is where packets wait to be sent at a link's rate. It stores none of them: as it
// is first in, first out, a packet's departure time, or its drop, is known when it arrives.
type queue struct {
	rate, buffer, bucket int
	useCoDel             bool

	idleAt time.Duration // when it will be empty, or a policer's bucket full
	codel  codel
}

func (q *queue) set(l Link) {
	q.rate = l.BitsPerSecond
	q.buffer = l.Buffer
	q.bucket = l.Bucket
	q.useCoDel = l.CoDel
	if q.buffer == 0 {
		q.buffer = max(q.bytesIn(2*l.Delay), 64<<10)
	}
}

func (q *queue) bytesIn(d time.Duration) int {
	return int(d.Seconds() * float64(q.rate) / 8)
}

func (q *queue) timeFor(size int) time.Duration {
	if q.rate == 0 {
		return 0
	}
	return time.Duration(size) * 8 * time.Second / time.Duration(q.rate)
}

// drops reports whether a datagram that comes now is dropped.
func (q *queue) drops(now time.Duration, size int) bool {
	wait := max(q.idleAt-now, 0)
	ahead := q.bytesIn(wait)
	switch {
	case q.bucket > 0:
		return ahead+size > q.bucket
	case ahead > 0 && ahead+size > q.buffer:
		return true
	}
	return q.useCoDel && q.codel.drops(now+wait, wait > max(codelTarget, q.timeFor(fullFrame)))
}

// add takes size bytes, and returns when they will have left.
func (q *queue) add(now time.Duration, size int) time.Duration {
	q.idleAt = max(q.idleAt, now) + q.timeFor(size)
	if q.bucket > 0 { // only TCP, which cannot be dropped, ever waits for tokens
		return max(now, q.idleAt-q.timeFor(q.bucket))
	}
	return q.idleAt
}

// codel drops packets, ever more often, once their wait has been over the target
// for a whole interval.
type codel struct {
	dropFrom         time.Duration // zero while the wait is under the target
	dropping         bool
	dropNext         time.Duration
	count, lastCount int
}

// drops reports whether a packet is dropped, given when it leaves the queue.
func (c *codel) drops(at time.Duration, overTarget bool) bool {
	switch {
	case !overTarget:
		c.dropFrom = 0
		c.dropping = false
		return false
	case c.dropFrom == 0:
		c.dropFrom = at + codelInterval
		return false
	case at < c.dropFrom, c.dropping && at < c.dropNext:
		return false
	case c.dropping:
		c.count++
	default:
		c.begin(at)
	}
	c.dropNext += time.Duration(float64(codelInterval) / math.Sqrt(float64(c.count)))
	return true
}

// begin starts dropping, at the pace that was needed last time if that was recent.
func (c *codel) begin(at time.Duration) {
	needed := c.count - c.lastCount
	c.count = 1
	if needed > 1 && at-c.dropNext < 16*codelInterval {
		c.count = needed
	}
	c.dropping = true
	c.dropNext = at
	c.lastCount = c.count
}
