package path

import (
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
)

const (
	// A packet is lost once this many later ones have arrived, or more if the path reorders.
	minReordering = 3
	maxReordering = 512
	maxDoubted    = 256
	blackoutAfter = 4  // timeouts
	maxBackoff    = 20 // doublings, which is only to keep clear of overflow
	maxInFlight   = 16384
	maxRecorded   = 2 * maxInFlight // with the bare acknowledgements among them
	fullPacket    = 1400
	shortPacket   = 512 // two such fit a packet, so a busy sender sends few
	// urgentExtra is how far an urgent message may pass the window and the pace.
	urgentExtra = 4 * fullPacket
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
	lostEnd  uint64 // one above the last packet that was declared lost
	skips    skips

	usualSize int // the largest packet of late

	doubted    queue.Ring[doubt]
	reordering uint64
	slack      time.Duration // added to the time threshold

	pacer pacer

	sent, lost uint64
	trace      *trace // nil unless there is a qlog
}

type sentPacket struct {
	at       time.Time
	receipts uint64 // the first
	behind   uint32 // the bytes that were in flight already
	count    uint16
	size     uint16
	inFlight bool
}

// A doubt is a packet that was declared lost, and may yet be acknowledged.
type doubt struct {
	number    uint64
	at        time.Time
	size      uint16
	disproved bool
}

// An outcome is what an acknowledgement or a timeout showed about packet sizes.
type outcome struct {
	largestAcked int
	largestLost  int
	lost         int // packets of about that size
}

// reset forgets what is known of the path, but for a round trip if that is not zero.
func (r *recovery) reset(now time.Time, controller congestion.Controller, rtt time.Duration) {
	r.controller, r.rtt = controller, roundTrip{smoothed: initialRTT, variance: initialRTT / 2}
	r.reordering, r.slack, r.usualSize = minReordering, 0, fullPacket
	if rtt > 0 {
		r.rtt.sample(now, rtt, 0)
	}
}

func (r *recovery) next() uint64 { return r.first + uint64(r.packets.Len()) }

// skip leaves the next number out if that is due, and reports whether it did.
func (r *recovery) skip() bool {
	due := r.skips.due(r.next(), r.packets.Len())
	if due {
		r.add(time.Time{}, 0, false)
	}
	return due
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
	p.behind, r.claimed = uint32(r.inFlight), end
	if !tracked {
		r.trim()
		return
	}
	r.inFlight += size
	r.usualSize = max(size, r.usualSize-r.usualSize/64)
	r.pacer.spend(size)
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
	if need.Has(Urgent) {
		open -= urgentExtra
	}
	if r.inFlight+open >= r.controller.Window() {
		r.limited = r.next() + 1
		return false, time.Time{}
	}
	if r.pacer.has(now, open) {
		return true, time.Time{}
	}
	r.pacer.refill(now, r.controller.Rate(r.rtt.smoothed), r.rtt.queue(), r.inFlight == 0)
	if r.pacer.has(now, open) {
		return true, time.Time{}
	}
	r.limited = r.next() + 1
	return false, r.pacer.wait(open)
}

func (r *recovery) acknowledge(now time.Time, set ranges.Set, delay time.Duration) outcome {
	var o outcome
	f := congestion.Feedback{Now: now}
	f.Spurious = r.reconsider(now, set)
	for _, span := range set {
		for number := max(span.Lo, r.first); number < span.Hi; number++ {
			p := r.packets.At(int(number - r.first))
			if !p.inFlight {
				continue
			}
			f.Acked, f.AckedSent, f.Limited = f.Acked+int(p.size), p.at, f.Limited || number < r.limited
			o.largestAcked, r.timeouts = max(o.largestAcked, int(p.size)), 0
			r.land(p, true)
		}
	}
	if f.Acked > 0 && set.End() > r.ackedEnd {
		r.sampleRTT(&f, r.packets.At(int(set.End()-1-r.first)), delay)
	}
	r.ackedEnd = max(r.ackedEnd, set.End())
	r.detectLoss(&f, &o)
	return o
}

// sampleRTT times the highest packet that was acknowledged. That may be a bare
// acknowledgement (RFC 9002, 5.1): at an end that only receives, it nearly always is.
func (r *recovery) sampleRTT(f *congestion.Feedback, p *sentPacket, delay time.Duration) {
	r.rtt.sample(f.Now, f.Now.Sub(p.at), delay)
	f.RTT = max(r.rtt.latest-delay, r.rtt.least)
	f.RTTShort = int(p.size) < max(shortPacket, r.usualSize*3/4)
	f.InFlight = int(p.behind) + int(p.size)
}

// reconsider widens the thresholds if a packet that was declared lost has arrived,
// and returns the bytes of all such.
func (r *recovery) reconsider(now time.Time, set ranges.Set) (spurious int) {
	for r.doubted.Len() > 0 && now.Sub(r.doubted.At(0).at) > 3*r.rtt.timeout() {
		r.doubted.Pop()
	}
	for i := range r.doubted.Len() {
		if d := r.doubted.At(i); !d.disproved && set.Has(d.number) {
			d.disproved = true
			r.lost--
			spurious += int(d.size)
			r.reordering = min(max(r.reordering, max(r.ackedEnd, set.End())-d.number+1), maxReordering)
			r.slack = min(max(r.slack, now.Sub(d.at)-r.rtt.smoothed), r.rtt.smoothed)
		}
	}
	return spurious
}

func (r *recovery) detectLoss(f *congestion.Feedback, o *outcome) {
	patience := max(max(r.rtt.smoothed, r.rtt.latest)*9/8, granularity) + r.slack
	r.lossAt = time.Time{}
	for r.trim(); r.first < r.ackedEnd && r.packets.Len() > 0; r.trim() {
		p := r.packets.At(0)
		overtaken := r.ackedEnd-r.first > r.reordering
		if due := p.at.Add(patience); !overtaken && due.After(f.Now) {
			r.lossAt = due
			break
		}
		if r.trace != nil {
			r.trace.lost(r.first, overtaken)
		}
		if r.doubted.Len() == maxDoubted {
			r.doubted.Pop()
		}
		r.doubted.Push(doubt{number: r.first, at: p.at, size: p.size})
		f.Lost, f.LostSent = f.Lost+int(p.size), p.at
		if r.first == 0 || r.first != r.lostEnd {
			f.LossBursts++
		}
		r.lostEnd = r.first + 1
		o.largestLost = max(o.largestLost, int(p.size))
		if int(p.size) > o.largestLost-padWithin {
			o.lost++
		}
		r.lost++
		r.land(p, false)
	}
	if f.Acked > 0 || f.Lost > 0 || f.Spurious > 0 {
		r.update(*f)
	}
}

func (r *recovery) update(f congestion.Feedback) {
	r.controller.Update(f)
	if r.trace != nil {
		r.trace.metrics(r)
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
	return r.lastSent.Add(r.rtt.timeout() << min(r.timeouts, maxBackoff)) // RFC 9002, 6.2.1
}

// expire handles the deadline. After a timeout the oldest messages in flight are
// reported lost ahead of their packets, so that the probe can be their resending.
func (r *recovery) expire(now time.Time) (o outcome, timedOut bool) {
	if !r.lossAt.IsZero() {
		r.detectLoss(&congestion.Feedback{Now: now}, &o)
		return o, false
	}
	r.timeouts++
	if r.trace != nil {
		r.trace.timedOut(r.timeouts)
	}
	if r.timeouts == blackoutAfter {
		r.update(congestion.Feedback{Now: now, Blackout: true})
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
