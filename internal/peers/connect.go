package peers

// How callers get a session: they join a dial, wait for it, and leave.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// Use calls do with a session to the peer, and again with another while do returns session.ErrGone.
func (t *Table) Use(ctx context.Context, to peer.AddrInfo, do func(session.Session) error) error {
	kind := anyAddress
	if ctx.Value(noLookUpKey{}) != nil && len(to.Addrs) > 0 {
		kind = knownOnly
	}
	for {
		s, _, err := t.lockAndConnect(ctx, target{to, kind}, nil)
		if err != nil {
			return err
		}
		err = do(s)
		if !errors.Is(err, session.ErrGone) {
			return err
		}
	}
}

// ConnectAt returns a session to the peer. If it must dial, it tries only the given addresses, about
// which the caller has asked the gater. A Disconnect only delays it.
func (t *Table) ConnectAt(ctx context.Context, to peer.AddrInfo) (session.Session, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	for {
		if err := p.changed.Until(ctx, &t.mu, func() bool { return p.disconnects == 0 }); err != nil {
			return nil, err
		}
		_, err := t.connect(ctx, p, target{to, givenOnly}, nil)
		_, isOnTheWay := errors.AsType[*route.DialError](err) // then it is a relay that was disconnected
		if !errors.Is(err, errDisconnected) || isOnTheWay || ctx.Err() != nil {
			return p.current(), err
		}
	}
}

// OpenEarly connects to the peer. If it must dial, it opens what streams it can with the
// handshake. It returns either no results, or one for each of streams, empty if that is not open.
func (t *Table) OpenEarly(ctx context.Context, to peer.AddrInfo, streams []session.EarlyData) ([]session.EarlyResult, error) {
	_, results, err := t.lockAndConnect(ctx, target{to, anyAddress}, streams)
	return results, err
}

func (t *Table) lockAndConnect(ctx context.Context, to target, early []session.EarlyData) (session.Session, []session.EarlyResult, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	results, err := t.connect(ctx, p, to, early)
	return p.current(), results, err
}

// connect waits until the peer has a session, and returns nothing. Or, if a dial sends any of
// early, it returns a result for each; there may then be no session. It needs the lock, which
// it releases while it waits.
func (t *Table) connect(ctx context.Context, p *record, to target, early []session.EarlyData) ([]session.EarlyResult, error) {
	for {
		if err := t.refusal(p); err != nil || p.current() != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, t.giveUp(ctx, p, to)
		}
		if len(p.detached) > 0 { // it gets a path or ends, and the caller's addresses may tell which
			p.give(to.Addrs)
			if err := p.changed.Wait(ctx, &t.mu); err != nil {
				return nil, fault.NotRun(fmt.Errorf("reconnect to %s: %w", p.id, err))
			}
			continue
		}
		w := t.join(p, to, early)
		results, err := t.await(ctx, w)
		if results != nil {
			return results, nil
		}
		for err == nil && p.current() == nil && p.negotiating() != nil { // a new dial would be redundant
			err = p.changed.Wait(ctx, &t.mu)
		}
		if err == nil && w.dial.state == established && p.current() == nil && isFinal(p.endedBy) {
			err = p.endedBy // it came and went while we slept
		}
		if err == nil {
			continue
		}
		err = &peerDialError{p.id, err}
		if !w.mayHaveRun() {
			err = fault.NotRun(err)
		}
		return nil, err
	}
}

// A peerDialError names the peer once, and after the cause.
type peerDialError struct {
	peer peer.ID
	err  error
}

func (f *peerDialError) Error() string {
	text := f.err.Error()
	cause, _, _ := strings.Cut(text, "\n")
	return fmt.Sprintf("%s, dialling %s%s", cause, f.peer, text[len(cause):])
}

func (f *peerDialError) Unwrap() error { return f.err }

// A waiter is a call that has joined a dial.
type waiter struct {
	dial    *dial
	oneWay  bool                  // its early data is a one-way message
	zeroRTT bool                  // its early data was in the handshake's first packets
	results []session.EarlyResult // one for each of its early data
	state   waiterState
}

// A waiterState says what a call has returned. Only await changes it.
//
//	waiting ──▶ accepted | abandoned
type waiterState int

const (
	waiting   waiterState = iota
	accepted              // success: the dial is responsible for its early data
	abandoned             // not success: it will not collect its results
)

// join adds a waiter to the dial for a target, and starts that dial if there is none.
func (t *Table) join(p *record, to target, early []session.EarlyData) *waiter {
	d := p.dialFor(to)
	isNew := d == nil
	if isNew {
		d = &dial{peer: p, to: to, wouldDo: isOutbound}
	}
	d.waiters++
	w := &waiter{dial: d, results: make([]session.EarlyResult, len(early))}
	t.addEarlyData(w, early)
	if isNew {
		t.start(t.ctx, d)
	}
	return w
}

func isOutbound(s session.Session) bool { return s.Identity().Outbound }

func (p *record) dialFor(to target) *dial {
	return p.findDial(func(d *dial) bool {
		return d.to.kind == to.kind && slices.EqualFunc(d.to.Addrs, to.Addrs, ma.Multiaddr.Equal)
	})
}

// await waits for w's dial, and then leaves it. It returns w's results if the dial has sent its
// early data. Otherwise it returns as soon as the peer has any session.
func (t *Table) await(ctx context.Context, w *waiter) ([]session.EarlyResult, error) {
	d, p := w.dial, w.dial.peer
	var err error
	for err == nil && !d.state.isDone() && (p.current() == nil || w.isSent()) {
		err = p.changed.Wait(ctx, &t.mu)
	}
	d.waiters--
	// A Send that returns an error must have sent nothing, unless it is ReplaySafe. So once a one-way
	// message is on a connection only the peer's refusal fails it, and any other failure is a doubt.
	if w.isSent() && (d.state == established || w.oneWay && d.state != racing0RTT && !d.wasRefused()) {
		w.state = accepted
		return w.results, nil
	}
	w.state = abandoned
	switch {
	case d.state == failed && (p.current() == nil || w.isSent()):
		return nil, d.err
	case d.state.isDone():
		return nil, nil
	case d.state == racing:
		d.early = slices.DeleteFunc(d.early, w.owns)
	}
	// A libp2p peer may already be using the connection that we are making, and could not tell
	// that we had given it up. So a dial to one goes on without waiters.
	if s := p.current(); d.waiters == 0 && !d.background && (s == nil || !s.Identity().Libp2p) {
		t.stopRace(d, context.Canceled)
	}
	return nil, err
}

// DialAnother dials just the given addresses, unless that is under way or a session is open that
// would do. The connection joins the peer's session, if it can. The addresses are not remembered, because a hole in a NAT closes when it is not used.
func (t *Table) DialAnother(ctx context.Context, to peer.AddrInfo, wouldDo func(session.Session) bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	d := &dial{peer: p, to: target{to, additional}, wouldDo: wouldDo}
	if err := t.refusal(p); err != nil || p.dialFor(d.to) != nil || slices.ContainsFunc(p.usable, wouldDo) {
		return err
	}
	if s := p.mobile(); s != nil {
		return t.dialPath(ctx, p, s, to.Addrs, wouldDo)
	}
	t.start(ctx, d)
	for !d.state.isDone() {
		_ = p.changed.Wait(context.Background(), &t.mu) // ctx ends the race, and a timeout the negotiation
	}
	if d.state == failed {
		return d.err
	}
	return nil
}

// moveTime is how long dialPath waits for the session to take the new path.
const moveTime = 2 * time.Second

// dialPath is DialAnother for a session that takes more paths.
func (t *Table) dialPath(ctx context.Context, p *record, s session.Mobile, addrs []ma.Multiaddr, wouldDo func(session.Session) bool) error {
	k := p.ensureSeeker(s)
	t.mu.Unlock()
	err := t.addPath(ctx, k, addrs)
	paths := s.Stats().Paths
	t.mu.Lock()
	inUse := slices.IndexFunc(paths, func(path bond.Info) bool { return path.InUse })
	if err != nil || inUse < 0 || paths[len(paths)-1].Class >= paths[inUse].Class { // the newest is no better
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, moveTime)
	defer cancel()
	_ = p.changed.Until(ctx, &t.mu, func() bool { return slices.ContainsFunc(p.usable, wouldDo) }) // it may have to prove itself first
	return nil
}
