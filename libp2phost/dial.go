package libp2phost

// A dial tries all of a peer's addresses, a wave at a time. A DHT, or pubsub's peer exchange, has the
// host dial whatever strangers name. Two things keep that from aiming it at others: vet refuses
// implausible hearsay, and the budget bounds the attempts on any one subnet.

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
)

const (
	maxTargets = 256 // addresses on hearsay in one dial, and as many others
	// The node races the addresses of a wave. The next wave follows when that fails, or after waveDelay.
	waveSize  = 8
	waveDelay = 500 * time.Millisecond
	// maxReported is how many addresses an error lists.
	maxReported = 16
	// moveWait is how long a connection may take to leave its relay, once there is a direct path.
	moveWait = 5 * time.Second
)

// A dial is one call's search for a session. Its waves and look-ups have goroutines, which share
// only outcomes and lookUps with it.
type dial struct {
	h           *Host
	peer        peer.ID
	needsDirect bool

	queue    []target
	seen     map[string]bool
	counts   map[bool]int // of those seen, by whether they are hearsay
	running  int
	outcomes chan outcome
	freed    chan struct{} // signals that the budget may have room
	lookUps  struct{ firstHand, hearsay atomic.Int32 }

	failure swarm.DialError
	causes  []error // as the node gave them
}

// An outcome ends a wave, or the look-up of a name.
type outcome struct {
	of      []target
	session session.Session
	found   []target
	isWave  bool
	err     error
}

func (h *Host) dial(ctx context.Context, id peer.ID, given []ma.Multiaddr) (session.Session, error) {
	if noDial, _ := network.GetNoDial(ctx); noDial {
		return nil, network.ErrNoConn
	}
	if err := h.gater.CheckPeer(id); err != nil {
		h.bridge.Drop(drop.Gated)
		return nil, &swarm.DialError{Peer: id, Cause: err}
	}
	targets := h.targets(id, given)
	if len(targets) == 0 {
		return nil, also(&swarm.DialError{Peer: id, Cause: swarm.ErrNoAddresses}, missive.ErrNoAddress)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &dial{
		h: h, peer: id, seen: map[string]bool{}, counts: map[bool]int{}, outcomes: make(chan outcome), freed: make(chan struct{}, 1),
		failure: swarm.DialError{Peer: id, Cause: swarm.ErrNoGoodAddresses},
	}
	d.needsDirect, _ = network.GetForceDirectDial(ctx)
	for _, t := range targets {
		if isName(t.addr) && h.canDial(t.addr) {
			d.start(ctx, func() outcome { return d.lookUp(ctx, t) })
		} else {
			d.add(t)
		}
	}
	return d.run(ctx)
}

// add queues a target, unless it may not be dialled. One that is first hand goes before all hearsay.
func (d *dial) add(t target) {
	key := string(t.addr.Bytes())
	if d.seen[key] || d.needsDirect && netaddr.IsRelayed(t.addr) {
		return
	}
	if d.counts[t.hearsay] == maxTargets {
		d.failure.Skipped++
		return
	}
	if err := d.h.vet(d.peer, t); err != nil {
		d.report(t.addr, err)
		return
	}
	d.seen[key] = true
	d.counts[t.hearsay]++
	place := len(d.queue)
	for place > 0 && !t.hearsay && d.queue[place-1].hearsay {
		place--
	}
	d.queue = slices.Insert(d.queue, place, t)
	d.failure.Cause = swarm.ErrAllDialsFailed
}

func (d *dial) start(ctx context.Context, work func() outcome) {
	d.running++
	go func() {
		o := work()
		select {
		case d.outcomes <- o:
		case <-ctx.Done():
		}
	}()
}

func (d *dial) run(ctx context.Context) (session.Session, error) {
	var pause <-chan time.Time // nil once the next wave is due
	for {
		var freed <-chan struct{} // nil unless the budget holds that up
		if pause == nil && len(d.queue) > 0 {
			freed = d.startWave(ctx)
			if freed == nil {
				pause = time.After(waveDelay)
			}
		}
		if len(d.queue) == 0 && d.running == 0 {
			return nil, d.err()
		}
		select {
		case <-freed:
		case <-pause:
			pause = nil
		case o := <-d.outcomes:
			if o.session != nil {
				return o.session, nil
			}
			if ctx.Err() != nil {
				return nil, fmt.Errorf("dial %s: %w", d.peer, context.Cause(ctx))
			}
			d.take(o)
			if o.isWave {
				pause = nil
			}
		case <-ctx.Done():
			if freed != nil && len(d.queue) > 0 {
				return nil, fmt.Errorf("dial %s: %w: %d unanswered dials to one network: %w", d.peer, missive.ErrLimit, d.queue[0].maxUnanswered(), context.Cause(ctx))
			}
			return nil, fmt.Errorf("dial %s: %w", d.peer, context.Cause(ctx))
		}
	}
}

// startWave returns nil if it has started one, and otherwise says when the budget may have room.
func (d *dial) startWave(ctx context.Context) (freed <-chan struct{}) {
	got := d.h.budget.take(d.peer, d.queue, waveSize, d.needsDirect, d.freed)
	d.queue = got.waiting
	for _, t := range got.backingOff {
		d.report(t.addr, swarm.ErrDialBackoff)
	}
	if len(got.taken) == 0 {
		return d.freed
	}
	d.start(ctx, func() outcome {
		var answered netip.Addr
		s, err := d.race(ctx, got.taken)
		if err == nil {
			answered, _ = netaddr.IP(s.Identity().Remote)
		}
		d.h.budget.finish(d.peer, got.taken, answered, err != nil && ctx.Err() == nil)
		return outcome{of: got.taken, session: s, isWave: true, err: err}
	})
	return nil
}

func (d *dial) race(ctx context.Context, wave []target) (session.Session, error) {
	to := peer.AddrInfo{ID: d.peer}
	for _, t := range wave {
		to.Addrs = append(to.Addrs, t.addr)
	}
	s, err := d.h.bridge.ConnectAt(ctx, to)
	if err != nil {
		return nil, err
	}
	if !d.needsDirect || !isRelayed(s) {
		return s, nil
	}
	if err := d.h.bridge.DialAnother(ctx, to, func(s session.Session) bool { return !isRelayed(s) }); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, moveWait, missive.ErrTimeout)
	defer cancel()
	return d.h.bridge.AwaitDirect(ctx, d.peer)
}

// take notes an outcome that has no session.
func (d *dial) take(o outcome) {
	d.running--
	for _, t := range o.found {
		d.add(t)
	}
	if o.err == nil {
		return
	}
	d.causes = append(d.causes, o.err)
	race, _ := errors.AsType[*missive.DialError](o.err)
	for _, t := range o.of {
		d.report(t.addr, attemptError(causeAt(t.addr, race, o.err)))
	}
}

// causeAt returns why a race has failed at one address, or else why it has failed as a whole.
func causeAt(addr ma.Multiaddr, race *missive.DialError, whole error) error {
	if race == nil {
		return whole
	}
	for _, attempt := range race.Attempts {
		if at, _ := peer.SplitAddr(attempt.Addr); netaddr.Spell(at).Equal(netaddr.Spell(addr)) {
			return attempt.Err
		}
	}
	return whole
}

func (d *dial) report(addr ma.Multiaddr, cause error) {
	if len(d.failure.DialErrors) == maxReported {
		d.failure.Skipped++
		return
	}
	d.failure.DialErrors = append(d.failure.DialErrors, swarm.TransportError{Address: addr, Cause: cause})
}

func (d *dial) err() error {
	if len(d.seen) == 0 {
		return also(&d.failure, slices.Concat(d.causes, []error{missive.ErrNoAddress})...)
	}
	return also(&d.failure, d.causes...)
}
