package netaddr

import "net/netip"

var sharedSpace = netip.MustParsePrefix("100.64.0.0/10") // RFC 6598

// A Scope says how far an address reaches.
type Scope int

// The scopes, narrowest first.
const (
	Nowhere Scope = iota
	Loopback
	Private
	Public
)

// ScopeOf returns an IP address's scope. That of a link-local or multicast one is Nowhere.
func ScopeOf(ip netip.Addr) Scope {
	switch {
	case ip.IsLoopback():
		return Loopback
	case ip.IsPrivate() || sharedSpace.Contains(ip):
		return Private
	case ip.IsGlobalUnicast() && (ip.Is6() || ip.As4()[0] != 0):
		return Public
	}
	return Nowhere
}
