package missive

// The node follows its host's addresses, routes and sleep.

import (
	"fmt"
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/socket/hostwatch"
)

// watchHost announces addrs, and then follows the host until the node closes.
func (n *Node) watchHost(config *Config, addrs []ma.Multiaddr) error {
	s := hostwatch.Subscriber{Changed: n.onHostChanged, Logger: n.env.Logger}
	if len(config.Announce) == 0 && slices.ContainsFunc(addrs, manet.IsIPUnspecified) {
		s.SetAddrs = func(interfaces []netip.Addr) {
			if n.addrs.SetDirect(expand(addrs, interfaces)) {
				n.announceChange()
			}
		}
	} else {
		n.addrs.SetDirect(addrs)
	}
	stop, err := hostwatch.Watch(config.Network, s)
	if err != nil {
		return fmt.Errorf("list the interfaces, which a wildcard listener needs unless addresses to announce are given: %w", err)
	}
	n.stopWatching = stop
	return nil
}

func (n *Node) onHostChanged() {
	n.peers.HostChanged()
	n.nat.relays.HostChanged()
}

// expand replaces each wildcard address with those of the interfaces.
func expand(bound []ma.Multiaddr, interfaces []netip.Addr) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, addr := range bound {
		if !manet.IsIPUnspecified(addr) {
			addrs = append(addrs, addr)
			continue
		}
		for _, ip := range interfaces {
			if host, err := manet.FromIP(ip.AsSlice()); err == nil && host[0].Code() == addr[0].Code() && !manet.IsIP6LinkLocal(host) {
				addrs = append(addrs, slices.Concat(host, addr[1:]))
			}
		}
	}
	return addrs
}
