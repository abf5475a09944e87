package hostbridge

import (
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Addresses is where a node listens, and what it tells peers of that. Callers must not change
// the slices that they give or get.
type Addresses interface {
	// Listen adds listeners, given as in the node's Config. It returns those that it has bound, and why
	// the others have failed.
	Listen([]string) (bound []ma.Multiaddr, err error)
	// Listeners returns where the node listens: as bound, and with wildcards expanded.
	Listeners() (bound, expanded []ma.Multiaddr)

	// KnownAddrs returns what the node announces until Announce is called: DirectAddrs, the external
	// addresses, and those through relays. The watcher hears of each change.
	KnownAddrs() []ma.Multiaddr
	// Announce replaces the addresses that the node announces. From then on nothing else changes them.
	Announce([]ma.Multiaddr)
	// AnnouncedDirectAddrs is DirectAddrs without those that are not announced.
	AnnouncedDirectAddrs() (addrs []ma.Multiaddr, changed <-chan struct{})

	// KeepOnlyRelays undoes ReserveNearest at all other relays.
	KeepOnlyRelays([]peer.ID)

	// SetAddrsFilter sets what FilterAddrs calls.
	SetAddrsFilter(func([]ma.Multiaddr) []ma.Multiaddr)
	// FilterAddrs returns what a peer may be told in place of addresses that are not announced, such
	// as guesses at a NAT's. It calls the program, so no lock may be held.
	FilterAddrs([]ma.Multiaddr) []ma.Multiaddr
}
