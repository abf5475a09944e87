package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

var (
	errLostRace = errors.New("another address answered first")
	errHostFull = errors.New("given up, for the host has refused at another address")
)

// Dial races addrs, cheapest transport first, for a connection whose chain gives
// need. Only handshakes race: ready is called for the first chain that is
// complete, and the others are closed. The error is a [*DialError], the cause of
// ctx's end, or what ready returned. Once a host has said that it is full, its other
// addresses have only a few round trips to answer.
//
// A /dnsaddr stands for the addresses that go-multiaddr-dns's default resolver finds.
func (r *Router) Dial(ctx context.Context, addrs []ma.Multiaddr, need Need, ready Ready) (*Conn, error) {
	d := &dial{router: r, ready: ready, results: make(chan result), hosts: map[netip.Addr]*host{}}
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
	hosts   map[netip.Addr]*host
}

// A host is what the attempts to reach one IP address share.
type host struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// hostOf returns addr's host, which ends with ctx. A relayed address has one of its own, as
// has a name.
func (d *dial) hostOf(ctx context.Context, addr ma.Multiaddr) *host {
	ip, direct := netaddr.IP(addr)
	direct = direct && !netaddr.IsRelayed(addr)
	if h := d.hosts[ip]; direct && h != nil {
		return h
	}
	h := new(host)
	h.ctx, h.cancel = context.WithCancelCause(ctx)
	if direct {
		d.hosts[ip] = h
	}
	return h
}

// tryAt is try. If the host is full, it does not leave the dial waiting for a transport that is
// blocked on the way there. A refusal does not prove who sent it, so other hosts keep their time.
func (d *dial) tryAt(h *host, t target) result {
	start := time.Now()
	res := d.try(h.ctx, t)
	if errors.Is(res.err, ErrPeerClosed) && errors.Is(res.err, ErrLimit) {
		timer := time.AfterFunc(3*time.Since(start)+2*netaddr.HeadStart, func() { h.cancel(errHostFull) })
		context.AfterFunc(h.ctx, func() { timer.Stop() })
	}
	return res
}

func (d *dial) race(caller context.Context) (*Conn, error) {
	ctx, cancel := context.WithCancelCause(caller)
	defer context.AfterFunc(d.router.ctx, func() { cancel(ErrClosed) })()
	defer cancel(errLostRace)
	var winner *result
	timer := time.NewTimer(netaddr.HeadStart)
	defer timer.Stop()
	next := true // it is time to start another attempt
	for d.running > 0 || len(d.queue) > 0 && ctx.Err() == nil {
		if next && len(d.queue) > 0 && ctx.Err() == nil {
			t := d.queue[0]
			d.queue = d.queue[1:]
			d.running++
			h := d.hostOf(ctx, t.addr)
			go func() { d.results <- d.tryAt(h, t) }()
			timer.Reset(netaddr.HeadStart)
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
