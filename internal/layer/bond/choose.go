package bond

// Which path is in use. Either end leaves a failing path for one that answers. The leader also
// moves to a better one, once that has proved itself. The other end follows each move.

import (
	"fmt"
	"slices"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/route"
)

const (
	// A better path must answer minAnswers probes. If it has failed before, it must also keep
	// answering for firstProof, and twice as long for each further failure, up to maxProof.
	minAnswers           = 2
	firstProof, maxProof = 2 * time.Second, 16 * time.Second

	// A path that was left for a better one takes the overflow until the new one has carried
	// overlapFrames, or for overlapRTTs round trips. Slow start would otherwise be heard as a pause.
	overlapFrames = 128
	overlapRTTs   = 8
	// A relay takes only about relayOverflow bytes of that, for they are at another's expense.
	relayOverflow = 256 << 10

	// Other paths are sought every surveyEvery, until there has been no traffic for seekFor.
	firstSurvey = 250 * time.Millisecond
	surveyEvery = time.Second
	seekFor     = 30 * time.Second
	// A spare path is sought once a flow has lasted spareAfter, and kept until spareFor without traffic.
	spareAfter = time.Second
	spareFor   = 10 * time.Second
	// drainFor is how long a path must have carried nothing before it is closed.
	drainFor = time.Second
)

var errSilent = fmt.Errorf("%w: the path has gone silent", route.ErrTimeout)

type choice struct {
	reason  Reason
	moves   uint64 // the number of the last move, by either end
	movedAt time.Time
	useDue  bool // the peer is yet to be told of it

	previous       *Path // during the overlap
	ackedSinceMove int
	overflow       int // bytes that previous has taken
	surveyAt       time.Time
}

// review looks at all paths, and asks for the next review.
func (b *Bond) review(now time.Time) {
	b.takeStock(now)
	for _, p := range b.paths {
		p.check(now)
		if p != b.current && p.state == Failing {
			b.giveUpOn(p)
		}
	}
	if b.isStalled() {
		b.rescue(now)
	}
	if err := b.timedOut(now); err != nil {
		b.Close(err)
		return
	}
	if b.previous != nil && (b.ackedSinceMove >= overlapFrames || now.Sub(b.movedAt) >= overlapRTTs*b.current.hop.RTT()) {
		b.previous = nil
	}
	if !b.isStalled() && b.leads() {
		b.improve(now)
		b.prune(now)
		b.survey(now)
	}
	if b.useDue && b.current != nil {
		b.sayUse()
	}
	b.planReview(now)
}

// giveUpOn is for a path that has failed after it was left. What it still carries is sent again.
func (b *Bond) giveUpOn(p *Path) {
	if b.previous == p {
		b.previous = nil
	}
	if p.unacked == 0 {
		return
	}
	for _, c := range b.channels {
		c.abandon(p)
	}
}

func (b *Bond) planReview(now time.Time) {
	next := now.Add(reviewEvery)
	if b.isStalled() {
		b.reviewBy(next)
		return
	}
	listenAt := b.listenAt(now)
	if !listenAt.IsZero() && !now.Before(listenAt) {
		b.current.probe(now, 0)
	}
	isWatched := func(p *Path) bool { return !p.waitingSince.IsZero() || b.isOnTrial(p) }
	switch {
	case slices.ContainsFunc(b.paths, isWatched) || b.previous != nil || !b.downSince.IsZero() || !b.verdictAt.IsZero():
	case b.leads() && (now.Sub(b.lastTraffic) < seekFor || len(b.paths) > 1):
		next = wait.Earliest(listenAt, b.surveyAt)
	default:
		next = listenAt
	}
	if !next.IsZero() {
		b.reviewBy(next)
	}
}

// bestOf returns the best of the paths that match, other than the one in use, or nil.
func (b *Bond) bestOf(matches func(*Path) bool) (best *Path) {
	for _, p := range b.paths {
		if p != b.current && matches(p) && (best == nil || p.isBetterThan(best)) {
			best = p
		}
	}
	return best
}

func (p *Path) isBetterThan(other *Path) bool {
	if (p.state == Failing) != (other.state == Failing) {
		return other.state == Failing
	}
	return p.class < other.class
}

// leastUseful returns the path to close when there are too many.
func (b *Bond) leastUseful() (worst *Path) {
	for _, p := range b.paths {
		if p != b.current && (worst == nil || worst.isBetterThan(p)) {
			worst = p
		}
	}
	return worst
}

// rescue moves to a path that has answered since the one in use stopped, or looks for one.
func (b *Bond) rescue(now time.Time) {
	if stalled := b.current; stalled != nil {
		b.markDown(stalled, errSilent)
		answered := func(p *Path) bool { return p.state == Ready && p.lastAnswer.After(stalled.firstProbe) }
		if p := b.bestOf(answered); p != nil {
			b.move(p, Failover, errSilent)
			return
		}
	}
	mayAnswer := false
	for _, p := range b.paths {
		p.probe(now, 0)
		mayAnswer = mayAnswer || p.state != Failing && now.Sub(p.waitingSince) < max(reviewEvery, 2*p.minRTT)
	}
	if !mayAnswer && !b.peerSaidGoodbye {
		b.owner.Seek(Want{Paths: b.Paths(), Since: b.downSince, Cause: b.downCause, Grace: b.latest.grace(), RTT: b.latest.minRTT})
	}
}

func (b *Bond) isOnTrial(p *Path) bool { return b.leads() && p.class < b.current.class }

// improve moves to a better path that has proved itself, and probes those that have yet to.
func (b *Bond) improve(now time.Time) {
	proved := func(p *Path) bool {
		return b.isOnTrial(p) && p.state == Ready && p.answers >= minAnswers && now.Sub(p.readySince) >= b.proofFor(p)
	}
	if p := b.bestOf(proved); p != nil {
		b.move(p, reasonFor(p.class, b.current.class), nil)
	}
	for _, p := range b.paths {
		if b.isOnTrial(p) && p.state == Ready && (p.answers < minAnswers || now.Sub(p.lastProbe) >= reviewEvery) {
			p.probe(now, fullProbe)
		}
	}
}

func (b *Bond) proofFor(p *Path) time.Duration {
	failures := b.owner.Failures(p.Info())
	if failures == 0 {
		return 0
	}
	return min(firstProof<<min(failures-1, 8), maxProof)
}

// spare returns the path to fall back on, or nil.
func (b *Bond) spare() *Path {
	return b.bestOf(func(p *Path) bool {
		return p.state != Failing && p.class > b.current.class && !p.class.IsLike(b.current.class)
	})
}

// prune closes the paths that are neither on trial nor the spare, once they carry nothing.
func (b *Bond) prune(now time.Time) {
	if len(b.paths) == 1 {
		return
	}
	var spare *Path
	if now.Sub(b.lastTraffic) < spareFor {
		spare = b.spare()
	}
	for _, p := range slices.Clone(b.paths) {
		inUse := p == b.current || p == b.previous || p.unacked > 0 && p.state != Failing
		drained := now.Sub(p.lastCarried) >= drainFor && now.Sub(b.movedAt) >= drainFor
		if !inUse && drained && p != spare && !b.isOnTrial(p) {
			p.close()
		}
	}
}

// survey asks the owner for a better path or a spare, while there is traffic.
func (b *Bond) survey(now time.Time) {
	if now.Before(b.surveyAt) {
		return
	}
	b.surveyAt = now.Add(surveyEvery)
	quiet := now.Sub(b.lastTraffic)
	wantsSpare := quiet < flowGap && b.lastTraffic.Sub(b.flowStart) >= spareAfter && b.current.class != Relayed && b.spare() == nil
	if quiet < seekFor && (wantsSpare || b.current.class != LANDatagrams) {
		b.owner.Seek(Want{Paths: b.Paths(), Since: b.movedAt, Spare: wantsSpare, RTT: b.current.minRTT})
	}
}

// MayGetDatagrams asks for a better path now, and reports whether one with datagrams may come.
func (b *Bond) MayGetDatagrams() bool {
	if b.mobility != mobile {
		return b.mobility == unknown
	}
	return !b.leads() || b.owner.Seek(Want{Paths: b.Paths(), Since: b.movedAt, RTT: b.latest.minRTT}) || len(b.paths) > 1
}

// move takes a path into use, or none if p is nil, and has the peer told. Cause is nil unless the
// path in use has failed.
func (b *Bond) move(p *Path, reason Reason, cause error) {
	b.use(p, reason, cause)
	if p != nil {
		b.moves++
		b.useDue = true
		b.soon()
	}
}

// follow takes the peer's word that it has moved to p. If both ends have moved, the leader prevails.
func (b *Bond) follow(p *Path, number uint64, reason Reason) {
	if number < b.moves || number == b.moves && b.leads() || b.err != nil || p.unneeded {
		return
	}
	b.moves = number
	b.useDue = false
	if p == b.current {
		return
	}
	var cause error
	if reason == Failover {
		cause = errSilent
	}
	b.use(p, reason, cause)
	b.soon()
}

func (b *Bond) use(p *Path, reason Reason, cause error) {
	now, former := b.hop.Now(), b.current
	b.current, b.previous = p, nil
	b.reason, b.movedAt, b.ackedSinceMove, b.overflow = reason, now, 0, 0
	b.surveyAt = now.Add(firstSurvey)
	if p != nil {
		b.latest = p
		b.hop.Conn().Redirect(p.hop.Conn().Remote())
	}
	for _, other := range b.paths {
		other.readySince, other.answers = now, 0
	}
	var failed *Path
	switch {
	case former == nil:
	case cause != nil:
		failed = former
		b.blame(former, p)
	case p.lossy && !former.lossy: // only the one says when it is full, and the other takes frames of any size
		b.previous = former
	}
	for _, c := range b.channels {
		c.onMove(failed)
	}
	b.owner.Moved(cause)
}

// onOverflow counts a frame that the previous path has taken.
func (b *Bond) onOverflow(size int) {
	b.overflow += size
	if b.previous.class == Relayed && b.overflow >= relayOverflow {
		b.previous = nil
	}
}

// blame remembers a path's failure, if a worse one works where it does not.
func (b *Bond) blame(failed, successor *Path) {
	failed.state = Failing
	failed.await(0)
	if successor != nil && successor.class > failed.class {
		b.owner.Failed(failed.Info())
	}
}
