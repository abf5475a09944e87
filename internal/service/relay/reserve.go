package relay

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const (
	firstPause, maxPause = time.Second, time.Minute // between attempts that fail
	// eagerTime is how long attempts begin every firstPause or sooner, after a reservation is lost or the host has changed.
	eagerTime = 10 * time.Second
	// minAnswerTime is the least time for which a relay must be silent to count as out of reach.
	minAnswerTime = 500 * time.Millisecond
	// fallbackRenewal is for a reservation whose lifetime is unknown.
	fallbackRenewal = 5 * time.Minute
)

// A keeper holds a reservation at one relay. The client's lock guards it.
type keeper struct {
	relay    peer.AddrInfo
	addrs    []ma.Multiaddr // ours, while the reservation holds
	err      error          // why it does not
	moved    bool           // a caller has given other addresses than those that addrs were made from
	callers  int            // of Reserve, that wait
	isChosen bool           // from a list, and never named to Reserve
	onTrial  bool           // it was chosen, and ends if its first attempt fails
	changed  wait.Cond
	lost     chan error    // a connection to the relay has ended
	retryNow chan struct{} // a caller waits for the next attempt
	// interrupt ends whatever the keeper is doing, because the host has changed.
	interrupt context.CancelFunc
	// Attempts that have begun, and those of them that have been reported.
	begun, ended int

	// These belong to its goroutine.
	session   session.Session // the last that a reservation rested on
	place     place
	roundTrip time.Duration // how long the relay took to give it
}

// answerTime is how long the relay gets to answer a ping. An eager dial gets twice that, or more
// if the relay has many addresses.
func (k *keeper) answerTime() time.Duration { return max(minAnswerTime, 4*k.roundTrip) }

func (c *Client) keeperOf(relay peer.ID) *keeper {
	if i := slices.IndexFunc(c.keepers, func(k *keeper) bool { return k.relay.ID == relay }); i >= 0 {
		return c.keepers[i]
	}
	return nil
}

// Reserve is Node.Reserve.
func (c *Client) Reserve(ctx context.Context, relay peer.AddrInfo) error {
	if err := c.check(relay); err != nil {
		return err
	}
	return c.ask(ctx, relay, false)
}

func (c *Client) check(relay peer.AddrInfo) error {
	if relay.ID == "" || relay.ID == c.host.ID() {
		return errors.New("a relay's address must name another peer")
	}
	if slices.ContainsFunc(relay.Addrs, netaddr.IsRelayed) {
		return fmt.Errorf("relay %s: %w", relay.ID, errIsRelayed)
	}
	return nil
}

// ask has a relay's keeper, which it starts if need be, make an attempt, unless its reservation holds.
func (c *Client) ask(ctx context.Context, relay peer.AddrInfo, isChosen bool) error {
	c.host.HandleBuiltin(wire.RelayStop, c.serveStop)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.host.IsClosing() {
		return route.ErrClosed
	}
	if isChosen && ctx.Err() != nil { // it may be off the list
		return fmt.Errorf("relay %s: %w", relay.ID, context.Cause(ctx))
	}
	k := c.keeperOf(relay.ID)
	if k == nil {
		k = &keeper{lost: make(chan error, 1), retryNow: make(chan struct{}, 1), interrupt: func() {}, isChosen: true, onTrial: true}
		c.keepers = append(c.keepers, k)
		c.keeping.Go(func() { c.keep(k) })
	}
	k.isChosen = k.isChosen && isChosen
	k.onTrial = k.onTrial && isChosen
	moved := !slices.EqualFunc(k.relay.Addrs, relay.Addrs, ma.Multiaddr.Equal)
	k.relay = relay
	if k.addrs != nil && !moved && !k.moved {
		return nil
	}
	k.moved = k.moved || moved
	select {
	case k.retryNow <- struct{}{}:
	default:
	}
	k.callers++
	defer func() { k.callers-- }()
	earlier := k.begun
	for (k.addrs == nil || k.moved) && k.ended <= earlier {
		if c.ctx.Err() != nil {
			return route.ErrClosed
		}
		if err := k.changed.Wait(ctx, &c.mu); err != nil {
			return fmt.Errorf("relay %s: %w", relay.ID, err)
		}
	}
	return k.err
}

// Disconnected must be called for each session that ends. It does not block.
func (c *Client) Disconnected(id peer.ID, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.keeperOf(id); k != nil {
		select {
		case k.lost <- cause:
		default:
		}
	}
}

// HostChanged has every reservation made again at once. It does not block.
func (c *Client) HostChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.keepers {
		k.interrupt()
	}
}

// Wait returns once the reservations have been given up, after the client's context has ended.
func (c *Client) Wait() { c.keeping.Wait() }

// keep holds a reservation until the client ends. It starts afresh each time the host changes.
func (c *Client) keep(k *keeper) {
	var eagerUntil time.Time
	for c.ctx.Err() == nil {
		ctx, interrupt := context.WithCancel(c.ctx)
		c.mu.Lock()
		k.interrupt = interrupt
		dismissed := !slices.Contains(c.keepers, k)
		c.mu.Unlock()
		if dismissed {
			interrupt()
			return
		}
		c.replaceIfSilent(ctx, k)
		c.persist(ctx, k, eagerUntil)
		interrupt()
		eagerUntil = time.Now().Add(eagerTime)
	}
	c.report(k, nil, route.ErrClosed)
}

// persist reserves, renews, and tries again after each failure, until ctx ends.
func (c *Client) persist(ctx context.Context, k *keeper, eagerUntil time.Time) {
	pause := firstPause
	for ctx.Err() == nil {
		began := time.Now()
		renewal, err := c.reserve(ctx, k, began.Before(eagerUntil))
		held := err == nil
		for err == nil {
			err = c.hold(ctx, k, renewal)
			if err == nil {
				renewal, err = c.reserve(ctx, k, false)
			}
		}
		if ctx.Err() != nil { // the reservation may well hold still
			return
		}
		c.report(k, nil, err)
		if held {
			eagerUntil, pause = time.Now().Add(eagerTime), firstPause
		}
		delay := pause/2 + rand.N(pause/2)
		if time.Now().Before(eagerUntil) {
			delay -= time.Since(began) // so the first comes at once, unless the relay hung up as soon as it had granted
		} else {
			pause = min(2*pause, maxPause)
		}
		select {
		case <-time.After(delay):
		case <-k.retryNow:
		case <-ctx.Done():
		}
	}
}

// replaceIfSilent dials the relay again if it does not answer on the connection that we have, as
// it cannot on TCP from an address that is gone. That connection would take long to time out.
func (c *Client) replaceIfSilent(ctx context.Context, k *keeper) {
	old := k.session
	if old == nil || !c.host.IsUsable(old) {
		return
	}
	pingCtx, cancel := context.WithTimeout(ctx, k.answerTime())
	defer cancel()
	if _, err := c.host.Ping(pingCtx, old); err == nil || errors.Is(err, fault.ErrUnsupported) {
		return
	}
	dialCtx, cancel := context.WithTimeout(ctx, c.host.HandshakeTimeout())
	defer cancel()
	to := peer.AddrInfo{ID: old.Identity().Peer, Addrs: k.place.addrs}
	_ = c.host.DialAnother(dialCtx, to, func(session.Session) bool { return false }) // the request that follows reports a failure
}

// reserve asks for a reservation, and returns when to renew it. If eager, and no caller waits, it
// soon gives up a dial that gets no answer, because TCP and QUIC repeat theirs ever more slowly.
func (c *Client) reserve(ctx context.Context, k *keeper, eager bool) (time.Duration, error) {
	c.mu.Lock()
	relay := k.relay
	k.begun++
	eager = eager && k.callers == 0 && k.session != nil
	select {
	case <-k.retryNow: // this is the attempt
	default:
	}
	c.mu.Unlock()
	k.place.setGiven(relay.Addrs)
	relay.Addrs = k.place.toDial()
	ctx, cancel := context.WithTimeoutCause(ctx, c.host.HandshakeTimeout(), route.ErrTimeout)
	defer cancel()
	if err := c.connect(ctx, k, relay, eager); err != nil {
		return 0, fmt.Errorf("relay %s: %w", relay.ID, err)
	}
	asked := time.Now()
	stream, answer, err := c.hop(ctx, relay, &Hop{Type: Hop_RESERVE.Enum()})
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	given := answer.GetReservation()
	if given == nil {
		return 0, fmt.Errorf("relay %s: %w: its answer lacks the reservation", relay.ID, route.ErrMalformed)
	}
	if err := checkVoucher(given.GetVoucher(), relay.ID, c.host.ID()); err != nil {
		return 0, fmt.Errorf("relay %s: %w", relay.ID, err)
	}
	k.session, k.roundTrip = stream.Session(), time.Since(asked)
	k.place.setReached(remoteOf(k.session), k.session.Identity().Outbound)
	var addrs []ma.Multiaddr
	for _, addr := range k.place.addrs {
		addrs = append(addrs, netaddr.Circuit(addr, relay.ID))
	}
	c.report(k, addrs, nil)
	return renewalOf(given), nil
}

func (c *Client) connect(ctx context.Context, k *keeper, relay peer.AddrInfo, eager bool) error {
	if eager {
		var cancel context.CancelFunc
		lastBegins := time.Duration(len(relay.Addrs)) * netaddr.HeadStart
		ctx, cancel = context.WithTimeoutCause(ctx, k.answerTime()+max(k.answerTime(), lastBegins), route.ErrTimeout)
		defer cancel()
	}
	return c.host.Use(ctx, relay, func(session.Session) error { return nil })
}

func remoteOf(s session.Session) ma.Multiaddr { return netaddr.Spell(s.Stats().Remote) }

// renewalOf returns when to renew a new reservation. It ends by the relay's clock, which
// ours need not match, so a life that is over or longer than usual is not believed.
func renewalOf(given *Reservation) time.Duration {
	life := time.Until(time.Unix(int64(given.GetExpire()), 0))
	if life <= 0 || life > reservationLife+time.Minute {
		return fallbackRenewal
	}
	return max(life/2, time.Second)
}

// hold keeps the reservation's session from going idle until it is time to renew, or that has ended.
func (c *Client) hold(ctx context.Context, k *keeper, renewal time.Duration) error {
	s := k.session
	relay := s.Identity().Peer
	renew := time.After(renewal)
	keepAlive := time.Tick(max(c.idleTimeout/3, time.Millisecond))
	for {
		select {
		case <-renew:
			return nil
		case <-k.retryNow:
			if c.hasMoved(k) {
				return nil
			}
		case <-ctx.Done():
			return route.ErrClosed
		case cause := <-k.lost:
			if !c.host.IsUsable(s) {
				return fmt.Errorf("relay %s: %w", relay, cause)
			}
		case <-keepAlive:
			ctx, cancel := context.WithTimeoutCause(ctx, c.host.HandshakeTimeout(), route.ErrTimeout)
			_, err := c.host.Ping(ctx, s)
			late := ctx.Err() != nil // it may be queued behind a circuit's data; the session detects a dead peer
			cancel()
			if err != nil && !late && !errors.Is(err, fault.ErrUnsupported) {
				return fmt.Errorf("relay %s: %w", relay, err)
			}
			if !remoteOf(s).Equal(k.place.reached) {
				return nil
			}
		}
	}
}

func (c *Client) hasMoved(k *keeper) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return k.moved
}

// report records a reservation or its lack, and notifies the node if that is a change.
func (c *Client) report(k *keeper, addrs []ma.Multiaddr, cause error) {
	c.mu.Lock()
	if !slices.Contains(c.keepers, k) {
		c.mu.Unlock()
		return
	}
	relay := k.relay.ID
	changed := (k.err == nil) != (cause == nil) || !slices.EqualFunc(k.addrs, addrs, ma.Multiaddr.Equal)
	k.addrs = addrs
	k.err = cause
	k.moved = !slices.EqualFunc(k.relay.Addrs, k.place.given, ma.Multiaddr.Equal)
	k.ended = k.begun
	if k.onTrial && cause != nil {
		changed = false // its caller reports that
		c.dismiss(k, cause)
	}
	k.onTrial = false
	k.changed.Broadcast()
	c.publish()
	c.mu.Unlock()
	if changed && !c.host.IsClosing() {
		c.host.ReservationChanged(relay, cause)
	}
}

// dismiss ends a keeper, and fails those who wait for it. It needs the lock.
func (c *Client) dismiss(k *keeper, cause error) {
	c.keepers = slices.DeleteFunc(c.keepers, func(other *keeper) bool { return other == k })
	k.addrs, k.err = nil, cause
	k.ended = k.begun + 1
	k.interrupt()
	k.changed.Broadcast()
}

// publish gives the node its addresses through all relays. It needs the lock.
func (c *Client) publish() {
	var all []ma.Multiaddr
	for _, k := range c.keepers {
		all = append(all, k.addrs...)
	}
	c.host.SetRelayedAddrs(all)
	c.reported.Broadcast()
}
