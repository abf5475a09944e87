package libp2phost

// The host's events about itself: its protocols, addresses and reachability.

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

// self is what the host last reported about itself.
type self struct {
	emitted      bool
	addrs        []ma.Multiaddr
	protocols    []protocol.ID
	reachability network.Reachability
}

func (ev *events) changed() { signal(ev.stale) }

func (ev *events) followSelf() {
	for {
		select {
		case <-ev.stale:
			ev.emitSelf()
		case <-ev.h.ctx.Done():
			return
		}
	}
}

func (ev *events) emitSelf() {
	h, was := ev.h, ev.self
	addrs, protocols, reachability := h.Addrs(), h.mux.Protocols(), h.config.Reachability
	if reachability == network.ReachabilityUnknown {
		reachability = reachabilityAt(addrs)
	}
	ev.self = self{true, addrs, protocols, reachability}
	if added, removed := missing(protocols, was.protocols), missing(was.protocols, protocols); len(added)+len(removed) > 0 {
		ev.ourProtocols(event.EvtLocalProtocolsUpdated{Added: added, Removed: removed})
	}
	if !was.emitted || !slices.EqualFunc(addrs, was.addrs, ma.Multiaddr.Equal) {
		ev.emitAddrs(was.addrs, addrs)
	}
	if !was.emitted || reachability != was.reachability {
		ev.reachability(event.EvtLocalReachabilityChanged{Reachability: reachability})
	}
}

func (ev *events) emitAddrs(old, addrs []ma.Multiaddr) {
	h, e := ev.h, event.EvtLocalAddressesUpdated{Diffs: true}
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
		h.bridge.Logger().Warn("the host has no signed record of its addresses", "error", err)
	}
	ev.ourAddrs(e)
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
