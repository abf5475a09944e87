package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"
)

// headStart is how long an attempt runs before the next begins, unless it fails sooner.
const headStart = 150 * time.Millisecond

var errLostRace = errors.New("another address answered first")

// Dial races addrs, cheapest transport first, for a connection whose chain gives
// need. Only handshakes race: ready is called for the first chain that is
// complete, and the others are closed. The error is a [*DialError], the cause of
// ctx's end, or what ready returned.
//
// A /dnsaddr stands for the addresses that go-multiaddr-dns's default resolver finds.
func (r *Router) Dial(ctx context.Context, addrs []ma.Multiaddr, need Need, ready Ready) (*Conn, error) {
	d := &dial{router: r, ready: ready, results: make(chan result)}
	d.enqueue(addrs, need)
	return d.race(ctx)
}

// enqueue puts addrs at the front of the queue, the cheapest first.
func (d *dial) enqueue(addrs []ma.Multiaddr, need Need) {
	var targets []target
	for _, addr := range addrs {
		t, plain, plainNeed, err := d.router.transportFor(addr, need)
		if err == nil {
			_, err = d.router.planOver(t, plainNeed)
		}
		switch {
		case err == nil:
			targets = append(targets, target{t, plain, plainNeed})
		case t == nil && isList(addr):
			targets = append(targets, target{nil, addr, need})
		default:
			d.failed = append(d.failed, &AddrError{addr, err})
		}
	}
	slices.SortStableFunc(targets, func(a, b target) int { return cmp.Compare(a.cost(), b.cost()) })
	d.queue = append(targets, d.queue...)
}

type target struct {
	transport *transport // nil for a /dnsaddr
	addr      ma.Multiaddr
	need      Need
}

func (t target) cost() int {
	if t.transport == nil {
		return listCost
	}
	return t.transport.spec.Cost
}

// A result ends an attempt, or the look-up of a name.
type result struct {
	target
	resolved []ma.Multiaddr
	conn     *Conn // the winner
	err      error
}

type dial struct {
	router  *Router
	ready   Ready
	queue   []target
	running int
	results chan result
	failed  []*AddrError
	won     atomic.Bool
}

func (d *dial) race(caller context.Context) (*Conn, error) {
	ctx, cancel := context.WithCancelCause(caller)
	defer context.AfterFunc(d.router.ctx, func() { cancel(ErrClosed) })()
	defer cancel(errLostRace)
	var winner *result
	timer := time.NewTimer(headStart)
	defer timer.Stop()
	for next := true; d.running > 0 || len(d.queue) > 0 && ctx.Err() == nil; {
		if next && len(d.queue) > 0 && ctx.Err() == nil {
			t := d.queue[0]
			d.queue = d.queue[1:]
			d.running++
			go func() { d.results <- d.try(ctx, t) }()
			timer.Reset(headStart)
		}
		select {
		case <-timer.C:
			next = !d.won.Load()
		case res := <-d.results:
			d.running--
			next = true
			switch {
			case res.conn != nil:
				winner = &res
				cancel(errLostRace)
			case res.err != nil:
				d.failed = append(d.failed, &AddrError{res.addr, res.err})
			}
			d.enqueue(res.resolved, res.need)
		}
	}
	switch {
	case winner != nil && winner.err == nil:
		return winner.conn, nil
	case winner != nil:
		return nil, winner.err
	case ctx.Err() != nil && len(d.failed) == 0:
		return nil, context.Cause(ctx)
	}
	return nil, &DialError{d.failed}
}

func (d *dial) try(ctx context.Context, t target) result {
	limit := d.router.limits.HandshakeTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w (%v)", ErrTimeout, limit))
	defer cancel()
	if t.transport == nil {
		listed, err := resolveList(ctx, t.addr, t.need.Peer)
		return result{target: t, resolved: listed, err: err}
	}
	if code := t.addr[0].Code(); !t.transport.spec.Names && (code == ma.P_DNS || code == ma.P_DNS4 || code == ma.P_DNS6) {
		resolved, err := resolve(ctx, t.addr)
		return result{target: t, resolved: resolved, err: err}
	}
	a := &attempt{dial: d, target: t, done: make(chan struct{})}
	if err := a.connect(ctx); err != nil {
		return result{target: t, err: cmp.Or(context.Cause(ctx), err)}
	}
	select {
	case <-a.done:
	case <-ctx.Done():
		a.abandon(context.Cause(ctx))
	}
	t.transport.watch(a, false)
	return a.result
}
