package peers

// Dialling the paths that a session asks for. It keeps asking while it wants one, so nothing here
// has a timer: each call starts the attempts that are due. Each class of path has attempts of its
// own, so that addresses which do not answer hold up no others.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

const (
	// While no path works, the pause between attempts grows from the first of these to the second.
	// One that hangs is left running, and joined by another after rescueOverlap.
	firstRescuePause, maxRescuePause = 200 * time.Millisecond, time.Second
	rescueOverlap                    = 2 * time.Second
	// A path may only be stalled, by a queue or a busy peer. So for redialAfter its own address is
	// left alone, and the end that accepted the session leaves dialling to the other.
	redialAfter = time.Second

	// While a path works, the pause between attempts on a better one grows likewise.
	firstPause, maxPause = time.Second, 30 * time.Second
	// attemptTime is how long such an attempt takes at most, with eight round trips.
	attemptTime = 3 * time.Second
	// firstPunchAfter leaves time for the punch that begins with each relayed session.
	firstPunchAfter = 10 * time.Second
)

// attempts is the history of one kind of attempt.
type attempts struct {
	count, running int
	notBefore      time.Time
}

// A seeker finds paths for one session. The table's lock guards it.
type seeker struct {
	session session.Mobile
	ctx     context.Context // ends with the session
	cancel  context.CancelFunc

	better  [bond.NumClasses]attempts // and spare ones
	punches attempts

	outage *outage // the latest
}

// An outage is a time in which none of a session's paths works.
type outage struct {
	since   time.Time
	dials   [bond.NumClasses]attempts
	lookUps attempts
	found   []ma.Multiaddr // by Config.FindPeer
	punched bool
}

func (k *seeker) forgetAttempts() {
	k.outage = nil
	k.punches.count, k.punches.notBefore = 0, time.Time{}
	for i := range k.better {
		k.better[i].count, k.better[i].notBefore = 0, time.Time{}
	}
}

func (p *record) seekerOf(s session.Mobile) *seeker {
	if i := slices.IndexFunc(p.seekers, func(k *seeker) bool { return k.session == s }); i >= 0 {
		return p.seekers[i]
	}
	return nil
}

func (p *record) ensureSeeker(s session.Mobile) *seeker {
	k := p.seekerOf(s)
	if k == nil {
		k = &seeker{session: s}
		k.ctx, k.cancel = context.WithCancel(context.Background())
		p.seekers = append(p.seekers, k)
	}
	return k
}

// Seek implements session.PathHost.
func (t *Table) Seek(s session.Mobile, want bond.Want) (mayGetDatagrams bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	switch {
	case p == nil || !slices.Contains(p.sessions, session.Session(s)):
		return false
	case want.Cause != nil:
		t.rescue(p, p.ensureSeeker(s), want)
		return false
	case t.refusal(p) != nil:
		return false
	}
	return t.improve(p, s, want)
}

func (t *Table) byClass(addrs []ma.Multiaddr) (classes [bond.NumClasses][]ma.Multiaddr) {
	for _, addr := range addrs {
		class := t.classOf(addr)
		classes[class] = append(classes[class], addr)
	}
	return classes
}

// leadsTo reports whether dialling addr would give a path like one that exists.
func leadsTo(addr ma.Multiaddr, path bond.Info) bool {
	if path.Class == bond.Relayed && netaddr.IsRelayed(addr) {
		ours, _ := path.Remote.ValueForProtocol(ma.P_P2P) // the relay's id, which each has
		theirs, _ := addr.ValueForProtocol(ma.P_P2P)
		return ours == theirs
	}
	return netaddr.Spell(addr).Equal(netaddr.Spell(path.Remote))
}

// rescue tries every address that is known, for a session that has no path which works.
func (t *Table) rescue(p *record, k *seeker, want bond.Want) {
	if k.outage == nil || !k.outage.since.Equal(want.Since) {
		k.outage = &outage{since: want.Since}
	}
	o, down, grace := k.outage, time.Since(want.Since), want.Grace
	if t.hostChangedAt.After(want.Since.Add(-redialAfter)) {
		down, grace = max(down, redialAfter), 0
	}
	hitLimit := errors.Is(want.Cause, route.ErrLimit)
	if hitLimit && !o.punched {
		o.punched = true
		t.leaveLimitedRelay(p, k, want.Cause)
	}
	if down < grace || !isOutbound(k.session) && down < redialAfter { // handshakes would choke a slow link
		return
	}
	addrs := p.given
	for _, more := range [][]ma.Multiaddr{t.book.Addrs(p.id), o.found} {
		addrs = slices.Concat(addrs, addrbook.Without(more, addrs))
	}
	addrs = slices.DeleteFunc(addrs, func(addr ma.Multiaddr) bool {
		// Native UDP follows a change of address by itself, and so does the session that carries a circuit.
		tooSoon := down < redialAfter || netaddr.IsNative(addr) || netaddr.IsRelayed(addr)
		isOpen := slices.ContainsFunc(want.Paths, func(path bond.Info) bool { return leadsTo(addr, path) })
		return isOpen && tooSoon || hitLimit && netaddr.IsRelayed(addr)
	})
	for class, addrs := range t.byClass(addrs) {
		if len(addrs) > 0 {
			t.attemptRescue(&o.dials[class], func() {
				abandonIf(k.session, t.addPath(k.ctx, k, addrs), session.ErrRestarted)
			})
		}
	}
	if t.config.FindPeer != nil && down >= redialAfter && o.lookUps.running == 0 {
		t.attempt(&o.lookUps, func() { t.lookUpAgain(p.id, k, o) })
	}
}

func (t *Table) lookUpAgain(id peer.ID, k *seeker, o *outage) {
	found, err := t.config.FindPeer(k.ctx, id)
	if err != nil {
		t.env.Logger.Debug("looking up a peer failed", "peer", id, "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	o.found = found
}

// leaveLimitedRelay ends a session whose circuit has reached the relay's limit, unless a hole can
// be punched. To dial circuit after circuit would be to cheat the relay.
func (t *Table) leaveLimitedRelay(p *record, k *seeker, limit error) {
	to, punch := peer.AddrInfo{ID: p.id, Addrs: p.given}, t.config.Punch
	if punch != nil && !isOutbound(k.session) {
		return
	}
	t.dialing.Go(func() {
		if punch != nil {
			if err := punch(k.ctx, to); err != nil {
				t.env.Logger.Debug("hole punching failed", "peer", to.ID, "error", err)
			}
		}
		if k.session.Identity().Detached {
			k.session.Abandon(limit)
		}
	})
}

// improve tries for a better path than the one in use, and for a spare. It keeps to the addresses
// that callers have given: one who names only TCP is not moved to UDP.
func (t *Table) improve(p *record, s session.Mobile, want bond.Want) (mayGetDatagrams bool) {
	i := slices.IndexFunc(want.Paths, func(path bond.Info) bool { return path.InUse })
	if i < 0 {
		return false
	}
	current, limit := want.Paths[i], attemptTime+8*want.RTT
	classes := t.byClass(p.given)
	for class := range bond.Class(bond.NumClasses) {
		isSpare := want.Spare && class > current.Class && !class.IsLike(current.Class)
		addrs := slices.DeleteFunc(classes[class], func(addr ma.Multiaddr) bool {
			return slices.ContainsFunc(want.Paths, func(path bond.Info) bool {
				return leadsTo(addr, path) || path.Class == class && path.State != bond.Failing
			})
		})
		if len(addrs) == 0 || class >= current.Class && !isSpare {
			continue
		}
		k := p.ensureSeeker(s)
		t.attempt(&k.better[class], func() {
			ctx, cancel := context.WithTimeoutCause(k.ctx, limit, route.ErrTimeout)
			defer cancel()
			_ = t.addPath(ctx, k, addrs) // logged there
		})
		mayGetDatagrams = mayGetDatagrams || class.HasDatagrams()
		if isSpare && k.better[class].running > 0 { // one is enough
			want.Spare = false
		}
	}
	hasDirect := slices.ContainsFunc(want.Paths, func(path bond.Info) bool { return path.Class != bond.Relayed && path.State != bond.Failing })
	if hasDirect || t.config.Punch == nil {
		return mayGetDatagrams
	}
	k := p.ensureSeeker(s)
	if current.Reason == bond.First && k.punches == (attempts{}) && t.hostChangedAt.Before(want.Since) {
		k.punches = attempts{count: 2, notBefore: want.Since.Add(firstPunchAfter)}
	}
	t.attempt(&k.punches, func() {
		if err := t.config.Punch(k.ctx, peer.AddrInfo{ID: p.id}); err != nil {
			t.env.Logger.Debug("hole punching failed", "peer", p.id, "error", err)
		}
	})
	return true
}

// attempt runs try in the background, if that is due and not running. Attempts that follow each
// other back off, whatever their outcome: a path that connects may still be of no use.
func (t *Table) attempt(a *attempts, try func()) {
	if a.running > 0 || time.Now().Before(a.notBefore) {
		return
	}
	if time.Since(a.notBefore) > maxPause/2 { // nothing was wanted for a while
		a.count = 0
	}
	t.run(a, try, func() time.Duration { return min(firstPause<<min(a.count, 8), maxPause) })
}

// attemptRescue is attempt for an outage.
func (t *Table) attemptRescue(a *attempts, try func()) {
	if time.Now().Before(a.notBefore) {
		return
	}
	a.notBefore = time.Now().Add(rescueOverlap)
	t.run(a, try, func() time.Duration { return min(firstRescuePause<<min(a.count, 8), maxRescuePause) })
}

func (t *Table) run(a *attempts, try func(), pause func() time.Duration) {
	a.running++
	t.dialing.Go(func() {
		try()
		t.mu.Lock()
		defer t.mu.Unlock()
		a.running--
		if a.running == 0 {
			a.notBefore = time.Now().Add(pause())
		}
		a.count++
	})
}

// addPath races addrs until ctx ends, and has the winner join the seeker's session. It is called
// without the lock.
func (t *Table) addPath(ctx context.Context, k *seeker, addrs []ma.Multiaddr) error {
	s := k.session
	need := session.Secured
	need.Peer = s.Identity().Peer
	var winner *route.Chain
	outcome, decided := make(chan error, 1), false // under the winner's lock
	err := t.env.Dial(ctx, addrs, need, func(chain *route.Chain) error {
		winner = chain
		return s.Resume(chain, func(err error) {
			decided = true
			outcome <- err
		})
	})
	if err == nil {
		defer context.AfterFunc(k.ctx, func() {
			winner.Conn().Lock()
			defer winner.Conn().Unlock()
			if !decided {
				winner.Close(route.ErrClosed)
			}
		})()
		err = <-outcome
	}
	if err != nil {
		t.env.Logger.Debug("no further path", "peer", need.Peer, "error", err)
	}
	if refusal, ok := errors.AsType[session.RefusalError](err); ok && !errors.Is(refusal, session.ErrRestarted) {
		abandonIf(s, err, refusal.Cause)
	}
	return err
}

// abandonIf ends a session if err is its peer's refusal, for the given cause.
func abandonIf(s session.Mobile, err, cause error) {
	if errors.Is(err, session.RefusalError{Cause: cause}) {
		s.Abandon(cause) // not err, which would pass on to the circuits that s carries
	}
}
