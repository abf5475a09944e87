package libp2phost

// Which of a peer's addresses may be dialled, and in what order. Hearsay must be no nearer than
// any peer that could have supplied it, and a name is judged by where it leads.

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
)

var (
	errHearsay     = errors.New("it is not dialled on hearsay; see Config.Hearsay")
	errUnspecified = errors.New("it is a wildcard, which only a listener can have")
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
// is judged later, by what it resolves to, and a relay with no address by those that it has.
func plausible(addr ma.Multiaddr, source distance) bool {
	ip, ok := netaddr.IP(addr)
	if !ok {
		return isName(addr) || bareRelay(addr) != ""
	}
	return (ip.IsGlobalUnicast() || ip.IsLoopback()) && distanceOf(addr) >= source
}

func isName(addr ma.Multiaddr) bool {
	return len(addr) > 0 && slices.Contains([]int{ma.P_DNS, ma.P_DNS4, ma.P_DNS6, ma.P_DNSADDR}, addr[0].Code())
}

// bareRelay returns the relay of /p2p/RELAY/p2p-circuit, and for any other address nothing.
func bareRelay(addr ma.Multiaddr) peer.ID {
	if relay, at := netaddr.RelayOf(addr); len(at) == 0 {
		return relay
	}
	return ""
}

// isFirstHand reports whether an address that Connect is given counts as the program's own. Libraries pass
// on what strangers say in the same way, so one at which no peer can be does not.
func (h *Host) isFirstHand(addr ma.Multiaddr) bool {
	isLinkLocal := func(addr ma.Multiaddr) bool {
		ip, _ := netaddr.IP(addr)
		return ip.IsLinkLocalUnicast()
	}
	ip, hasIP := netaddr.IP(addr)
	canBePeer := !hasIP || ip.IsGlobalUnicast() || ip.IsLoopback() || isLinkLocal(addr) && slices.ContainsFunc(h.listeners(), isLinkLocal)
	return canBePeer && h.config.Hearsay == nil
}

// listeners returns where the node listens, with wildcards expanded.
func (h *Host) listeners() []ma.Multiaddr {
	addrs, _ := h.net.InterfaceListenAddresses() // without them, only the order of a dial suffers
	return addrs
}

// A target is an address to dial, and the machine that it leads to.
type target struct {
	addr    ma.Multiaddr
	ip      netip.Addr
	hearsay bool
}

// targets returns a peer's addresses, the likeliest first.
func (h *Host) targets(id peer.ID, given []ma.Multiaddr) []target {
	var targets []target
	for _, t := range h.known(id, given) {
		relay := bareRelay(t.addr)
		if relay == "" || len(h.bridge.Sessions(relay)) > 0 {
			targets = append(targets, t)
			continue
		}
		before := len(targets)
		for _, at := range h.known(relay, nil) {
			targets = append(targets, target{netaddr.Circuit(at.addr, relay), at.ip, at.hearsay || t.hearsay})
		}
		if len(targets) == before && !t.hearsay { // the node may know where that is
			targets = append(targets, t)
		}
	}
	listeners := h.listeners()
	slices.SortStableFunc(targets, func(a, b target) int {
		return cmp.Or(cmp.Compare(a.rank(listeners), b.rank(listeners)), a.addr.Compare(b.addr))
	})
	return targets
}

// known returns the given addresses and the peerstore's.
func (h *Host) known(id peer.ID, given []ma.Multiaddr) (targets []target) {
	firstHand := slices.Concat(given, h.store.firstHand(id))
	for _, addr := range ma.Unique(slices.Concat(given, h.store.candidates(id))) {
		ip, _ := netaddr.IP(addr)
		targets = append(targets, target{addr, ip, !ma.Contains(firstHand, addr)})
	}
	return targets
}

// rank puts hearsay last. Within each kind another machine on one of our subnets comes first, and a
// relay last.
func (t target) rank(listeners []ma.Multiaddr) (rank int) {
	isNeighbour := slices.ContainsFunc(listeners, func(addr ma.Multiaddr) bool {
		ours, _ := netaddr.IP(addr)
		return ours != t.ip && subnetOf(ours) == subnetOf(t.ip)
	})
	switch {
	case netaddr.IsRelayed(t.addr):
		rank = 2
	case !isNeighbour:
		rank = 1
	}
	if t.hearsay {
		rank += 3
	}
	return rank
}

// vet says why a target is not to be dialled, and counts that.
func (h *Host) vet(id peer.ID, t target) error {
	if t.hearsay && h.canDial(t.addr) && !h.believes(t) {
		h.bridge.Drop(drop.Hearsay)
		return errHearsay
	}
	err := h.refusal(id, t.addr)
	if errors.Is(err, errGated) {
		h.bridge.Drop(drop.Gated)
	}
	return err
}

// refusal says why an address cannot be dialled, whoever has given it.
func (h *Host) refusal(id peer.ID, addr ma.Multiaddr) error {
	switch {
	case !h.canDial(addr):
		return swarm.ErrNoTransport
	case manet.IsIPUnspecified(addr):
		return errUnspecified
	case ma.Contains(h.listeners(), addr):
		return swarm.ErrDialToSelf
	}
	return h.gater.CheckAddr(id, addr)
}

func (h *Host) canDial(addr ma.Multiaddr) bool {
	return len(addr) > 0 && (addr[0].Code() == ma.P_DNSADDR || h.bridge.CanDial(addr))
}

func (h *Host) believes(t target) bool {
	addr := t.addr
	if isName(addr) {
		at, err := manet.FromIP(t.ip.AsSlice())
		if err != nil {
			return false
		}
		addr = slices.Concat(at, addr[1:])
	}
	if h.config.Hearsay != nil {
		return h.config.Hearsay(addr)
	}
	return plausible(addr, h.net.farthestPeer())
}
