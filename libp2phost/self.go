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
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// self follows what the host knows of itself, and reports it.
type self struct {
	h     *Host
	stale chan struct{} // says that last may be out of date
	last  report

	emitters
	ourProtocols func(event.EvtLocalProtocolsUpdated)
	ourAddrs     func(event.EvtLocalAddressesUpdated)
	reachability func(event.EvtLocalReachabilityChanged)
}

// A report is what the host has said about itself.
type report struct {
	emitted      bool
	addrs        []ma.Multiaddr
	protocols    []protocol.ID
	reachability network.Reachability
}

// newSelf checks the host's config, and starts nothing.
func newSelf(h *Host) (*self, error) {
	s := &self{h: h, stale: make(chan struct{}, 1), emitters: emitters{bus: h.events.bus}}
	emitter(&s.emitters, &s.ourProtocols)
	emitter(&s.emitters, &s.ourAddrs, eventbus.Stateful)
	emitter(&s.emitters, &s.reachability, eventbus.Stateful)
	return s, s.err
}

// start emits the first events, and leaves the rest to the host's workers. The host must be whole.
func (s *self) start() {
	s.emitSelf()
	s.h.workers.Go(s.followSelf)
}

// stop is called once the host's ctx has ended, and before the node closes.
func (s *self) stop() {}

func (s *self) changed() { signal(s.stale) }

func (s *self) followSelf() {
	for {
		select {
		case <-s.stale:
			s.emitSelf()
		case <-s.h.ctx.Done():
			return
		}
	}
}

func (s *self) emitSelf() {
	h, was := s.h, s.last
	addrs, protocols, reachability := h.Addrs(), h.mux.Protocols(), h.config.Reachability
	if reachability == network.ReachabilityUnknown {
		reachability = reachabilityAt(addrs)
	}
	s.last = report{true, addrs, protocols, reachability}
	if added, removed := missing(protocols, was.protocols), missing(was.protocols, protocols); len(added)+len(removed) > 0 {
		s.ourProtocols(event.EvtLocalProtocolsUpdated{Added: added, Removed: removed})
	}
	if !was.emitted || !slices.EqualFunc(addrs, was.addrs, ma.Multiaddr.Equal) {
		s.emitAddrs(was.addrs, addrs)
	}
	if !was.emitted || reachability != was.reachability {
		s.reachability(event.EvtLocalReachabilityChanged{Reachability: reachability})
	}
}

func (s *self) emitAddrs(old, addrs []ma.Multiaddr) {
	h, e := s.h, event.EvtLocalAddressesUpdated{Diffs: true}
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
	s.ourAddrs(e)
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
