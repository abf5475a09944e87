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
	// fallbackRenewal is for a reservation whose lifetime is unknown.
	fallbackRenewal = 5 * time.Minute
)

// A keeper holds a reservation at one relay. The client's lock guards it.
type keeper struct {
	relay    peer.AddrInfo
	addrs    []ma.Multiaddr // ours, while the reservation holds
	err      error          // why it does not
	changed  wait.Cond
	lost     chan error    // a connection to the relay has ended
	retryNow chan struct{} // a caller waits for the next attempt
	// Attempts that have begun, and those of them that have been reported.
	begun, ended int
}

func (c *Client) keeperOf(relay peer.ID) *keeper {
	if i := slices.IndexFunc(c.keepers, func(k *keeper) bool { return k.relay.ID == relay }); i >= 0 {
		return c.keepers[i]
	}
	return nil
}

// Reserve is Node.Reserve.
func (c *Client) Reserve(ctx context.Context, relay peer.AddrInfo) error {
	if relay.ID == "" || relay.ID == c.host.ID() {
		return errors.New("a relay's address must name another peer")
	}
	if slices.ContainsFunc(relay.Addrs, netaddr.IsRelayed) {
		return fmt.Errorf("relay %s: %w", relay.ID, errIsRelayed)
	}
	c.host.HandleBuiltin(wire.RelayStop, c.serveStop)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.host.IsClosing() {
		return route.ErrClosed
	}
	k := c.keeperOf(relay.ID)
	if k == nil {
		k = &keeper{lost: make(chan error, 1), retryNow: make(chan struct{}, 1)}
		c.keepers = append(c.keepers, k)
		c.keeping.Go(func() { c.keep(k) })
	}
	k.relay = relay
	select {
	case k.retryNow <- struct{}{}:
	default:
	}
	earlier := k.begun
	for k.addrs == nil && k.ended <= earlier {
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

// Wait returns once the reservations have been given up, after the client's context has ended.
func (c *Client) Wait() { c.keeping.Wait() }

// keep reserves, renews, and tries again after each failure.
func (c *Client) keep(k *keeper) {
	ctx := c.ctx
	defer c.report(k, nil, route.ErrClosed)
	pause := firstPause
	for {
		s, renewal, err := c.reserve(ctx, k)
		for err == nil {
			err = c.hold(ctx, k, s, renewal)
			if err == nil {
				s, renewal, err = c.reserve(ctx, k)
			}
			pause = firstPause
		}
		c.report(k, nil, err)
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-k.retryNow:
		case <-ctx.Done():
			return
		}
		pause = min(2*pause, maxPause)
	}
}

// reserve returns the session that a new reservation rests on, and when to renew it.
func (c *Client) reserve(ctx context.Context, k *keeper) (session.Session, time.Duration, error) {
	c.mu.Lock()
	relay := k.relay
	k.begun++
	select {
	case <-k.retryNow: // this is the attempt
	default:
	}
	c.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, c.host.HandshakeTimeout(), route.ErrTimeout)
	defer cancel()
	stream, answer, err := c.hop(ctx, relay, &Hop{Type: Hop_RESERVE.Enum()})
	if err != nil {
		return nil, 0, err
	}
	defer stream.Close()
	given := answer.GetReservation()
	if given == nil {
		return nil, 0, fmt.Errorf("relay %s: %w: its answer lacks the reservation", relay.ID, route.ErrMalformed)
	}
	if err := checkVoucher(given.GetVoucher(), relay.ID, c.host.ID()); err != nil {
		return nil, 0, fmt.Errorf("relay %s: %w", relay.ID, err)
	}
	// The addresses that the relay lists are not passed on, for they could be anyone's.
	at := relay.Addrs
	if len(at) == 0 {
		at = []ma.Multiaddr{netaddr.Spell(stream.Session().Identity().Remote)}
	}
	var addrs []ma.Multiaddr
	for _, addr := range at {
		addrs = append(addrs, circuitAt(addr, relay.ID))
	}
	c.report(k, addrs, nil)
	return stream.Session(), renewalOf(given), nil
}

// renewalOf returns when to renew a new reservation. It ends by the relay's clock, which
// ours need not match, so a life that is over or longer than usual is not believed.
func renewalOf(given *Reservation) time.Duration {
	life := time.Until(time.Unix(int64(given.GetExpire()), 0))
	if life <= 0 || life > reservationLife+time.Minute {
		return fallbackRenewal
	}
	return max(life/2, time.Second)
}

// hold keeps s from going idle until it is time to renew, or s has ended.
func (c *Client) hold(ctx context.Context, k *keeper, s session.Session, renewal time.Duration) error {
	relay := s.Identity().Peer
	renew := time.After(renewal)
	keepAlive := time.Tick(max(c.idleTimeout/3, time.Millisecond))
	for {
		select {
		case <-renew:
			return nil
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
		}
	}
}

// report records a reservation or its lack, and notifies the node if that is a change.
func (c *Client) report(k *keeper, addrs []ma.Multiaddr, cause error) {
	c.mu.Lock()
	relay := k.relay.ID
	changed := (k.err == nil) != (cause == nil) || !slices.EqualFunc(k.addrs, addrs, ma.Multiaddr.Equal)
	k.addrs = addrs
	k.err = cause
	k.ended = k.begun
	var all []ma.Multiaddr
	for _, k := range c.keepers {
		all = append(all, k.addrs...)
	}
	c.host.SetRelayedAddrs(all)
	k.changed.Broadcast()
	c.mu.Unlock()
	if changed && !c.host.IsClosing() {
		c.host.ReservationChanged(relay, cause)
	}
}
