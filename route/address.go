package route

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/message"
)

// ErrNoTransport means that no registered transport handles an address.
var ErrNoTransport = errors.New("no transport for the address")

// transportFor returns the transport of addr, and the address as that knows it.
// A final /noise is not the transport's business: it says that the listener encrypts.
func (r *Router) transportFor(addr ma.Multiaddr, need Need) (*transport, ma.Multiaddr, Need, error) {
	if n := len(addr); n > 1 && addr[n-1].Code() == ma.P_NOISE {
		addr = addr[:n-1]
		need.Props |= message.Encrypted
	}
	if n := len(addr); n > 0 && addr[n-1].Code() == ma.P_CIRCUIT && need.Peer != "" { // a relay must be told whom to reach
		target, err := ma.NewComponent("p2p", need.Peer.String())
		if err != nil {
			return nil, nil, need, err
		}
		addr = slices.Concat(addr, target.Multiaddr())
	}
	for _, t := range r.transports {
		if len(addr) > 0 && t.Handles(addr) {
			return t, addr, need, nil
		}
	}
	return nil, nil, need, fmt.Errorf("%w %v", ErrNoTransport, addr)
}

// maxResolved bounds the addresses that one name may add to a race.
const maxResolved = 4

// resolve replaces a leading DNS name with its addresses, IPv4 and IPv6 in turn.
func resolve(ctx context.Context, addr ma.Multiaddr) ([]ma.Multiaddr, error) {
	network, named := map[int]string{ma.P_DNS: "ip", ma.P_DNS4: "ip4", ma.P_DNS6: "ip6"}[addr[0].Code()]
	if !named {
		return []ma.Multiaddr{addr}, nil
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, network, addr[0].Value())
	if err != nil {
		return nil, err
	}
	if other := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() != ips[0].Unmap().Is4() }); other > 1 {
		ips[1], ips[other] = ips[other], ips[1]
	}
	var resolved []ma.Multiaddr
	for _, ip := range ips[:min(len(ips), maxResolved)] {
		host, err := manet.FromIPAndZone(ip.Unmap().AsSlice(), ip.Zone())
		if err != nil {
			return nil, err
		}
		resolved = append(resolved, slices.Concat(host, addr[1:]))
	}
	return resolved, nil
}
