package libp2phost

// The host's news of itself: its protocols, addresses and reachability.

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// self is what the host last told of itself.
type self struct {
	told         bool
	addrs        []ma.Multiaddr
	protocols    []protocol.ID
	reachability network.Reachability
}

func (n *news) changed() {
	select {
	case n.stale <- struct{}{}:
	default:
	}
}

func (n *news) followSelf() {
	for {
		select {
		case <-n.stale:
			n.tellOfSelf()
		case <-n.h.ctx.Done():
			return
		}
	}
}

func (n *news) tellOfSelf() {
	h, was := n.h, n.self
	addrs, protocols, reachability := h.Addrs(), h.mux.Protocols(), h.config.Reachability
	if reachability == network.ReachabilityUnknown {
		reachability = reachabilityAt(addrs)
	}
	n.self = self{true, addrs, protocols, reachability}
	if added, removed := missing(protocols, was.protocols), missing(was.protocols, protocols); len(added)+len(removed) > 0 {
		n.ourProtocols(event.EvtLocalProtocolsUpdated{Added: added, Removed: removed})
	}
	if !was.told || !slices.EqualFunc(addrs, was.addrs, ma.Multiaddr.Equal) {
		n.tellAddrs(was.addrs, addrs)
	}
	if !was.told || reachability != was.reachability {
		n.reachability(event.EvtLocalReachabilityChanged{Reachability: reachability})
	}
}

func (n *news) tellAddrs(old, addrs []ma.Multiaddr) {
	h, e := n.h, event.EvtLocalAddressesUpdated{Diffs: true}
	for _, addr := range addrs {
		action := event.Added
		if slices.ContainsFunc(old, addr.Equal) {
			action = event.Maintained
		}
		e.Current = append(e.Current, event.UpdatedAddress{Address: addr, Action: action})
	}
	for _, addr := range old {
		if !slices.ContainsFunc(addrs, addr.Equal) {
			e.Removed = append(e.Removed, event.UpdatedAddress{Address: addr, Action: event.Removed})
			h.store.SetAddr(h.ID(), addr, 0)
		}
	}
	h.store.SetAddrs(h.ID(), addrs, peerstore.PermanentAddrTTL)
	signed, err := record.Seal(peer.PeerRecordFromAddrInfo(peer.AddrInfo{ID: h.ID(), Addrs: addrs}), h.node.Key())
	e.SignedPeerRecord = signed
	if err == nil {
		_, err = h.store.ConsumePeerRecord(signed, peerstore.PermanentAddrTTL)
	}
	if err != nil {
		h.parts.Env.Logger.Warn("the host has no signed record of its addresses", "error", err)
	}
	n.ourAddrs(e)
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
