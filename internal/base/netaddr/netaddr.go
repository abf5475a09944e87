// Package netaddr answers questions about multiaddrs.
package netaddr

import (
	"net"
	"net/netip"
	"slices"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Of returns addr in the standard library's type, where there is one.
func Of(addr ma.Multiaddr) net.Addr {
	if len(addr) > 0 {
		if standard, err := manet.ToNetAddr(addr); err == nil {
			return standard
		}
	}
	return multiaddr{addr}
}

type multiaddr struct{ ma.Multiaddr }

func (multiaddr) Network() string { return "multiaddr" }

// IP returns the IP address that addr begins with, if it does.
func IP(addr ma.Multiaddr) (netip.Addr, bool) {
	if len(addr) == 0 || addr[0].Code() != ma.P_IP4 && addr[0].Code() != ma.P_IP6 {
		return netip.Addr{}, false
	}
	ip, ok := netip.AddrFromSlice(addr[0].RawValue())
	return ip.Unmap(), ok
}

// Has reports whether any part of addr is of the given protocol.
func Has(addr ma.Multiaddr, protocol int) bool {
	for i := range addr {
		if addr[i].Code() == protocol {
			return true
		}
	}
	return false
}

// AllLoopback reports whether there are addresses, and all are on loopback.
func AllLoopback(addrs []ma.Multiaddr) bool {
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return !manet.IsIPLoopback(addr) })
}

// HeadStart is how long a dial's attempt at one address runs before the next begins, unless it fails sooner.
const HeadStart = 150 * time.Millisecond

var noiseSuffix = ma.StringCast("/noise")

// Spell adds /noise to a bare UDP address, to name the protocol that listens there.
func Spell(addr ma.Multiaddr) ma.Multiaddr {
	if IsHostPort(addr, ma.P_UDP) {
		return slices.Concat(addr, noiseSuffix)
	}
	return addr
}

// IsNative reports whether addr is one for native UDP, with or without /noise.
func IsNative(addr ma.Multiaddr) bool {
	if n := len(addr); n > 0 && addr[n-1].Code() == ma.P_NOISE {
		addr = addr[:n-1]
	}
	return IsHostPort(addr, ma.P_UDP)
}

// IsQUIC reports whether addr is one for QUIC, with nothing on top.
func IsQUIC(addr ma.Multiaddr) bool {
	n := len(addr)
	return n > 0 && addr[n-1].Code() == ma.P_QUIC_V1 && IsHostPort(addr[:n-1], ma.P_UDP)
}

// IsHostPort reports whether addr is an IP address or a DNS name, then a port of
// the given protocol, and nothing else.
func IsHostPort(addr ma.Multiaddr, protocol int) bool {
	if len(addr) == 3 && addr[0].Code() == ma.P_IP6ZONE {
		addr = addr[1:]
	}
	if len(addr) != 2 || addr[1].Code() != protocol {
		return false
	}
	switch addr[0].Code() {
	case ma.P_IP4, ma.P_IP6, ma.P_DNS, ma.P_DNS4, ma.P_DNS6:
		return true
	}
	return false
}

// Source returns what limits count as one host: an IPv4 address, or an IPv6 /64. It is
// invalid if addr has no IP address.
func Source(addr ma.Multiaddr) netip.Prefix {
	ip, _ := IP(addr)
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked()
}

// A Roamer is a transport's connection that follows its peer to a new address by itself, as QUIC's does.
type Roamer interface {
	// CurrentRemote returns where the peer is now. It never blocks.
	CurrentRemote() ma.Multiaddr
}
