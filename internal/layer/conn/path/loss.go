package path

// Loss detection and the probe timeout (RFC 9002, section 6).

import (
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/base/ranges"
)

const (
	// A packet is lost once one is acknowledged whose number is higher by the packet threshold.
	minPacketThreshold = 3 // kPacketThreshold
	maxPacketThreshold = 512
	// maxLostPackets is how many are remembered, to detect that a loss was spurious.
	maxLostPackets = 256
	// blackoutPTOs is how many PTOs in a row make a blackout, which takes the place of the
	// RFC's persistent congestion.
	blackoutPTOs = 4
	// maxBackoff bounds the doublings of the PTO, only to keep clear of overflow.
	maxBackoff = 20
	// maxProbePackets is how many may pass the window after a PTO: a ping, and two resends.
	maxProbePackets = 3
)

// A lostPacket was declared lost, and may yet be acknowledged.
type lostPacket struct {
	number   uint64
	timeSent time.Time
	size     uint16
	acked    bool
}

// detectLostPackets takes out of flight the packets that have passed either threshold (A.10),
// and adds them to f and sizes.
func (r *recovery) detectLostPackets(f *congestion.Feedback, sizes *packetSizes) {
	lossDelay := max(max(r.rtt.smoothed, r.rtt.latest)*9/8, granularity) + r.extraLossDelay
	r.lossTime = time.Time{}
	r.trim()
	for r.firstNumber < r.largestAcked && r.sentPackets.Len() > 0 {
		number, p := r.firstNumber, r.sentPackets.At(0)
		byPacketThreshold := r.largestAcked >= number+r.packetThreshold
		if lossTime := p.timeSent.Add(lossDelay); !byPacketThreshold && lossTime.After(f.Now) {
			r.lossTime = lossTime
			return
		}
		if r.trace != nil {
			r.trace.packetLost(number, byPacketThreshold)
		}
		r.onPacketLost(number, p, f, sizes)
		r.trim()
	}
}

func (r *recovery) onPacketLost(number uint64, p *sentPacket, f *congestion.Feedback, sizes *packetSizes) {
	r.packetsLost++
	r.removeFromFlight(p, false)
	if p.onEarlierPath() {
		return
	}
	if r.lostPackets.Len() == maxLostPackets {
		r.lostPackets.Drop()
	}
	r.lostPackets.Push(lostPacket{number: number, timeSent: p.timeSent, size: p.size})
	f.Lost += int(p.size)
	f.LostSent = p.timeSent
	if number == 0 || number != r.lostEnd {
		f.LossBursts++
	}
	r.lostEnd = number + 1
	sizes.maxLost = max(sizes.maxLost, int(p.size))
	if int(p.size) > sizes.maxLost-padWithin {
		sizes.lostNearMax++
	}
}

// detectSpuriousLoss returns the bytes of the packets that were declared lost and are now
// acknowledged. It raises both thresholds so that the same reordering would pass.
func (r *recovery) detectSpuriousLoss(now time.Time, acked ranges.Set) (spurious int) {
	for r.lostPackets.Len() > 0 && now.Sub(r.lostPackets.At(0).timeSent) > 3*r.rtt.pto() {
		r.lostPackets.Drop()
	}
	for i := range r.lostPackets.Len() {
		p := r.lostPackets.At(i)
		if p.acked || !acked.Has(p.number) {
			continue
		}
		p.acked = true
		r.packetsLost--
		spurious += int(p.size)
		reordering := max(r.largestAcked, acked.End()-1) - p.number
		r.packetThreshold = min(max(r.packetThreshold, reordering+2), maxPacketThreshold) // with one to spare
		r.extraLossDelay = min(max(r.extraLossDelay, now.Sub(p.timeSent)-r.rtt.smoothed), r.rtt.smoothed)
	}
	return spurious
}

// lossDetectionTimer returns when to call onLossDetectionTimeout (A.8), or zero for never.
func (r *recovery) lossDetectionTimer() time.Time {
	if !r.lossTime.IsZero() || r.bytesInFlight == 0 {
		return r.lossTime
	}
	return r.lastAckElicitingSent.Add(r.rtt.pto()<<min(r.ptoCount, maxBackoff) + r.lazyDelay())
}

// onLossDetectionTimeout is A.9. After a PTO the caller must send a ping. The oldest messages in
// flight are then reported lost, though their packets are not, so that the probes can resend them.
func (r *recovery) onLossDetectionTimeout(now time.Time) (sizes packetSizes, isPTO bool) {
	f := congestion.Feedback{Now: now}
	if !r.lossTime.IsZero() {
		r.detectLostPackets(&f, &sizes)
		r.updateController(&f)
		return sizes, false
	}
	r.ptoCount++
	if r.trace != nil {
		r.trace.ptoCountUpdated(r.ptoCount)
	}
	f.Blackout = r.ptoCount == blackoutPTOs
	r.updateController(&f)
	r.probesLeft = 1 // the ping
	for i := 0; i < r.sentPackets.Len() && r.probesLeft < maxProbePackets; i++ {
		hadMessages := r.settleReceipts(r.sentPackets.At(i), false)
		if hadMessages {
			r.probesLeft++
		}
	}
	return sizes, true
}
