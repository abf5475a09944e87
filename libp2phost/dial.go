package libp2phost

// A DHT, or pubsub's peer exchange, has the host dial whatever strangers say. Two
// things keep that from aiming it at others: hearsay is never nearer than its possible
// source, and the budget bounds the attempts on any one network.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/internal/netaddr"
	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/session"
)

const (
	maxTargets = 8 // addresses in one dial
	maxLookUps = 8 // of names, for one dial
)

// A distance is how far from this machine an address is.
type distance int

const (
	loopback distance = iota
	private
	far
)

func distanceOf(addr ma.Multiaddr) distance {
	switch ip, ok := netaddr.IP(addr); {
	case ok && ip.IsLoopback():
		return loopback
	case ok && ip.IsPrivate() || manet.IsPrivateAddr(addr):
		return private
	}
	return far
}

// plausible reports whether a peer at that distance could mean addr honestly. A name
// is judged later, by what it resolves to.
func plausible(addr ma.Multiaddr, source distance) bool {
	ip, ok := netaddr.IP(addr)
	if !ok {
		return isName(addr)
	}
	return (ip.IsGlobalUnicast() || ip.IsLoopback()) && distanceOf(addr) >= source
}

func isName(addr ma.Multiaddr) bool {
	return len(addr) > 0 && slices.Contains([]int{ma.P_DNS, ma.P_DNS4, ma.P_DNS6, ma.P_DNSADDR}, addr[0].Code())
}

// connect returns a connection to a peer that takes new work.
func (h *Host) connect(ctx context.Context, id peer.ID) (*conn, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	if id == h.ID() {
		return nil, errors.New("a host cannot dial itself")
	}
	s, dialled, err := h.session(ctx, id)
	if err != nil {
		return nil, err
	}
	c := h.net.await(s)
	if c == nil {
		return nil, fmt.Errorf("the connection to %s has %w", id, missive.ErrClosed)
	}
	if dialled { // and so not called by a notifiee of this very connection
		select {
		case <-c.announced:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return c, nil
}

func (h *Host) session(ctx context.Context, id peer.ID) (s session.Session, dialled bool, err error) {
	if open := h.parts.Peers.Sessions(false, id); len(open) > 0 {
		return open[len(open)-1], false, nil
	}
	if noDial, _ := network.GetNoDial(ctx); noDial {
		return nil, false, network.ErrNoConn
	}
	ctx, cancel := context.WithTimeout(ctx, network.GetDialPeerTimeout(ctx))
	defer cancel()
	targets, err := h.targets(ctx, id)
	if err == nil {
		targets, err = h.budget.take(ctx, targets)
	}
	if err != nil {
		return nil, false, fmt.Errorf("dial %s: %w", id, err)
	}
	to := peers.Target{ID: id, Only: true}
	for _, t := range targets {
		to.Addrs = append(to.Addrs, t.addr)
	}
	var answered netip.Addr
	err = h.parts.Peers.Use(ctx, to, nil, func(opened session.Session) error {
		s = opened
		answered, _ = netaddr.IP(s.Identity().Remote)
		return nil
	})
	h.budget.settle(targets, answered, err != nil && ctx.Err() == nil)
	return s, true, err
}

// A target is an address to dial, and the machine that it leads to.
type target struct {
	peer peer.ID
	addr ma.Multiaddr
	ip   netip.Addr
}

// targets returns those of a peer's addresses that may be dialled.
func (h *Host) targets(ctx context.Context, id peer.ID) ([]target, error) {
	vouched, queue := h.store.vouched.Addrs(id), h.store.Addrs(id)
	rank := func(addr ma.Multiaddr) int {
		return slices.Index([]bool{slices.ContainsFunc(vouched, addr.Equal), !isName(addr), true}, true)
	}
	slices.SortFunc(queue, func(a, b ma.Multiaddr) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Compare(b)) })
	var targets []target
	refusals, lookUps := []error{missive.ErrNoAddress}, maxLookUps
	for _, addr := range queue {
		if len(targets) >= maxTargets {
			break
		}
		trusted := slices.ContainsFunc(vouched, addr.Equal)
		found, err := h.resolve(ctx, id, addr, &lookUps)
		for _, t := range found {
			if trusted || h.believes(t.ip, t.addr) {
				targets = append(targets, t)
				continue
			}
			h.parts.Env.Router.Drop(drop.Hearsay)
			err = fmt.Errorf("%q is not dialled on hearsay; see Config.Hearsay", addr)
		}
		if err != nil && len(refusals) <= maxTargets {
			refusals = append(refusals, err)
		}
	}
	if len(targets) == 0 {
		return nil, errors.Join(refusals...)
	}
	return targets[:min(len(targets), maxTargets)], nil
}

func (h *Host) believes(ip netip.Addr, addr ma.Multiaddr) bool {
	if isName(addr) {
		at, err := manet.FromIP(ip.AsSlice())
		return err == nil && h.believes(ip, slices.Concat(at, addr[1:]))
	}
	if h.config.Hearsay != nil {
		return h.config.Hearsay(addr)
	}
	return plausible(addr, h.net.horizon())
}

// resolve returns where addr leads, in at most so many look-ups.
func (h *Host) resolve(ctx context.Context, id peer.ID, addr ma.Multiaddr, lookUps *int) (found []target, err error) {
	switch ip, _ := netaddr.IP(addr); {
	case !h.net.CanDial(id, addr):
		return nil, fmt.Errorf("no transport dials %q", addr)
	case !isName(addr):
		return []target{{id, addr, ip}}, nil
	case *lookUps == 0:
		return nil, fmt.Errorf("%q: more than %d names to look up", addr, maxLookUps)
	}
	*lookUps--
	resolved, err := madns.Resolve(ctx, addr)
	for _, next := range resolved {
		if next, owner := peer.SplitAddr(next); len(next) > 0 && (owner == "" || owner == id) {
			more, failure := h.resolve(ctx, id, next, lookUps)
			found, err = append(found, more...), cmp.Or(err, failure)
		}
	}
	// TLS needs the name, so the transport resolves it again.
	if addr[0].Code() != ma.P_DNSADDR && (netaddr.Has(addr, ma.P_WSS) || netaddr.Has(addr, ma.P_TLS)) && len(found) > 0 {
		nearest := slices.MinFunc(found, func(a, b target) int { return cmp.Compare(distanceOf(a.addr), distanceOf(b.addr)) })
		return []target{{id, addr, nearest.ip}}, err
	}
	return found, err
}
