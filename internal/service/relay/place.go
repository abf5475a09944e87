package relay

import (
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// A place is where a relay is said to be, in the node's addresses through it. That is where the
// caller says, until the relay is seen to have moved. The addresses that the relay lists are not
// passed on, for they could be anyone's.
type place struct {
	given   []ma.Multiaddr
	addrs   []ma.Multiaddr // given, with what is stale replaced
	reached ma.Multiaddr   // where it last gave a reservation
}

// setGiven starts afresh if a caller has given other addresses.
func (p *place) setGiven(given []ma.Multiaddr) {
	if !slices.EqualFunc(given, p.given, ma.Multiaddr.Equal) {
		*p = place{given: given, addrs: given}
	}
}

// toDial returns where the relay was last, and then where else it was said to be.
func (p *place) toDial() []ma.Multiaddr {
	if len(p.given) == 0 { // the node's table of peers knows better
		return nil
	}
	addrs := slices.Clone(p.addrs)
	for _, addr := range p.given {
		if !slices.ContainsFunc(addrs, addr.Equal) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// setReached takes the address at which the relay has given a reservation. Unless we
// dialled it, that need not be one at which it listens.
func (p *place) setReached(now ma.Multiaddr, dialled bool) {
	was := p.reached
	p.reached = now
	switch {
	case len(p.given) == 0:
		p.addrs = []ma.Multiaddr{now}
	case !dialled || slices.ContainsFunc(p.addrs, now.Equal):
	case slices.ContainsFunc(p.given, now.Equal): // it is back
		p.addrs = p.given
	case slices.ContainsFunc(p.addrs, was.Equal) && isMove(was, now):
		p.addrs = slices.Clone(p.addrs)
		for i, addr := range p.addrs {
			if addr.Equal(was) {
				p.addrs[i] = now
			} else if len(addr) > 0 && addr[0].Equal(&was[0]) { // its other transports, on the same host
				p.addrs[i] = slices.Concat(now[:1], addr[1:])
			}
		}
	}
}

// isMove tells a relay that has moved from another way to the same one: by another transport, or on the LAN.
func isMove(was, now ma.Multiaddr) bool {
	_, hasIP := netaddr.IP(now)
	sameTransport := slices.EqualFunc(was, now, func(a, b ma.Component) bool { return a.Code() == b.Code() })
	return hasIP && sameTransport && (manet.IsPublicAddr(now) || !manet.IsPublicAddr(was))
}
