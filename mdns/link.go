package mdns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

var errNoInterface = errors.New("no network interface is up with multicast and an IP address")

// A link is an interface that leads to a LAN.
type link struct {
	net.Interface
	subnets []netip.Prefix // each written with the host's own address
}

// systemLinks returns at least one link, or an error.
func systemLinks() ([]link, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var links []link
	for _, device := range interfaces {
		const wanted = net.FlagUp | net.FlagMulticast
		if device.Flags&(wanted|net.FlagLoopback) != wanted {
			continue
		}
		addrs, err := device.Addrs()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", device.Name, err)
		}
		if subnets := subnetsOf(addrs); len(subnets) > 0 {
			links = append(links, link{device, subnets})
		}
	}
	if len(links) == 0 {
		return nil, errNoInterface
	}
	return links, nil
}

// subnetsOf leaves out IPv6's link-local subnet, whose addresses need a zone that only their user knows.
func subnetsOf(addrs []net.Addr) []netip.Prefix {
	var subnets []netip.Prefix
	for _, addr := range addrs {
		subnet, err := netip.ParsePrefix(addr.String())
		ip := subnet.Addr()
		if err == nil && (ip.IsGlobalUnicast() || ip.Is4() && ip.IsLinkLocalUnicast()) {
			subnets = append(subnets, netip.PrefixFrom(ip, min(subnet.Bits(), 64))) // DHCPv6 gives a /128
		}
	}
	return subnets
}

// contains reports whether ip is on the link.
func (l link) contains(ip netip.Addr) bool {
	return ip.Zone() == l.Name || slices.ContainsFunc(l.subnets, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// isOwn reports whether addr is one of this host's on the link.
func (l link) isOwn(addr ma.Multiaddr) bool {
	ip, _ := netaddr.IP(addr)
	return slices.ContainsFunc(l.subnets, func(p netip.Prefix) bool { return p.Addr() == ip })
}

// accepts reports whether addr belongs in an answer on the link: an IP address there, a port, and
// a few protocols that take no value. That rules out relays, names to look up, and all free text.
func (l link) accepts(addr ma.Multiaddr) bool {
	const maxParts = 5
	ip, _ := netaddr.IP(addr)
	if !l.contains(ip) || len(addr) < 2 || len(addr) > maxParts || netaddr.IsRelayed(addr) {
		return false
	}
	hasPort := addr[1].Code() == ma.P_TCP || addr[1].Code() == ma.P_UDP
	return hasPort && !slices.ContainsFunc(addr[2:], func(c ma.Component) bool { return c.Protocol().Size != 0 })
}
