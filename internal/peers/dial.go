package peers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// ErrNoAddress means that a peer is not connected, and no address of it is known.
var ErrNoAddress = errors.New("no address is known")

var errRedundant = errors.New("already connected")

// Secured is what every connection of a node starts from. What goes on top depends
// on what the handshake reveals about the peer.
var Secured = route.Need{Props: message.Encrypted | message.MergeSplit}

// A dial is shared by all who ask for a peer at the same addresses. The table's
// lock guards it.
type dial struct {
	cancel  context.CancelCauseFunc
	waiters int
	// wouldDo says which sessions make the dial redundant.
	wouldDo func(session.Session) bool
	// firsts is the work that will leave with the handshake. Once sealed, it has left, or may have.
	firsts    []*session.EarlyData
	sealed    bool
	abandoned []*session.EarlyData // after that, by their callers
	won       bool                 // its connection is negotiating
	slow      bool                 // and that takes a round trip, because the peer chooses the muxer
	outcome   chan error
	session   session.Session
	done      bool
	err       error
}

func isOutbound(s session.Session) bool { return s.Identity().Outbound }

// refusal says why no new work is taken for p.
func (t *Table) refusal(p *record) error {
	switch {
	case t.env.Closing.Load():
		return errNodeClosed
	case p.leaving > 0:
		return errDisconnected
	case p.id == "":
		return errors.New("the address names no peer")
	}
	return nil
}

// connect returns a session to p, which it dials if need be. It is called with the
// lock, and lets go of it to wait. Those of firsts that have left are marked so. For a
// one-way message that is success, even if there is no session.
func (t *Table) connect(ctx context.Context, p *record, to Target, firsts []*session.EarlyData) (session.Session, error) {
	for {
		if err := t.refusal(p); err != nil {
			return nil, err
		}
		if s := p.current(); s != nil {
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		s, err := t.await(ctx, p, t.join(p, to, firsts), firsts)
		if s != nil || err != nil || len(firsts) > 0 && firsts[0].Sent {
			return s, err
		}
		for p.current() == nil && p.negotiating() { // another dial would only be redundant again
			if err := p.changed.Wait(ctx, &t.mu); err != nil {
				return nil, fmt.Errorf("dial %s: %w", p.id, err)
			}
		}
	}
}

// negotiating reports whether a dial has won its race, and is not yet done.
func (p *record) negotiating() bool {
	for _, d := range p.dials {
		if d.won {
			return true
		}
	}
	return false
}

func (t *Table) join(p *record, to Target, firsts []*session.EarlyData) *dial {
	name := fmt.Sprint(to.Addrs, to.Only)
	d := p.dials[name]
	fresh := d == nil || d.waiters == 0 && !d.won // that one is being cancelled
	if fresh {
		d = &dial{wouldDo: isOutbound, outcome: make(chan error, 1)}
	}
	d.waiters++
	for _, f := range firsts {
		sameChannel := func(other *session.EarlyData) bool { return !f.IsStream && !other.IsStream && other.Key == f.Key }
		if !d.sealed && len(d.firsts) < min(native.MaxEarlyData, t.env.Channels) && !slices.ContainsFunc(d.firsts, sameChannel) {
			d.firsts = append(d.firsts, f)
		}
	}
	if !fresh {
		return d
	}
	need := Secured
	need.Peer = p.id
	if len(firsts) > 0 && firsts[0].Key.ReplaySafe {
		if early, err := native.EarlyRequest(t.env, d.firsts); err == nil { // otherwise Dial will say why
			need.Options, d.sealed = new(message.Context), true
			route.EarlyDataKey.Set(need.Options, early)
		}
	}
	if p.dials == nil {
		p.dials = map[string]*dial{}
	}
	p.dials[name] = d
	var ctx context.Context
	ctx, d.cancel = context.WithCancelCause(t.ctx)
	t.dialing.Go(func() { t.finish(p, name, d, t.run(ctx, p, d, to, need)) })
	return d
}

// run tries the given addresses, then those learned, then those that can be found.
func (t *Table) run(ctx context.Context, p *record, d *dial, to Target, need route.Need) error {
	sources := []func() ([]ma.Multiaddr, error){
		func() ([]ma.Multiaddr, error) { return to.Addrs, nil },
		func() ([]ma.Multiaddr, error) { return t.addrsOf(p.id), nil },
	}
	if t.config.FindPeer != nil {
		sources = append(sources, func() ([]ma.Multiaddr, error) { return t.config.FindPeer(ctx, p.id) })
	}
	if to.Only {
		sources = sources[:1]
	}
	var tried []ma.Multiaddr
	var errs []error
	for i, source := range sources {
		addrs, err := source()
		addrs = without(addrs, tried)
		if len(addrs) > 0 {
			tried = append(tried, addrs...)
			err = t.race(ctx, addrs, need, func(chain *route.Chain) error { return t.secured(p, d, chain) })
			if err == nil {
				t.remember(p.id, addrs)
				if i == 0 {
					t.rememberGiven(p.id, addrs)
				}
				return t.negotiated(d)
			}
		}
		t.mu.Lock()
		over := d.won || errors.Is(err, errRedundant)
		t.mu.Unlock()
		if over {
			return err
		}
		errs = append(errs, err)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if len(tried) == 0 {
		errs = append(errs, ErrNoAddress)
	}
	return errors.Join(errs...)
}

// race dials with the security protocol that the peer took last time, at first Noise.
// The proposal leaves with the handshake, so a refusal takes another connection.
func (t *Table) race(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	dial := func(tls bool) error {
		need.Avoid = nil
		if tls {
			need.Avoid = []string{"noise"}
		}
		_, err := t.env.Router.Dial(ctx, addrs, need, ready)
		return err
	}
	tls, _ := t.wantsTLS.Get(need.Peer)
	tls = tls && !slices.ContainsFunc(addrs, netaddr.IsNative) // that has only Noise
	refused := dial(tls)
	if !errors.Is(refused, multistream.ErrRefused) {
		return refused
	}
	if err := dial(!tls); err != nil {
		return errors.Join(refused, err)
	}
	t.wantsTLS.Add(need.Peer, !tls)
	return nil
}

// negotiated waits for the winning connection to become a session, which the
// handshake's time limit bounds.
func (t *Table) negotiated(d *dial) error {
	select {
	case err := <-d.outcome:
		return err
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

// secured takes the connection that won the race.
func (t *Table) secured(p *record, d *dial, chain *route.Chain) error {
	t.mu.Lock()
	// A dial that was cancelled and replaced would never hear of its session.
	replaced := !slices.Contains(slices.Collect(maps.Values(p.dials)), d)
	if replaced || p.negotiating() || slices.ContainsFunc(p.usable, d.wouldDo) {
		d.firsts = nil
		t.mu.Unlock()
		return errRedundant
	}
	if !d.sealed && p.current() != nil {
		d.firsts = nil // their channels may be opening on that session
	}
	d.sealed, d.won = true, true
	t.negotiating[d] = p
	if isStock(chain) {
		d.firsts = nil // their callers send them, once there is a session
		t.mu.Unlock()
		t.config.Stock.Start(chain, d.conclude)
		return nil
	}
	if security, _ := route.SecurityKey.Get(chain.Context()); security.Simultaneous {
		d.firsts = nil // the peer's request may be the one that counts
	}
	firsts := d.firsts
	t.mu.Unlock()
	err := native.Dial(t.env, chain, firsts, d.conclude)
	t.mu.Lock()
	defer t.mu.Unlock()
	d.slow = err == nil && d.session == nil
	p.changed.Broadcast()
	return err
}

// Accept takes a connection that a listener has secured.
func (t *Table) Accept(chain *route.Chain) error {
	if isStock(chain) {
		t.config.Stock.Start(chain, func(error) {})
		return nil
	}
	return native.Accept(t.env, chain)
}

// isStock reports whether the handshake found a peer that speaks only today's libp2p.
func isStock(chain *route.Chain) bool {
	security, _ := route.SecurityKey.Get(chain.Context())
	return security.Libp2p
}

func (d *dial) conclude(err error) {
	select {
	case d.outcome <- err:
	default:
	}
}

// opened hears of each new session of the dial's peer.
func (d *dial) opened(s session.Session) {
	if d.won && d.session == nil && s.Identity().Outbound {
		d.session = s
		d.conclude(nil)
	}
}

func (t *Table) finish(p *record, name string, d *dial, err error) {
	t.mu.Lock()
	if errors.Is(err, errRedundant) || d.session != nil { // the session answers for itself
		err = nil
	}
	d.done, d.err = true, err
	delete(t.negotiating, d)
	for _, f := range d.firsts {
		t.followUp(p, d, f)
	}
	if p.dials[name] == d {
		delete(p.dials, name)
	}
	p.changed.Broadcast()
	t.prune(p)
	abandoned := d.abandoned
	t.mu.Unlock()
	d.cancel(context.Canceled)
	if err != nil {
		return
	}
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	for _, f := range abandoned { // their callers have had an error
		if f.Await != nil {
			_, _ = f.Await(cancelled)
		} else if f.Stream != nil {
			_ = f.Stream.Reset()
		}
	}
}
