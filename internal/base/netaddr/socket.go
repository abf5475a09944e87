package netaddr

import (
	"net"
	"net/netip"
)

// Reaches reports whether a socket bound to local can send to remote.
func Reaches(local, remote netip.Addr) bool {
	return local.Is4() == remote.Is4() && (local.IsUnspecified() || local.IsLoopback() == remote.IsLoopback())
}

// BindFor returns where to bind a new socket that reaches remote. For a peer on this
// machine that is loopback, which opens nothing to the network.
func BindFor(remote netip.Addr) netip.AddrPort {
	local := netip.IPv6Unspecified()
	switch {
	case remote.IsLoopback() && remote.Is4():
		local = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case remote.IsLoopback():
		local = remote
	case remote.Is4():
		local = netip.IPv4Unspecified()
	}
	return netip.AddrPortFrom(local, 0)
}

// FromIP returns ip in the form that Reaches and BindFor take.
func FromIP(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
