package libp2phost

// Which of a peer's addresses may be dialled. An unverified address must be no nearer than
// any peer that could have supplied it, and a name is judged by where it leads.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
)

const (
	maxTargets = 8 // addresses in one dial
	maxLookUps = 8 // of names, for one dial
	// lookUpTimeout is how long names may hold up a dial that has other addresses.
	lookUpTimeout = time.Second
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

// A target is an address to dial, and the machine that it leads to.
type target struct {
	peer peer.ID
	addr ma.Multiaddr
	ip   netip.Addr
}

// targets returns those of a peer's addresses that may be dialled.
func (h *Host) targets(ctx context.Context, id peer.ID) ([]target, error) {
	verified := h.store.verified.Addrs(id)
	queue := h.store.Addrs(id)
	rank := func(addr ma.Multiaddr) (rank int) { // verified ones first, and in each group, names last
		if !slices.ContainsFunc(verified, addr.Equal) {
			rank += 2
		}
		if isName(addr) {
			rank++
		}
		return rank
	}
	slices.SortFunc(queue, func(a, b ma.Multiaddr) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Compare(b)) })
	var targets []target
	refusals := []error{missive.ErrNoAddress}
	lookUps := maxLookUps
	lookUpCtx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	for _, addr := range queue {
		if len(targets) >= maxTargets {
			break
		}
		if len(targets) > 0 {
			ctx = lookUpCtx
		}
		isVerified := slices.ContainsFunc(verified, addr.Equal)
		found, err := h.resolve(ctx, id, addr, &lookUps)
		for _, t := range found {
			if isVerified || h.allowsUnverified(t.ip, t.addr) {
				targets = append(targets, t)
				continue
			}
			h.bridge.Drop(drop.Hearsay)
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

func (h *Host) allowsUnverified(ip netip.Addr, addr ma.Multiaddr) bool {
	if isName(addr) {
		at, err := manet.FromIP(ip.AsSlice())
		return err == nil && h.allowsUnverified(ip, slices.Concat(at, addr[1:]))
	}
	if h.config.Hearsay != nil {
		return h.config.Hearsay(addr)
	}
	return plausible(addr, h.net.farthestPeer())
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
			found = append(found, more...)
			err = cmp.Or(err, failure)
		}
	}
	// TLS needs the name, so the transport resolves it again.
	if addr[0].Code() != ma.P_DNSADDR && (netaddr.Has(addr, ma.P_WSS) || netaddr.Has(addr, ma.P_TLS)) && len(found) > 0 {
		nearest := slices.MinFunc(found, func(a, b target) int { return cmp.Compare(distanceOf(a.addr), distanceOf(b.addr)) })
		return []target{{id, addr, nearest.ip}}, err
	}
	return found, err
}
