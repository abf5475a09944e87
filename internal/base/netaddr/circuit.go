package netaddr

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// IsRelayed reports whether addr goes through a relay.
func IsRelayed(addr ma.Multiaddr) bool { return Has(addr, ma.P_CIRCUIT) }

// Circuit returns the address of the peers behind a relay that is found at addr.
func Circuit(addr ma.Multiaddr, relay peer.ID) ma.Multiaddr {
	return slices.Concat(addr, ma.StringCast("/p2p/"+relay.String()+"/p2p-circuit"))
}

// RelayOf returns the relay that a circuit address goes through, and where that is.
func RelayOf(addr ma.Multiaddr) (relay peer.ID, at ma.Multiaddr) {
	before, _ := ma.SplitFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	at, relay = peer.SplitAddr(before)
	return relay, at
}
