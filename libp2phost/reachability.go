package libp2phost

// Whether strangers can reach the host, and at which addresses.

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/autonat"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/peers/addrbook"
)

// quorum is how many AutoNAT servers must agree, if so many have answered.
const quorum = 2

func (h *Host) reachability(announced []ma.Multiaddr, c *consensus) network.Reachability {
	switch {
	case h.config.Reachability != network.ReachabilityUnknown:
		return h.config.Reachability
	case h.config.AutoNATv2:
		return c.reachability
	}
	return reachabilityAt(announced)
}

// reachabilityAt guesses from a node's addresses. A public IPv6 address says nothing,
// for most are behind a firewall.
func reachabilityAt(addrs []ma.Multiaddr) network.Reachability {
	guess := network.ReachabilityUnknown
	for _, addr := range addrs {
		if netaddr.Has(addr, ma.P_CIRCUIT) {
			guess = network.ReachabilityPrivate
		} else if manet.IsPublicAddr(addr) && addr[0].Code() != ma.P_IP6 {
			return network.ReachabilityPublic
		}
	}
	return guess
}

// isPublic reports whether addr is a direct one on the internet, by its IP address or its name.
func isPublic(addr ma.Multiaddr) bool {
	ip, _ := netaddr.IP(addr)
	return !netaddr.IsRelayed(addr) && (netaddr.ScopeOf(ip) == netaddr.Public || manet.IsPublicAddr(addr))
}

// A consensus is what AutoNAT servers agree on. The zero value knows nothing.
type consensus struct {
	reachability           network.Reachability
	reachable, unreachable []ma.Multiaddr
	discovered             []ma.Multiaddr // reachable, and no address of the node's when it asked
}

// tally counts the answers of several servers about a node that has the given addresses.
func tally(answers [][]autonat.Result, own []ma.Multiaddr) consensus {
	wins := func(votes, against int) bool { return votes >= min(quorum, len(answers)) && votes > against }
	results := slices.Concat(answers...)
	votes := func(addr ma.Multiaddr, reachable bool) (count int) {
		for _, r := range results {
			if r.Reachable == reachable && r.Addr.Equal(addr) {
				count++
			}
		}
		return count
	}
	var c consensus
	for _, r := range results {
		switch yes, no := votes(r.Addr, true), votes(r.Addr, false); {
		case wins(yes, no):
			c.reachable = append(c.reachable, r.Addr)
		case wins(no, yes):
			c.unreachable = append(c.unreachable, r.Addr)
		}
	}
	c.reachable, c.unreachable = ma.Unique(c.reachable), ma.Unique(c.unreachable)
	c.discovered = addrbook.Without(c.reachable, own)

	// This goes by servers, for behind a NAT with many addresses each has tried others.
	shutOut := 0
	for _, answer := range answers {
		if !slices.ContainsFunc(answer, func(r autonat.Result) bool { return r.Reachable }) {
			shutOut++
		}
	}
	if len(c.reachable) > 0 {
		c.reachability = network.ReachabilityPublic
	} else if wins(shutOut, len(answers)-shutOut) {
		c.reachability = network.ReachabilityPrivate
	}
	return c
}

// sort says what is known of each public address: the node's own, and those that were tried.
func (c *consensus) sort(known []ma.Multiaddr) event.EvtHostReachableAddrsChanged {
	unknown := addrbook.Without(ma.FilterAddrs(known, isPublic), slices.Concat(c.reachable, c.unreachable))
	return event.EvtHostReachableAddrsChanged{Reachable: c.reachable, Unreachable: c.unreachable, Unknown: unknown}
}
