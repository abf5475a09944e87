package path

import (
	"math/rand/v2"
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/prop"
	"github.com/missive/missive/internal/queue"
	"github.com/missive/missive/internal/ranges"
	"github.com/missive/missive/message"
)

const (
	initialRTT  = 100 * time.Millisecond
	granularity = time.Millisecond
	// maxTimeout caps the backoff, so that a peer that is back is soon found.
	maxTimeout = time.Second
	// A packet is lost once this many later ones have arrived, or more if the path reorders.
	minReordering = 3
	maxReordering = 512
	maxDoubted    = 256
	blackoutAfter = 4 // timeouts
	maxInFlight   = 16384
	maxRecorded   = 2 * maxInFlight // with the bare acknowledgements among them
	fullPacket    = 1400
	// Pacing lets out at once what the rate gives in burstTime, and at least minBurst.
	burstTime = 2 * time.Millisecond
	minBurst  = 4 * fullPacket
	// urgentExtra is how far an urgent message may pass the window and the pace.
	urgentExtra = 4 * fullPacket
	// A number is skipped every minSkip to maxSkip packets or so, the more often early on.
	minSkip, maxSkip = 256, 8192
)

// recovery is the record of the packets that were sent.
type recovery struct {
	controller congestion.Controller
	rtt        roundTrip

	packets  queue.Ring[sentPacket] // from number first on
	first    uint64
	receipts queue.Ring[message.Receipt] // of those packets, then of the open one
	popped   uint64                      // receipts
	claimed  uint64                      // receipts that belong to sent packets

	inFlight int
	ackedEnd uint64
	lastSent time.Time
	lossAt   time.Time
	timeouts int
	probes   int    // packets that may pass the window, after a timeout
	limited  uint64 // the controller held the sender back until this packet

	skipped, skipAt uint64 // the last number that was left out, and the next; 0 if none

	doubted    queue.Ring[doubt]
	reordering uint64
	slack      time.Duration // added to the time threshold

	tokens   float64
	tokensAt time.Time

	sent, lost uint64
}

type sentPacket struct {
	at       time.Time
	receipts uint64 // the first
	count    uint16
	size     uint16
	inFlight bool
}

// A doubt is a packet that was declared lost, and may yet be acknowledged.
type doubt struct {
	number    uint64
	at        time.Time
	disproved bool
}

// An outcome is what an acknowledgement or a timeout showed about packet sizes.
type outcome struct {
	largestAcked int
	largestLost  int
	lost         int // packets of about that size
}

type roundTrip struct {
	smoothed, variance, latest, least time.Duration
	measured                          bool
}

func (r *roundTrip) sample(latest, ackDelay time.Duration) {
	if !r.measured {
		*r = roundTrip{latest, latest / 2, latest, latest, true}
		return
	}
	r.latest, r.least = latest, min(r.least, latest)
	if latest-ackDelay >= r.least {
		latest -= ackDelay
	}
	r.variance = (3*r.variance + (r.smoothed - latest).Abs()) / 4
	r.smoothed = (7*r.smoothed + latest) / 8
}

func (r *roundTrip) timeout() time.Duration {
	return r.smoothed + max(4*r.variance, granularity) + maxAckDelay
}

// reset forgets what is known of the path, but for a round trip if that is not zero.
func (r *recovery) reset(controller congestion.Controller, rtt time.Duration) {
	r.controller, r.rtt = controller, roundTrip{smoothed: initialRTT, variance: initialRTT / 2}
	r.reordering, r.slack = minReordering, 0
	if rtt > 0 {
		r.rtt.sample(rtt, 0)
	}
}

func (r *recovery) next() uint64 { return r.first + uint64(r.packets.Len()) }

// number returns the next packet's. Now and then it leaves one out, which only a
// peer that acknowledges what it has not seen will claim (RFC 9000, 21.4).
func (r *recovery) number() uint64 {
	if next := r.next(); next >= r.skipAt {
		if r.skipAt != 0 {
			r.skipped = next
			r.add(time.Time{}, 0, false)
		}
		period := min(max(next, minSkip), maxSkip)
		r.skipAt = next + period + rand.Uint64N(period)
	}
	return r.next()
}

// track adds a receipt to the open packet.
func (r *recovery) track(receipt message.Receipt) {
	if receipt.To != nil {
		r.receipts.Push(receipt)
	}
}

// add records the open packet as sent.
func (r *recovery) add(now time.Time, size int, tracked bool) {
	end := r.popped + uint64(r.receipts.Len())
	p := r.packets.Add()
	p.at, p.receipts, p.count, p.size, p.inFlight = now, r.claimed, uint16(end-r.claimed), uint16(size), tracked
	r.claimed = end
	if !tracked {
		r.trim()
		return
	}
	r.inFlight += size
	r.tokens -= float64(size)
	r.lastSent, r.probes = now, max(0, r.probes-1)
	r.sent++
}

// room reports whether a message may be sent, given the bytes in the open packet.
// If it is the pace that forbids it, resumeAt is when to try again.
func (r *recovery) room(now time.Time, open int, need message.Props) (ok bool, resumeAt time.Time) {
	if r.packets.Len() >= maxInFlight {
		return false, time.Time{}
	}
	if !need.Has(message.CongestionControl) || r.probes > 0 && open == 0 {
		return true, time.Time{}
	}
	if need.Has(prop.Urgent) {
		open -= urgentExtra
	}
	if r.inFlight+open >= r.controller.Window() {
		r.limited = r.next() + 1
		return false, time.Time{}
	}
	if r.tokens > float64(open) && now.Equal(r.tokensAt) {
		return true, time.Time{}
	}
	rate := max(r.controller.Rate(r.rtt.smoothed), fullPacket)
	burst := max(minBurst, rate*burstTime.Seconds())
	r.tokens, r.tokensAt = min(max(r.tokens, -burst)+rate*now.Sub(r.tokensAt).Seconds(), burst), now
	if r.tokens > float64(open) {
		return true, time.Time{}
	}
	r.limited = r.next() + 1
	return false, now.Add(max(time.Duration((float64(open)+fullPacket-r.tokens)/rate*float64(time.Second)), granularity/2))
}

func (r *recovery) acknowledge(now time.Time, set ranges.Set, delay time.Duration) outcome {
	var o outcome
	f := congestion.Feedback{Now: now}
	r.reconsider(now, set)
	for _, span := range set {
		for number := max(span.Lo, r.first); number < span.Hi; number++ {
			p := r.packets.At(int(number - r.first))
			if !p.inFlight {
				continue
			}
			if number+1 == set.End() && number >= r.ackedEnd {
				r.rtt.sample(now.Sub(p.at), delay)
				f.RTT = max(r.rtt.latest-delay, r.rtt.least)
			}
			f.Acked, f.AckedSent, f.Limited = f.Acked+int(p.size), p.at, f.Limited || number < r.limited
			o.largestAcked, r.timeouts = max(o.largestAcked, int(p.size)), 0
			r.land(p, true)
		}
	}
	r.ackedEnd = max(r.ackedEnd, set.End())
	r.detectLoss(&f, &o)
	return o
}

// reconsider widens the thresholds if a packet that was declared lost has arrived.
func (r *recovery) reconsider(now time.Time, set ranges.Set) {
	for r.doubted.Len() > 0 && now.Sub(r.doubted.At(0).at) > 3*r.rtt.timeout() {
		r.doubted.Pop()
	}
	for i := range r.doubted.Len() {
		if d := r.doubted.At(i); !d.disproved && set.Has(d.number) {
			d.disproved = true
			r.lost--
			r.reordering = min(max(r.reordering, max(r.ackedEnd, set.End())-d.number+1), maxReordering)
			r.slack = min(max(r.slack, now.Sub(d.at)-r.rtt.smoothed), r.rtt.smoothed)
		}
	}
}

func (r *recovery) detectLoss(f *congestion.Feedback, o *outcome) {
	patience := max(max(r.rtt.smoothed, r.rtt.latest)*9/8, granularity) + r.slack
	r.lossAt = time.Time{}
	for r.trim(); r.first < r.ackedEnd && r.packets.Len() > 0; r.trim() {
		p := r.packets.At(0)
		if due := p.at.Add(patience); r.ackedEnd-r.first <= r.reordering && due.After(f.Now) {
			r.lossAt = due
			break
		}
		if r.doubted.Len() == maxDoubted {
			r.doubted.Pop()
		}
		r.doubted.Push(doubt{number: r.first, at: p.at})
		f.Lost, f.LostSent = f.Lost+int(p.size), p.at
		if o.largestLost = max(o.largestLost, int(p.size)); int(p.size) > o.largestLost-padWithin {
			o.lost++
		}
		r.lost++
		r.land(p, false)
	}
	if f.Acked > 0 || f.Lost > 0 {
		r.controller.Update(*f)
	}
}

// land takes a packet out of flight.
func (r *recovery) land(p *sentPacket, arrived bool) {
	p.inFlight = false
	r.inFlight -= int(p.size)
	r.settle(p, arrived)
}

// settle reports whether the packet had any receipt left.
func (r *recovery) settle(p *sentPacket, arrived bool) (some bool) {
	for i := range uint64(p.count) {
		slot := r.receipts.At(int(p.receipts + i - r.popped))
		receipt := *slot
		*slot, some = message.Receipt{}, some || receipt.To != nil
		receipt.Settle(arrived)
	}
	return some
}

func (r *recovery) trim() {
	for r.packets.Len() > 0 && !r.packets.At(0).inFlight {
		r.first++
		for range r.packets.At(0).count {
			r.receipts.Drop()
			r.popped++
		}
		r.packets.Drop()
	}
}

func (r *recovery) deadline() time.Time {
	if !r.lossAt.IsZero() || r.inFlight == 0 {
		return r.lossAt
	}
	timeout := r.rtt.timeout()
	return r.lastSent.Add(max(timeout, min(timeout<<min(r.timeouts, 10), maxTimeout)))
}

// expire handles the deadline. After a timeout the oldest messages in flight are
// reported lost ahead of their packets, so that the probe can be their resending.
func (r *recovery) expire(now time.Time) (o outcome, timedOut bool) {
	if !r.lossAt.IsZero() {
		r.detectLoss(&congestion.Feedback{Now: now}, &o)
		return o, false
	}
	if r.timeouts++; r.timeouts == blackoutAfter {
		r.controller.Update(congestion.Feedback{Now: now, Blackout: true})
	}
	r.probes = 1 // the ping
	for i := 0; i < r.packets.Len() && r.probes < 3; i++ {
		if r.settle(r.packets.At(i), false) {
			r.probes++
		}
	}
	return o, true
}

// shrink frees what a busy spell has left.
func (r *recovery) shrink() {
	r.packets.Shrink()
	r.receipts.Shrink()
	r.doubted = queue.Ring[doubt]{}
}
