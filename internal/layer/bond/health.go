package bond

// Noticing that a path has stopped, well before its connection would. A path waits from when it
// has sent something until it gets an acknowledgement. After a third of its patience it is probed,
// and after all of it, it is failing. That ends nothing: it only has another path looked for.

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/route"
)

const (
	// reviewEvery is how often paths are looked at while anything is happening.
	reviewEvery = 100 * time.Millisecond
	// Patience is at least minPatience, and patienceRTTs round trips.
	minPatience  = 300 * time.Millisecond
	patienceRTTs = 4
	// uncountedDelay puts off the wait for a frame that has no receipt, so that a flow of them
	// costs few probes.
	uncountedDelay = 200 * time.Millisecond
	// listenAfter is how soon the path is probed when traffic stops, if more may be coming.
	listenAfter = 250 * time.Millisecond
	// Traffic is one flow as long as no pause is longer than flowGap.
	flowGap = 2 * time.Second
	// A frame of largeFrame bytes shows how fast a byte stream is. Its receipt may be put off for receiptDelay.
	largeFrame   = 512
	receiptDelay = 10 * time.Millisecond
)

// health is what a bond knows of its traffic, and of the failure that it may be in.
type health struct {
	carried                bool // a frame has passed since the last review
	flowStart, lastTraffic time.Time
	acked                  bool // one of ours has been acknowledged since then, and since the last failure
	// slowest is the longest recent wait for an acknowledgement. It keeps a slow link from being
	// taken for a dead one.
	slowest time.Duration

	answeredAt time.Time // on any path
	downSince  time.Time // zero while a path works
	downCause  error
	disowned   bool      // since then the peer has said that it does not know a path, so it may have restarted
	verdictAt  time.Time // when the bond ends unless a path has answered; see Probe
}

type pathHealth struct {
	state        State
	waitingSince time.Time // zero if no acknowledgement is expected
	lastAnswer   time.Time
	// Of the probes since the wait began.
	firstProbe, lastProbe time.Time
	probeLost             bool
	lastAlive             time.Time
	lost                  uint64 // packets, at the last review

	// A byte stream acknowledges only whole frames. PerByte is the longest that a byte has lately
	// taken, once it is timed, and largest the size of the largest frame under way.
	timed   bool
	perByte time.Duration
	largest int

	minRTT time.Duration

	unacked, signalsInFlight int
	unackedSince             time.Time // when a frame was last acknowledged, or else became the only one under way
	carried                  bool
	lastCarried              time.Time

	// Since it last became ready, or another path was taken into use.
	readySince time.Time
	answers    int
}

func (b *Bond) startTraffic() {
	b.flowStart = b.hop.Now()
	b.lastTraffic, b.movedAt = b.flowStart, b.flowStart
	b.surveyAt = b.flowStart.Add(firstSurvey)
}

func (b *Bond) onTraffic() {
	if !b.carried {
		b.carried = true
		b.wake()
	}
}

func (p *Path) onReceived() {
	p.carried = true
	p.bond.heard = true
	p.bond.onTraffic()
}

// onSent is called for each frame; counted says that it has a receipt.
func (p *Path) onSent(size int, counted bool) {
	p.carried = true
	p.bond.onTraffic()
	if p == p.bond.previous {
		p.bond.onOverflow(size)
	}
	if counted {
		if p.unacked == 0 {
			p.unackedSince = p.hop.Now()
		}
		p.unacked++
		p.largest = max(p.largest, size)
		p.await(0)
	} else {
		p.await(uncountedDelay)
	}
}

// await starts the wait for an acknowledgement after a delay, unless it has started.
func (p *Path) await(delay time.Duration) {
	if p.waitingSince.IsZero() {
		p.waitingSince = p.hop.Now().Add(delay)
	}
}

// onAcked is called for each of a channel's frames that has arrived.
func (p *Path) onAcked(size int) {
	b := p.bond
	b.heard = true
	b.acked = true
	if p == b.current {
		b.ackedSinceMove++
	}
	if p.unacked == 0 {
		p.largest = 0
	}
	if now := p.hop.Now(); p.unackedSince != now { // or it is of the same batch as the last
		waited := now.Sub(p.unackedSince)
		p.unackedSince = now
		b.slowest = max(b.slowest, waited)
		if !p.lossy && size >= largeFrame {
			p.timed = true
			p.perByte = max(p.perByte-p.perByte/8, (waited-p.minRTT-receiptDelay)/time.Duration(size))
		}
	}
	p.onAnswer()
}

// onAnswer is called for anything that shows that the path works both ways.
func (p *Path) onAnswer() {
	b, now := p.bond, p.hop.Now()
	p.lastAnswer, b.answeredAt = now, now
	p.waitingSince, p.firstProbe = time.Time{}, time.Time{}
	if p.unacked > 0 {
		p.waitingSince = now
	}
	b.verdictAt = time.Time{}
	if p.state != Ready {
		p.state = Ready
		p.readySince, p.answers = now, 0
		b.soon()
	}
	p.answers++
	if p != b.current && (p.answers <= minAnswers || b.isStalled()) {
		b.soon()
	}
}

func (p *Path) patience() time.Duration {
	b := p.bond
	slowest := max(b.slowest, time.Duration(p.largest)*p.perByte)
	patience := max(minPatience, patienceRTTs*p.minRTT, min(2*slowest, b.config.Timeout/2))
	if p.class.HasDatagrams() { // a queue can make a round trip longer than the timeout, and a dial would add to it
		return max(patience, 2*p.hop.RTT())
	}
	return patience
}

// grace returns how much longer than its patience a path may be silent, only because it is slow.
// That is unknown until a large frame has been acknowledged. Meanwhile a peer whose bytes keep
// arriving says so within half the timeout. If it was silent before, time is left to find another path.
func (p *Path) grace() time.Duration {
	if p.lossy || p.timed || p.largest < largeFrame || p.bond.disowned {
		return 0
	}
	timeout, silentBefore := p.bond.config.Timeout, time.Duration(0)
	if liveness, ok := route.LivenessKey.Get(p.hop.Context()); ok {
		silentBefore = p.silentSince().Sub(liveness.LastReceived())
	}
	return max(0, min(timeout/2, timeout*3/4-silentBefore))
}

// probe asks for an answer, unless one is being asked for. A lossy path's own layer keeps doing
// that, with backoff, while it has a frame unacknowledged.
func (p *Path) probe(now time.Time, size int) {
	p.await(0)
	if p.firstProbe.IsZero() {
		p.firstProbe = now
	}
	if p.signalsInFlight > 0 || p.lossy && p.unacked > 0 {
		return
	}
	p.lastProbe = now
	p.signal(probeSignal, padding[:size])
}

// check probes a path that is slow to answer, and finds one that has stopped.
func (p *Path) check(now time.Time) {
	if rtt := p.hop.RTT(); rtt > 0 && (rtt < p.minRTT || p.minRTT == 0) {
		p.minRTT = rtt
	}
	if p.carried {
		p.carried = false
		p.lastCarried = now
	}
	if p.state == Probing || p.probeLost && !p.waitingSince.IsZero() {
		p.probeLost = false
		p.probe(now, 0)
	}
	p.checkLife(now)
	if p.waitingSince.IsZero() {
		return
	}
	silence, patience := now.Sub(p.silentSince()), p.patience()
	if silence < patience/3 {
		return
	}
	p.probe(now, 0)
	if silence >= patience && now.Sub(p.firstProbe) >= patience/2 {
		p.state = Failing
	}
}

// checkLife looks for signs that a path works, though our frames go unacknowledged. On a byte
// stream the answer may wait behind the peer's bytes. On QUIC, streams take turns, and parts of
// many frames arrive before one is whole. A packet is only found lost when a later one is
// acknowledged, so then it is the peer that has no room for ours.
func (p *Path) checkLife(now time.Time) {
	alive := p.lastAlive
	liveness, recorded := route.LivenessKey.Get(p.hop.Context())
	switch {
	case recorded && !p.class.HasDatagrams():
		alive = liveness.LastReceived()
	case recorded && !p.lossy:
		alive = liveness.LastAcked()
	default:
		if lost := p.Stats().Lost; lost != p.lost {
			p.lost = lost
			alive = now
		}
	}
	if !alive.After(p.lastAlive) {
		return
	}
	if !p.waitingSince.IsZero() && !p.lossy && p == p.bond.current {
		p.bond.slowest = max(p.bond.slowest, alive.Sub(p.silentSince()))
	}
	p.lastAlive = alive
	if p.firstProbe.IsZero() || !alive.After(p.firstProbe) {
		return
	}
	p.bond.verdictAt = time.Time{}
	if p.state == Failing && p == p.bond.current {
		p.state = Ready
	}
}

// silentSince is for a path that is waiting.
func (p *Path) silentSince() time.Time { return wait.Latest(p.waitingSince, p.lastAlive) }

// workedLately reports whether any path has answered within the timeout.
func (b *Bond) workedLately() bool { return b.hop.Now().Sub(b.answeredAt) < b.config.Timeout }

func (p *Path) mayWork() bool { return p.state != Failing }

func (b *Bond) isStalled() bool { return b.current == nil || b.current.state == Failing }

// markDown records that the path in use has failed.
func (b *Bond) markDown(p *Path, cause error) {
	b.downCause = cause
	if !b.downSince.IsZero() && !b.acked {
		return
	}
	b.downSince, b.acked = b.hop.Now(), false
	if p.state == Failing {
		b.downSince = wait.Latest(p.silentSince(), b.answeredAt)
	}
}

// takeStock notes what has passed since the last review.
func (b *Bond) takeStock(now time.Time) {
	if b.carried {
		if now.Sub(b.lastTraffic) > flowGap {
			b.flowStart = now
		}
		b.lastTraffic = now
	}
	// A path that connects, and then fails at the same frame each time, has not worked.
	if p := b.current; p != nil && (b.acked || p.state == Ready && p.unacked == 0 && now.Sub(b.movedAt) >= minPatience) {
		b.downSince, b.downCause, b.disowned = time.Time{}, nil, false
	}
	if b.acked {
		b.slowest -= b.slowest / 4
	}
	b.carried, b.acked = false, false
}

// listenAt returns when to probe the path in use though nothing of ours is under way, or zero.
// An end that only receives has no other way to notice a failure.
func (b *Bond) listenAt(now time.Time) time.Time {
	quiet := now.Sub(b.lastTraffic)
	flowing := quiet < flowGap && b.lastTraffic.Sub(b.flowStart) >= listenAfter
	last := wait.Latest(b.lastTraffic, b.current.lastAnswer)
	longest := b.config.Timeout / 4 * 7 / 8 // just before the connection's own heartbeats, which it then replaces
	switch {
	case b.unanswered > 0 || b.leads() && (flowing || b.owner.Calls() > 0):
		return last.Add(min(max(last.Sub(b.lastTraffic), listenAfter), longest))
	case b.leads() && b.owner.Expects():
		return last.Add(longest)
	}
	return time.Time{}
}

// Probe implements route.Path. With a timeout, it is the bond that ends if no path answers.
func (b *Bond) Probe(timeout time.Duration) {
	switch {
	case b.err != nil:
	case b.mobility == mobile && timeout > 0:
		if b.verdictAt.IsZero() {
			b.verdictAt = b.hop.Now().Add(max(timeout, 2*b.latest.patience()) + b.latest.grace())
		}
		b.ProbeAll()
	case b.current != nil:
		b.current.probeNow(timeout)
	}
}

// ProbeAll finds out which paths work, for when there is cause to doubt them.
func (b *Bond) ProbeAll() {
	for _, p := range b.paths {
		p.probeNow(0)
		if b.mobility == mobile {
			p.probe(b.hop.Now(), 0)
		}
	}
	b.surveyAt = b.hop.Now()
	b.soon()
}

// timedOut returns why the bond is to be given up, or nil.
func (b *Bond) timedOut(now time.Time) error {
	down := now.Sub(b.downSince)
	switch {
	case b.peerSaidGoodbye && b.isStalled():
		return route.ErrPeerClosed
	case !b.verdictAt.IsZero() && !now.Before(b.verdictAt) && b.current == nil:
		return b.downCause
	case !b.verdictAt.IsZero() && !now.Before(b.verdictAt):
		return fmt.Errorf("%w: the peer has connected anew, and answers on no earlier path", route.ErrTimeout)
	case b.current == nil && down >= b.config.Timeout:
		return fmt.Errorf("%w: no path for %v: %w", route.ErrTimeout, down.Round(time.Millisecond), b.downCause)
	}
	return nil
}
