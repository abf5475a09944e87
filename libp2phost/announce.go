package libp2phost

// What the host says its addresses are.

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/peers/addrbook"
)

// Addrs returns the addresses that the node announces.
func (h *Host) Addrs() []ma.Multiaddr { return h.node.Addr().Multiaddrs() }

// announce has the node announce other than the addresses that it knows, if the config calls for that.
// As in go-libp2p, those that cannot be reached are left out.
func (h *Host) announce(known []ma.Multiaddr, c *consensus) {
	addrs := known
	switch {
	case h.config.AutoNATv2:
		addrs = slices.Concat(addrbook.Without(c.discovered, known), addrbook.Without(known, c.unreachable))
	case h.config.AutoRelay != nil && h.config.Reachability == network.ReachabilityPrivate:
		if slices.ContainsFunc(known, netaddr.IsRelayed) {
			addrs = addrbook.Without(known, ma.FilterAddrs(known, isPublic))
		}
	case h.config.AddrsFactory == nil:
		return
	}
	if h.config.AddrsFactory != nil {
		addrs = ma.Unique(h.filterAddrs(addrs)) // that sorts them, so their order is no change
	}
	h.bridge.Announce(addrs)
}

// filterAddrs calls Config.AddrsFactory, which may change what it is given, and later what it has returned.
func (h *Host) filterAddrs(addrs []ma.Multiaddr) []ma.Multiaddr {
	if h.config.AddrsFactory == nil {
		return addrs
	}
	return copyAddrs(h.config.AddrsFactory(copyAddrs(addrs)))
}

// copyAddrs copies each address too, and leaves out empty ones.
func copyAddrs(addrs []ma.Multiaddr) (copies []ma.Multiaddr) {
	for _, addr := range addrs {
		if len(addr) > 0 {
			copies = append(copies, slices.Clone(addr))
		}
	}
	return copies
}

func sameAddrs(a, b []ma.Multiaddr) bool { return slices.EqualFunc(a, b, ma.Multiaddr.Equal) }

// storeOwnAddrs puts the host's addresses in the peerstore in place of the old, and returns their signed record.
func (h *Host) storeOwnAddrs(old, addrs []ma.Multiaddr) *record.Envelope {
	h.store.SetAddrs(h.ID(), addrbook.Without(old, addrs), 0)
	h.store.SetAddrs(h.ID(), addrs, peerstore.PermanentAddrTTL)
	signed, err := record.Seal(peer.PeerRecordFromAddrInfo(peer.AddrInfo{ID: h.ID(), Addrs: addrs}), h.node.Key())
	if err == nil {
		_, err = h.store.ConsumePeerRecord(signed, peerstore.PermanentAddrTTL)
	}
	if err != nil {
		h.bridge.Logger().Warn("the host has no signed record of its addresses", "error", err)
	}
	return signed
}

func addrsUpdated(old, addrs []ma.Multiaddr, signed *record.Envelope) event.EvtLocalAddressesUpdated {
	e := event.EvtLocalAddressesUpdated{Diffs: true, SignedPeerRecord: signed}
	for _, addr := range addrs {
		action := event.Added
		if slices.ContainsFunc(old, addr.Equal) {
			action = event.Maintained
		}
		e.Current = append(e.Current, event.UpdatedAddress{Address: addr, Action: action})
	}
	for _, addr := range addrbook.Without(old, addrs) {
		e.Removed = append(e.Removed, event.UpdatedAddress{Address: addr, Action: event.Removed})
	}
	return e
}
