package peers

// A dial's goroutine finds addresses, races them, and starts a session on the winner.

import (
	"context"
	"errors"
	"slices"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/route"
)

const trustedHeadStart = time.Second

// ErrNoAddress means that a peer is not connected, and no address of it is known.
var ErrNoAddress = errors.New("no address is known")

// search races the addresses of one source after another, until a handshake wins.
func (t *Table) search(ctx context.Context, d *dial, need route.Need) error {
	id := d.to.ID
	sources := []func() ([]ma.Multiaddr, error){
		func() ([]ma.Multiaddr, error) { return d.to.Addrs, nil },
		func() ([]ma.Multiaddr, error) { return t.book.Addrs(id), nil },
	}
	switch kind := d.to.kind; {
	case kind == givenOnly:
		sources = sources[:1]
		ctx = context.WithValue(ctx, noLookUpKey{}, true)
	case kind == additional:
		sources = sources[:1]
	case kind == anyAddress && t.config.FindPeer != nil:
		sources = append(sources, func() ([]ma.Multiaddr, error) { return t.config.FindPeer(ctx, id) })
	}
	var tried []ma.Multiaddr
	var failed route.DialError // of all the sources
	var errs []error
	for i, source := range sources {
		addrs, err := source()
		addrs = addrbook.Without(addrs, tried)
		tried = append(tried, addrs...)
		if len(addrs) > 0 && d.to.kind != givenOnly {
			addrs, err = t.env.Dialable(id, addrs)
		}
		if len(addrs) > 0 {
			err = t.race(ctx, addrs, need, func(chain *route.Chain) error {
				if d.to.kind != additional {
					t.book.Add(id, addrs)
					if i == 0 {
						t.book.SetGiven(id, addrs)
					}
				}
				return t.negotiate(d, chain, addrs)
			})
			if err == nil {
				return nil
			}
		}
		if ctx.Err() != nil { // also once the dial has failed or become redundant
			return context.Cause(ctx)
		}
		if race, ok := err.(*route.DialError); ok { //nolint:errorlint // one that FindPeer wraps is about another peer
			failed.Attempts = append(failed.Attempts, race.Attempts...)
		} else {
			errs = append(errs, err)
		}
	}
	if len(tried) == 0 {
		errs = append(errs, ErrNoAddress)
	} else if len(failed.Attempts) > 0 {
		errs = slices.Insert(errs, 0, error(&failed))
	}
	return errors.Join(errs...)
}

// race is Env.DialVetted, but addresses whose paths have failed lately start after the others.
func (t *Table) race(ctx context.Context, addrs []ma.Multiaddr, need route.Need, ready route.Ready) error {
	if trusted := t.trusted(need.Peer, addrs); len(trusted) > 0 && len(trusted) < len(addrs) {
		won := false
		ahead, cancel := context.WithTimeout(ctx, trustedHeadStart)
		defer cancel()
		err := t.env.DialVetted(ahead, trusted, need, func(chain *route.Chain) error {
			won = true
			return ready(chain)
		})
		if won || ctx.Err() != nil {
			return err
		}
	}
	return t.env.DialVetted(ctx, addrs, need, ready)
}

// negotiate starts a session on the connection that has won the race, under that connection's
// lock. Table.Opened then establishes the dial.
func (t *Table) negotiate(d *dial, chain *route.Chain, raced []ma.Multiaddr) error {
	if err := t.env.CheckDialled(chain); err != nil {
		return err
	}
	security, _ := route.SecurityKey.Get(chain.Context())
	// After a simultaneous open, the peer's connection request may be the one that counts.
	early, err := t.win(d, raced, !security.Libp2p && !security.Simultaneous)
	if err != nil {
		return err
	}
	fail := func(cause error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.advance(d, failed, cause)
	}
	if security.Libp2p {
		t.config.StartLibp2p(chain, fail)
		return nil
	}
	err = native.Dial(t.env, chain, d.cautious, early, func(results []session.EarlyResult) { t.setResults(d, results) }, fail)
	if err != nil {
		fail(err)
	}
	return err
}

// Accept starts a session on a connection that a listener has secured.
func (t *Table) Accept(chain *route.Chain) error {
	if security, _ := route.SecurityKey.Get(chain.Context()); security.Libp2p {
		t.config.StartLibp2p(chain, func(error) {})
		return nil
	}
	return native.Accept(t.env, chain)
}
