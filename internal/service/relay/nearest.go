package relay

// Choosing, from a list, the nearest relays that work.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const (
	maxCandidates = 64
	probePings    = 3
	// stragglerTime is how long the other relays get once enough have answered. A near one can be late
	// for having lost a packet, or for being dialled at several addresses in turn.
	stragglerTime = 750 * time.Millisecond
	// comebackTime is how long a relay that has failed gets to come back before another is chosen.
	comebackTime = 3 * time.Second
)

var errGivenUp = errors.New("the reservation is no longer wanted")

// A shortlist is the relays to choose from, and how many are wanted.
type shortlist struct {
	relays []peer.AddrInfo
	count  int
	// ctx ends when the list is replaced. It is nil until there is one.
	ctx    context.Context
	cancel context.CancelFunc
}

// setShortlist needs the lock.
func (c *Client) setShortlist(list shortlist) {
	if c.shortlist.ctx == nil {
		c.keeping.Go(c.replenish)
	} else {
		c.shortlist.cancel()
	}
	list.ctx, list.cancel = context.WithCancel(c.ctx)
	c.shortlist = list
	c.reported.Broadcast()
}

// KeepOnly takes all other relays off the list of ReserveNearest, and gives up the reservations that it has
// made at them, from this list or an earlier one. Circuits that are open go on.
func (c *Client) KeepOnly(relays []peer.ID) {
	isOther := func(relay peer.AddrInfo) bool { return !slices.Contains(relays, relay.ID) }
	c.mu.Lock()
	if list := c.shortlist; slices.ContainsFunc(list.relays, isOther) {
		list.relays = slices.DeleteFunc(slices.Clone(list.relays), isOther)
		c.setShortlist(list)
	}
	var held []peer.ID
	for _, k := range slices.Clone(c.keepers) {
		if k.isChosen && isOther(k.relay) {
			if k.addrs != nil && !c.host.IsClosing() {
				held = append(held, k.relay.ID)
			}
			c.dismiss(k, errGivenUp)
		}
	}
	c.publish()
	c.mu.Unlock()
	for _, relay := range held {
		c.host.ReservationChanged(relay, errGivenUp)
	}
}

// ReserveNearest is Node.ReserveNearest.
func (c *Client) ReserveNearest(ctx context.Context, count int, relays []peer.AddrInfo) error {
	if count < 1 || len(relays) < 1 || len(relays) > maxCandidates {
		return fmt.Errorf("cannot choose %d of %d relays: it takes 1 or more, of a list of 1 to %d", count, len(relays), maxCandidates)
	}
	for _, relay := range relays {
		if err := c.check(relay); err != nil {
			return err
		}
	}
	list := shortlist{relays: relays, count: count}
	err := c.choose(ctx, list)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.host.IsClosing() {
		return route.ErrClosed
	}
	c.setShortlist(list)
	if missing, _ := c.shortfall(list); missing < min(count, len(relays)) {
		return nil
	}
	return err
}

// shortfall returns how many more of a list's relays are wanted, and those that hold no reservation.
// It needs the lock.
func (c *Client) shortfall(list shortlist) (missing int, others []peer.AddrInfo) {
	others = slices.DeleteFunc(slices.Clone(list.relays), func(relay peer.AddrInfo) bool {
		k := c.keeperOf(relay.ID)
		return k != nil && k.addrs != nil
	})
	return min(list.count, len(list.relays)) - (len(list.relays) - len(others)), others
}

// replenish chooses again whenever too few reservations hold, until the client ends.
func (c *Client) replenish() {
	isShort := func() bool {
		missing, _ := c.shortfall(c.shortlist)
		return missing > 0
	}
	pause := comebackTime
	for {
		c.mu.Lock()
		if !isShort() {
			pause = comebackTime
		}
		_ = c.reported.Until(c.ctx, &c.mu, isShort) // the select looks at ctx
		c.mu.Unlock()
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		list := c.shortlist
		c.mu.Unlock()
		_ = c.choose(list.ctx, list) // the reservations that were lost have been reported
		pause = min(2*pause, maxPause)
	}
}

// A probe is how far a relay is, or why that is not known.
type probe struct {
	relay     peer.AddrInfo
	roundTrip time.Duration
	err       error
}

// choose reserves at the nearest relays until enough hold. It returns why those that it tried have failed.
func (c *Client) choose(ctx context.Context, list shortlist) error {
	c.mu.Lock()
	missing, others := c.shortfall(list)
	c.mu.Unlock()
	if missing <= 0 {
		return nil
	}
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := ranking{probes: make(chan probe, len(others)), pending: len(others)}
	for _, relay := range others {
		probing.Go(func() { r.probes <- c.probe(ctx, relay) })
	}
	for missing > 0 {
		relay, ok := r.next(missing)
		if !ok {
			break
		}
		if err := c.ask(ctx, relay, true); err != nil {
			r.errs = append(r.errs, err)
		} else {
			missing--
		}
	}
	return errors.Join(r.errs...)
}

// A ranking sorts relays as their probes end.
type ranking struct {
	probes   chan probe
	pending  int
	answered []probe
	errs     []error
	deadline time.Time // for stragglers; zero until enough have answered
}

// next returns the nearest relay that it has not returned yet. It waits for as many to answer as are
// missing, and a little longer for the others.
func (r *ranking) next(missing int) (peer.AddrInfo, bool) {
	for r.pending > 0 && r.collect(len(r.answered) >= missing) {
		r.pending--
	}
	if len(r.answered) == 0 {
		return peer.AddrInfo{}, false
	}
	slices.SortStableFunc(r.answered, func(a, b probe) int { return cmp.Compare(a.roundTrip, b.roundTrip) })
	nearest := r.answered[0]
	r.answered = r.answered[1:]
	return nearest.relay, true
}

// collect takes one probe, and reports whether that came in time.
func (r *ranking) collect(haveEnough bool) bool {
	var late <-chan time.Time
	if haveEnough && len(r.probes) == 0 {
		r.deadline = cmp.Or(r.deadline, time.Now().Add(stragglerTime))
		late = time.After(time.Until(r.deadline))
	}
	select {
	case p := <-r.probes:
		if p.err != nil {
			r.errs = append(r.errs, fmt.Errorf("relay %s: %w", p.relay.ID, p.err))
		} else {
			r.answered = append(r.answered, p)
		}
		return true
	case <-late:
		return false
	}
}

// probe takes the least of a few round trips.
func (c *Client) probe(ctx context.Context, relay peer.AddrInfo) probe {
	ctx, cancel := context.WithTimeoutCause(ctx, c.host.HandshakeTimeout(), route.ErrTimeout)
	defer cancel()
	p := probe{relay: relay, roundTrip: c.host.HandshakeTimeout()}
	p.err = c.host.Use(ctx, relay, func(s session.Session) error {
		for range probePings {
			began := time.Now()
			if _, err := c.host.Ping(ctx, s); err != nil && !errors.Is(err, fault.ErrUnsupported) { // a refusal takes as long
				return err
			}
			p.roundTrip = min(p.roundTrip, time.Since(began))
		}
		return nil
	})
	return p
}
