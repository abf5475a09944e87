package libp2phost

// The host's events about itself: its protocols, addresses and reachability.

import (
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// pollInterval is how often the host looks at what sends no notice of a change.
const pollInterval = 5 * time.Second

// self follows what the host knows of itself, and reports it. One goroutine does that, so
// the events are in order.
type self struct {
	h       *Host
	stale   chan struct{}      // says that last may be out of date
	waiters chan chan struct{} // each is closed after an update
	last    report

	emitters
	ourProtocols func(event.EvtLocalProtocolsUpdated)
	ourAddrs     func(event.EvtLocalAddressesUpdated)
	reachability func(event.EvtLocalReachabilityChanged)
}

// A report is what the host has said about itself.
type report struct {
	isMade       bool
	addrs        []ma.Multiaddr
	signed       *record.Envelope // of addrs
	protocols    []protocol.ID
	reachability network.Reachability
}

// newSelf checks the host's config, and starts nothing.
func newSelf(h *Host) (*self, error) {
	s := &self{h: h, stale: make(chan struct{}, 1), waiters: make(chan chan struct{}), emitters: emitters{bus: h.events.bus}}
	emitter(&s.emitters, &s.ourProtocols, eventbus.Stateful)
	emitter(&s.emitters, &s.ourAddrs, eventbus.Stateful)
	emitter(&s.emitters, &s.reachability, eventbus.Stateful)
	return s, s.err
}

// start emits the first events, and leaves the rest to the host's workers. The host must be whole.
func (s *self) start() {
	s.h.bridge.SetAddrsFilter(s.h.filterAddrs)
	s.emit(s.update())
	s.h.workers.Go(s.follow)
}

// stop is called once the host's ctx has ended, and before the node closes.
func (s *self) stop() { s.h.net.notifyListenClose() }

func (s *self) changed() { signal(s.stale) }

// awaitUpdate returns once the host's addresses, also those in the peerstore, are up to date.
func (s *self) awaitUpdate() {
	updated := make(chan struct{})
	select {
	case s.waiters <- updated:
		<-updated
	case <-s.h.ctx.Done():
	}
}

func (s *self) follow() {
	var poll <-chan time.Time
	if s.h.config.AddrsFactory != nil {
		poll = time.Tick(pollInterval)
	}
	for {
		var waiter chan struct{}
		select {
		case <-s.stale:
		case <-poll:
		case waiter = <-s.waiters:
		case <-s.h.ctx.Done():
			return
		}
		now := s.update()
		if waiter != nil { // first, for it may be a subscriber
			close(waiter)
		}
		s.emit(now)
	}
}

// update has the node announce what it should, and returns what holds now.
func (s *self) update() report {
	h := s.h
	if h.config.AddrsFactory != nil {
		h.bridge.Announce(ma.Unique(h.filterAddrs(h.bridge.KnownAddrs())))
	}
	now := report{isMade: true, addrs: h.Addrs(), signed: s.last.signed, protocols: h.mux.Protocols(), reachability: h.config.Reachability}
	if now.reachability == network.ReachabilityUnknown {
		now.reachability = reachabilityAt(now.addrs)
	}
	if !s.last.isMade || !sameAddrs(now.addrs, s.last.addrs) {
		now.signed = h.storeOwnAddrs(s.last.addrs, now.addrs)
	}
	return now
}

// emit reports what has changed.
func (s *self) emit(now report) {
	was := s.last
	s.last = now
	if added, removed := missing(now.protocols, was.protocols), missing(was.protocols, now.protocols); len(added)+len(removed) > 0 {
		s.ourProtocols(event.EvtLocalProtocolsUpdated{Added: added, Removed: removed})
	}
	if !was.isMade || !sameAddrs(now.addrs, was.addrs) {
		s.ourAddrs(addrsUpdated(was.addrs, now.addrs, now.signed))
	}
	if !was.isMade || now.reachability != was.reachability {
		s.reachability(event.EvtLocalReachabilityChanged{Reachability: now.reachability})
	}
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
