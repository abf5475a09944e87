package congestion

import "time"

// These count loss events, of which there is at most one a round trip.
const (
	// minScore is how many more must have met no queue than a full one before a trial begins.
	minScore = 3
	// scoreMargin is how far past that the score may run.
	scoreMargin = 8
	// Each trial that fails puts the next off for firstPenalty, then four times as many.
	firstPenalty, maxPenalty = 12, 1000
)

const (
	// maxBackground is the most loss that can pass for random, and maxNoisyBackground
	// the most that can where the delay is uneven too.
	maxBackground, maxNoisyBackground = 0.14, 0.04
	// maxAllowed is the most loss that is ever ridden out, for each packet delivered.
	maxAllowed = 0.16
	// maxExcess is how many losses beyond those allowed make an overflow.
	maxExcess = 8
	// forgiveAfter is how many bursts of loss, with no overflow, clear the penalty.
	forgiveAfter = 200
)

// A verdict is what the controller believes causes the losses.
//
//	congestive <-> unexplained <-> onTrial -> random
//	     ^              ^                       |
//	     +--------------+-----------------------+
//
// Losses with no queue lead to the right. Those at a full queue lead back to congestive, and
// an excess of loss with no queue back to unexplained.
// But a policer, or a buffer too small to show, drops packets with no queue too. So a
// trial sends ever faster until one of two things happens. Either a queue stands, longer
// than any that the losses met: no buffer was full, and they were random. Or the loss
// rises first, and they were congestion.
type verdict int

const (
	congestive  verdict = iota // borrow, and retreat at a loss
	unexplained                // do not borrow
	onTrial                    // borrow until a queue rises, in spite of loss
	random                     // borrow in spite of loss
)

// A queueState is what the bottleneck's queue seemed to be at a loss.
type queueState int

const (
	noQueue   queueState = iota
	ownQueue             // raised by borrowing, so it says nothing about the loss
	fullQueue            // overflowing, or kept by other flows
)

// evidence is what is known about whether the losses are random.
type evidence struct {
	verdict       verdict
	score         int           // loss events that met no queue, less those that met a full one
	penalty       int           // added to the score that a trial needs
	background    lossRate      // while the sender was no faster than Reno
	excess        float64       // losses beyond those allowed, as a cumulative sum
	depth         time.Duration // the queue that the trial must raise, or did
	burstsIgnored int           // bursts of loss that were ignored since a trial last failed
}

func (e *evidence) allowsBorrowing() bool { return e.verdict != unexplained }

func (e *evidence) ignoresLoss() bool { return e.verdict >= onTrial }

// onLossEvent updates the verdict for the first loss of a round trip. peak is the longest recent queue.
func (e *evidence) onLossEvent(queue queueState, borrowing bool, peak time.Duration) {
	if !borrowing {
		e.background.addLoss()
	}
	needed := minScore + e.penalty
	if queue == noQueue {
		e.score = min(e.score+1, needed+scoreMargin)
	}
	if queue == fullQueue {
		e.score = max(e.score-1, 0)
	}
	plausible := e.score >= needed && e.background.value() < maxBackground
	switch {
	case plausible && e.ignoresLoss():
	case plausible:
		e.verdict = onTrial
		e.depth = max(peak, 0) + visibleQueue
	case queue == noQueue:
		e.verdict = unexplained
		e.excess = 0
	default:
		e.verdict = congestive
		e.excess = 0
	}
}

// countWhileBorrowing counts packets that were acknowledged or lost while borrowing. The loss allowed is
// 1.5 times the background plus three points, because that was measured from few losses.
// A burst counts as one loss, and a quarter for each further packet.
func (e *evidence) countWhileBorrowing(acked, lost float64, bursts int) {
	if !e.ignoresLoss() {
		return
	}
	allowed := min(1.5*e.background.value()+0.03, maxAllowed)
	losses := float64(bursts) + max(lost-float64(bursts), 0)/4
	e.excess = max(0, e.excess+losses-allowed*acked)
	e.burstsIgnored += bursts
	if e.burstsIgnored > forgiveAfter {
		e.penalty = 0
	}
}

// excessive allows for more bad luck where there is more loss.
func (e *evidence) excessive() bool {
	return e.excess > maxExcess*(1+10*min(e.background.value(), maxBackground))
}

// onExcessLoss takes an excess of loss. If the queue that a trial looks for came with it, the
// buffer is real and was merely full. Otherwise the losses were not random, and the trial has failed.
func (e *evidence) onExcessLoss(queue time.Duration) {
	if queue > e.depth {
		e.onQueueRise()
		e.excess = 0
		return
	}
	penalty := min(4*e.penalty+firstPenalty, maxPenalty)
	if e.burstsIgnored > forgiveAfter { // it may be a bad moment, and not another path
		penalty = 0
	}
	*e = evidence{verdict: unexplained, penalty: penalty, background: e.background}
}

// onQueueRise ends a trial, if there is one, in favour of random loss.
func (e *evidence) onQueueRise() {
	if e.verdict == onTrial {
		e.verdict = random
		e.score = minScore + e.penalty + scoreMargin
	}
}

// A lossRate is the chance that a packet begins a burst of loss, over about the last 32.
type lossRate struct{ packets, losses float64 }

func (r *lossRate) add(packets float64) { r.packets += packets }

func (r *lossRate) addLoss() {
	const keep = 1 - 1.0/32
	r.packets = keep*r.packets + 1
	r.losses = keep*r.losses + 1
}

func (r *lossRate) value() float64 { return r.losses / (r.packets + 1) }
