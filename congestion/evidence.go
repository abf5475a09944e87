package congestion

import "time"

// Losses are weighed once a round trip at most. These count such losses.
const (
	// minScore is how many more of them must have met no queue than a full one, for a trial.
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
	// vindication is how many bursts with no overflow wipe out the penalty.
	vindication = 200
)

// A verdict is what losses are taken for.
//
//	congestive <-> unexplained -> onTrial -> random
//
// Losses with no queue lead to the right, and those at a full queue back to the left.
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

// A cause is the state of the queue at a loss.
type cause int

const (
	noQueue   cause = iota
	ownQueue        // one that a borrower raised, which says nothing of the loss
	fullQueue       // or one that others keep
)

// evidence is the case for ignoring losses.
type evidence struct {
	verdict        verdict
	score, penalty int
	background     lossRate      // while the sender was no faster than Reno
	excess         float64       // losses beyond those allowed, as a cumulative sum
	depth          time.Duration // the queue that the trial must raise, or did
	survived       int           // bursts since the last trial that failed
}

func (e *evidence) allowsBorrowing() bool { return e.verdict != unexplained }

func (e *evidence) excusesLoss() bool { return e.verdict >= onTrial }

// weigh takes the first loss of a round trip, and the longest queue of late.
func (e *evidence) weigh(cause cause, borrowing bool, peak time.Duration) {
	if !borrowing {
		e.background.lose()
	}
	needed := minScore + e.penalty
	if cause == noQueue {
		e.score = min(e.score+1, needed+scoreMargin)
	}
	if cause == fullQueue {
		e.score = max(e.score-1, 0)
	}
	plausible := e.score >= needed && e.background.value() < maxBackground
	switch {
	case plausible && e.excusesLoss():
	case plausible:
		e.verdict, e.depth = onTrial, max(peak, 0)+visibleQueue
	case cause == noQueue:
		e.verdict, e.excess = unexplained, 0
	default:
		e.verdict, e.excess = congestive, 0
	}
}

// watch counts what became of a borrower's packets. It is allowed half as much loss
// again as the background, and three points, for that was measured from few losses.
// A burst counts as one loss, and a quarter for each further packet.
func (e *evidence) watch(acked, lost float64, bursts int) {
	if !e.excusesLoss() {
		return
	}
	allowed := min(1.5*e.background.value()+0.03, maxAllowed)
	losses := float64(bursts) + max(lost-float64(bursts), 0)/4
	e.excess = max(0, e.excess+losses-allowed*acked)
	e.survived += bursts
	if e.survived > vindication {
		e.penalty = 0
	}
}

// excessive allows for more bad luck where there is more loss.
func (e *evidence) excessive() bool {
	return e.excess > maxExcess*(1+10*min(e.background.value(), maxBackground))
}

// overflowed takes an excess of loss, which is no surprise if a queue came with it.
func (e *evidence) overflowed(queue time.Duration) {
	if queue > e.depth {
		e.queueRose()
		e.excess = 0
		return
	}
	penalty := min(4*e.penalty+firstPenalty, maxPenalty)
	if e.survived > vindication { // it may be a bad moment, and not another path
		penalty = 0
	}
	*e = evidence{verdict: unexplained, penalty: penalty, background: e.background}
}

// queueRose ends a trial, if there is one, in favour of random loss.
func (e *evidence) queueRose() {
	if e.verdict == onTrial {
		e.verdict, e.score = random, minScore+e.penalty+scoreMargin
	}
}

// A lossRate is the chance that a packet begins a burst of loss, over about the last 32.
type lossRate struct{ packets, losses float64 }

func (r *lossRate) add(packets float64) { r.packets += packets }

func (r *lossRate) lose() {
	const keep = 1 - 1.0/32
	r.packets, r.losses = keep*r.packets+1, keep*r.losses+1
}

func (r *lossRate) value() float64 { return r.losses / (r.packets + 1) }
