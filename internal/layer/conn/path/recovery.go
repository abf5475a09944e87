package path

// The sender's half of RFC 9002, under the names of its appendix A. This file records what is
// sent and what is acknowledged; loss.go has loss detection and the probe timeout (PTO).

import (
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
)

const (
	// minOutstanding is how many packets may be on record, however small the buffers are.
	minOutstanding = 16384

	fullPacket  = 1400
	shortPacket = 512 // two such fit a packet, so a busy sender sends few
	// urgentExtra is how far an urgent message may pass the window and the pacer.
	urgentExtra = 4 * fullPacket
)

// recovery is the record of the packets that were sent. It has no clock and does no I/O.
type recovery struct {
	controller congestion.Controller
	rtt        rttStats
	pacer      pacer
	skips      skips
	buffer     int // the most that the connection may hold, in bytes

	// sentPackets begins with the oldest packet in flight, whose number is firstNumber.
	sentPackets queue.Ring[sentPacket]
	firstNumber uint64
	// receipts has those of sentPackets, and then those of the open packet. They are
	// indexed from the start of the connection.
	receipts     queue.Ring[message.Receipt]
	firstReceipt uint64 // the index of the front one
	openReceipt  uint64 // the index of the open packet's first

	bytesInFlight        int
	largestAcked         uint64 // 0 also before the first acknowledgement
	lastAckElicitingSent time.Time
	lastWasLazy          bool
	lazyEnd              uint64 // one above the last lazy packet
	limitedUntil         uint64 // packets below this number were sent while the controller held the sender back
	usualSize            int    // of the largest recent packet

	lossTime    time.Time // when the oldest packet will pass the time threshold; zero if none waits for that
	ptoCount    int
	probesLeft  int    // packets that may pass the window, after a PTO
	lostEnd     uint64 // one above the last packet that was declared lost
	lostPackets queue.Ring[lostPacket]
	lossGap     lossGap
	// A spurious loss raises these two, for a path that reorders.
	packetThreshold uint64
	extraLossDelay  time.Duration

	packetsSent, packetsLost uint64
	trace                    *trace // nil unless there is a qlog
}

type sentPacket struct {
	timeSent      time.Time
	firstReceipt  uint64
	priorInFlight uint32 // the bytes that were in flight already
	receiptCount  uint16
	size          uint16 // zero if it left on an earlier path
	inFlight      bool
}

// onEarlierPath reports whether a packet in flight left before the path changed. Its messages
// still wait for its fate, but that says nothing about the path in use (RFC 9000, 9.4).
func (p *sentPacket) onEarlierPath() bool { return p.size == 0 }

// packetSizes is what an acknowledgement or a timeout showed, for detecting an MTU black hole.
type packetSizes struct {
	maxAcked, maxLost int
	lostNearMax       int // how many packets of about maxLost bytes were lost
}

// reset forgets what is known of the path. If rtt is not zero, it is the first sample.
func (r *recovery) reset(now time.Time, controller congestion.Controller, rtt time.Duration) {
	r.controller = controller
	r.rtt = rttStats{smoothed: initialRTT, variance: initialRTT / 2}
	r.packetThreshold = minPacketThreshold
	r.extraLossDelay = 0
	r.usualSize = fullPacket
	r.pacer = pacer{}
	r.ptoCount = 0
	r.probesLeft = 0
	r.lossTime = time.Time{}
	r.lostPackets = queue.Ring[lostPacket]{}
	r.lossGap = lossGap{}
	r.bytesInFlight = 0
	for i := range r.sentPackets.Len() {
		r.sentPackets.At(i).size = 0
	}
	if rtt > 0 {
		r.rtt.update(now, rtt, 0)
	}
}

// maxOutstanding is how many packets may be on record before Room says no: enough for the largest
// window that a buffer like ours grants. Ack-only packets are sent regardless, and the connection
// fails once there are minOutstanding more.
func (r *recovery) maxOutstanding() int {
	return max(minOutstanding, r.buffer/8/baseMTU)
}

func (r *recovery) nextNumber() uint64 { return r.firstNumber + uint64(r.sentPackets.Len()) }

func (r *recovery) packet(number uint64) *sentPacket {
	return r.sentPackets.At(int(number - r.firstNumber))
}

// skipNumberIfDue leaves the next packet number out now and then, and reports whether it did.
func (r *recovery) skipNumberIfDue() bool {
	skipped := r.skips.skipIfDue(r.nextNumber(), r.sentPackets.Len())
	if skipped {
		r.onPacketSent(time.Time{}, 0, false)
	}
	return skipped
}

// addReceipt adds a receipt to the open packet.
func (r *recovery) addReceipt(receipt message.Receipt) {
	if receipt.To != nil {
		r.receipts.Push(receipt)
	}
}

// onPacketSent records the open packet (A.5).
func (r *recovery) onPacketSent(now time.Time, size int, inFlight bool) {
	receiptsEnd := r.firstReceipt + uint64(r.receipts.Len())
	p := r.sentPackets.Add()
	p.timeSent = now
	p.firstReceipt = r.openReceipt
	p.receiptCount = uint16(receiptsEnd - r.openReceipt)
	p.priorInFlight = uint32(r.bytesInFlight)
	p.size = uint16(size)
	p.inFlight = inFlight
	r.openReceipt = receiptsEnd
	if !inFlight {
		r.trim()
		return
	}
	r.bytesInFlight += size
	r.usualSize = max(size, r.usualSize-r.usualSize/64)
	r.pacer.spend(size)
	r.lastAckElicitingSent = now
	r.lastWasLazy = r.lazyEnd == r.nextNumber()
	r.probesLeft = max(0, r.probesLeft-1)
	r.packetsSent++
}

// canSend reports whether a message may be sent, given the bytes pending in the open packet.
// If it is the pacer that forbids it, resumeAt is when to try again.
func (r *recovery) canSend(now time.Time, pending int, need message.Props) (ok bool, resumeAt time.Time) {
	if r.sentPackets.Len() >= r.maxOutstanding() {
		return false, time.Time{}
	}
	if !need.Has(message.CongestionControl) || r.probesLeft > 0 && pending == 0 {
		return true, time.Time{}
	}
	if need.Has(Urgent) {
		pending -= urgentExtra
	}
	if r.bytesInFlight+pending >= r.controller.Window() {
		r.limitedUntil = r.nextNumber() + 1
		return false, time.Time{}
	}
	if r.pacer.allows(now, pending) {
		return true, time.Time{}
	}
	r.pacer.refill(now, r.controller.Rate(r.rtt.smoothed), r.rtt.queueDelay(), r.bytesInFlight == 0)
	if r.pacer.allows(now, pending) {
		return true, time.Time{}
	}
	r.limitedUntil = r.nextNumber() + 1
	return false, r.pacer.scheduleRetry(pending)
}

// onAckReceived takes an ack frame (A.7). The set must not be empty, nor hold a number yet to be sent.
func (r *recovery) onAckReceived(now time.Time, acked ranges.Set, ackDelay time.Duration) packetSizes {
	var sizes packetSizes
	f := congestion.Feedback{Now: now}
	f.Spurious = r.detectSpuriousLoss(now, acked)
	for _, span := range acked {
		for number := max(span.Lo, r.firstNumber); number < span.Hi; number++ {
			p := r.packet(number)
			if !p.inFlight {
				continue
			}
			if p.onEarlierPath() {
				r.removeFromFlight(p, true)
				continue
			}
			f.Acked += int(p.size)
			f.AckedSent = p.timeSent
			f.Limited = f.Limited || number < r.limitedUntil
			sizes.maxAcked = max(sizes.maxAcked, int(p.size))
			r.ptoCount = 0
			r.removeFromFlight(p, true)
		}
	}
	largest := acked.End() - 1
	largestIsNew := largest > r.largestAcked || r.largestAcked == 0
	if largestIsNew && f.Acked > 0 {
		r.sampleRTT(&f, r.packet(largest), ackDelay)
	}
	r.largestAcked = max(r.largestAcked, largest)
	r.detectLostPackets(&f, &sizes)
	r.updateController(&f)
	return sizes
}

// sampleRTT times the largest packet that was acknowledged. That may be an ack-only packet
// (section 5.1): at an end that only receives, it nearly always is.
func (r *recovery) sampleRTT(f *congestion.Feedback, p *sentPacket, ackDelay time.Duration) {
	sample, usualDelay := f.Now.Sub(p.timeSent), min(ackDelay, maxAckDelay) // section 5.3
	if r.lazyEnd > r.firstNumber && ackDelay < sample {                     // the peer was asked to take longer
		sample -= ackDelay - usualDelay
	}
	r.rtt.update(f.Now, sample, usualDelay)
	f.RTT = max(r.rtt.latest-usualDelay, r.rtt.min)
	f.RTTShort = int(p.size) < max(shortPacket, r.usualSize*3/4)
	f.InFlight = int(p.priorInFlight) + int(p.size)
}

// updateController passes f on, unless it is empty.
func (r *recovery) updateController(f *congestion.Feedback) {
	if f.Acked == 0 && f.Lost == 0 && f.Spurious == 0 && !f.Blackout {
		return
	}
	r.lossGap.add(f.Acked, f.LossBursts)
	r.controller.Update(*f)
	if r.trace != nil {
		r.trace.metricsUpdated(r)
	}
}

// removeFromFlight is for a packet that was acknowledged, or declared lost.
func (r *recovery) removeFromFlight(p *sentPacket, arrived bool) {
	p.inFlight = false
	r.bytesInFlight -= int(p.size)
	r.settleReceipts(p, arrived)
}

// settleReceipts settles each of the packet's receipts once, and reports whether any was left.
func (r *recovery) settleReceipts(p *sentPacket, arrived bool) (anyLeft bool) {
	for i := range uint64(p.receiptCount) {
		slot := r.receipts.At(int(p.firstReceipt + i - r.firstReceipt))
		receipt := *slot
		*slot = message.Receipt{}
		anyLeft = anyLeft || receipt.To != nil
		receipt.Settle(arrived)
	}
	return anyLeft
}

// trim forgets the packets before the oldest that is in flight.
func (r *recovery) trim() {
	for r.sentPackets.Len() > 0 && !r.sentPackets.At(0).inFlight {
		r.firstNumber++
		for range r.sentPackets.At(0).receiptCount {
			r.receipts.Drop()
			r.firstReceipt++
		}
		r.sentPackets.Drop()
	}
}

// shrink frees the memory that a busy spell has left.
func (r *recovery) shrink() {
	r.sentPackets.Shrink()
	r.receipts.Shrink()
	r.lostPackets = queue.Ring[lostPacket]{}
}
