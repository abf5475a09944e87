package libp2phost

// The host's events about itself: its protocols, addresses and reachability.

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/autonat"
	"github.com/missive/missive/internal/base/netaddr"
)

// pollInterval is how often the host looks at what sends no notice of a change.
const pollInterval = 5 * time.Second

// self follows what the host knows of itself, and reports it. One goroutine does that, so
// the events are in order.
type self struct {
	h         *Host
	stale     chan struct{}             // says that last may be out of date
	waiters   chan chan struct{}        // each is closed after an update
	consensus atomic.Pointer[consensus] // AutoNAT's; never nil
	relays    *relayFinder              // nil without Config.AutoRelay
	last      report

	emitters
	ourProtocols   func(event.EvtLocalProtocolsUpdated)
	ourAddrs       func(event.EvtLocalAddressesUpdated)
	reachability   func(event.EvtLocalReachabilityChanged)
	reachableAddrs func(event.EvtHostReachableAddrsChanged)
	relayAddrs     func(event.EvtAutoRelayAddrsUpdated)
}

// A report is what the host has said about itself.
type report struct {
	isMade       bool
	addrs        []ma.Multiaddr
	signed       *record.Envelope // of addrs
	protocols    []protocol.ID
	reachability network.Reachability
	checked      event.EvtHostReachableAddrsChanged // empty without AutoNAT
	relayed      []ma.Multiaddr                     // empty without AutoRelay
}

// newSelf checks the host's config, and starts nothing.
func newSelf(h *Host) (*self, error) {
	s := &self{h: h, stale: make(chan struct{}, 1), waiters: make(chan chan struct{}), emitters: emitters{bus: h.events.bus}}
	s.consensus.Store(new(consensus))
	if h.config.AutoRelay != nil {
		var err error
		s.relays, err = newRelayFinder(h)
		if err != nil {
			return nil, fmt.Errorf("Config.AutoRelay: %w", err)
		}
	}
	emitter(&s.emitters, &s.ourProtocols, eventbus.Stateful)
	emitter(&s.emitters, &s.ourAddrs, eventbus.Stateful)
	emitter(&s.emitters, &s.reachability, eventbus.Stateful)
	emitter(&s.emitters, &s.reachableAddrs, eventbus.Stateful)
	emitter(&s.emitters, &s.relayAddrs, eventbus.Stateful)
	return s, s.err
}

// start emits the first events, and leaves the rest to the host's workers. The host must be whole.
func (s *self) start() {
	h := s.h
	h.bridge.SetAddrsFilter(h.filterAddrs)
	if h.config.AutoNATv2 {
		autonat.Serve(h.node)
		h.workers.Go(newProber(h, s.setConsensus).run)
	}
	s.emit(s.update())
	h.workers.Go(s.follow)
	if h.config.NATPortMap {
		h.workers.Go(h.mapPorts)
	}
	if s.relays != nil {
		h.workers.Go(s.relays.run)
	}
}

// stop is called once the host's ctx has ended, and before the node closes.
func (s *self) stop() { s.h.net.notifyListenClose() }

func (s *self) changed() { signal(s.stale) }

func (s *self) setConsensus(c consensus) {
	s.consensus.Store(&c)
	s.changed()
}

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
	h, c, known := s.h, s.consensus.Load(), s.h.bridge.KnownAddrs()
	h.announce(known, c)
	now := report{isMade: true, addrs: h.Addrs(), signed: s.last.signed, protocols: h.mux.Protocols()}
	now.reachability = h.reachability(now.addrs, c)
	if h.config.AutoNATv2 {
		now.checked = c.sort(known)
	}
	if s.relays != nil {
		now.relayed = ma.FilterAddrs(known, netaddr.IsRelayed)
		s.relays.protect(s.last.relayed, now.relayed)
		s.relays.follow(now.reachability)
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
	if !sameAddrs(now.relayed, was.relayed) {
		s.relayAddrs(event.EvtAutoRelayAddrsUpdated{RelayAddrs: slices.Clone(now.relayed)})
	}
	if !was.isMade || !sameAddrs(now.addrs, was.addrs) {
		s.ourAddrs(addrsUpdated(was.addrs, now.addrs, now.signed))
	}
	if a, b := now.checked, was.checked; !sameAddrs(a.Reachable, b.Reachable) || !sameAddrs(a.Unreachable, b.Unreachable) || !sameAddrs(a.Unknown, b.Unknown) {
		s.reachableAddrs(event.EvtHostReachableAddrsChanged{
			Reachable: slices.Clone(a.Reachable), Unreachable: slices.Clone(a.Unreachable), Unknown: slices.Clone(a.Unknown),
		})
	}
	if !was.isMade || now.reachability != was.reachability {
		s.reachability(event.EvtLocalReachabilityChanged{Reachability: now.reachability})
	}
}
