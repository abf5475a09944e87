package parity

import (
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
)

type (
	limits    = rcmgr.PartialLimitConfig
	resources = rcmgr.ResourceLimits
)

var limitCases = []testCase{{
	name: "scopes count what is open and are released", methods: "Network.ResourceManager Conn.Scope Stream.Scope", alsoQUIC: true,
	steps: func(w *world) {
		manager := w.resourceManager(limits{})
		h, p := w.host(options{resources: manager}), w.peer(options{})
		w.expect("ResourceManager is the one given", h.Network().ResourceManager() == manager, true)
		conn, _ := w.connect(h, p)
		outbound, _ := w.stream(h, p)
		_, inbound := w.stream(p, h)
		w.await("the peer's scope", func() any { return countsOf(usage(manager).Peers[p.ID()]) }, counts{connsOut: 1, streamsIn: 1, streamsOut: 1})
		w.expect("the protocol's scope", countsOf(usage(manager).Protocols[heldID]), counts{streamsIn: 1, streamsOut: 1})
		w.expect("the connection's scope", countsOf(conn.Scope().Stat()), counts{connsOut: 1})
		w.expect("the stream's scope", countsOf(outbound.Scope().Stat()), counts{streamsOut: 1})
		w.await("the transient scope", func() any { return countsOf(usage(manager).Transient) }, counts{})
		outbound.Close()
		inbound.Reset()
		w.await("the protocol's scope after Close and Reset", func() any { return usage(manager).Protocols[heldID] }, network.ScopeStat{})
		w.expect("a refused stream", errOf(h.NewStream(w.ctx(), p.ID(), "/absent")), errNotSupported)
		w.expect("a failed dial", h.Connect(w.ctx(), w.strangerAt(w.hangingUp())), aFailure)
		w.stream(h, p) // these two are never closed
		w.stream(p, h)
		w.disconnect(p, h)
		w.await("the system's scope at the end", func() any { return usage(manager).System }, network.ScopeStat{})
	},
}, {
	name: "a limit on outbound connections", alsoQUIC: true,
	steps: func(w *world) {
		manager := w.resourceManager(limits{System: resources{ConnsOutbound: 1}})
		h, p := w.pair(options{resources: manager})
		w.expect("a second", h.Connect(w.ctx(), infoOf(w.peer(options{}))), network.ErrResourceLimitExceeded)
		w.disconnect(h, p)
		w.await("the system's scope", func() any { return countsOf(usage(manager).System) }, counts{})
		w.expect("another, once there is room", h.Connect(w.ctx(), infoOf(w.peer(options{}))), nil)
	},
}, {
	name: "a limit on inbound connections", alsoQUIC: true,
	steps: func(w *world) {
		h := w.host(options{resources: w.resourceManager(limits{System: resources{ConnsInbound: 1}})})
		first, second := w.peer(options{}), w.peer(options{})
		w.connect(first, h)
		seen := callbacks(h)
		introduce(second, h)
		w.expect("a second peer's stream", echo(w.ctx(), second, h.ID(), echoID), aFailure)
		w.expectKeptOut(h, second, seen)
		w.expect("the first peer's stream", echo(w.ctx(), first, h.ID(), echoID), nil)
	},
}, {
	name: "a limit on one peer's connections", alsoQUIC: true,
	steps: func(w *world) {
		p := w.peer(options{})
		manager := w.resourceManager(limits{Peer: map[peer.ID]resources{p.ID(): {Conns: rcmgr.BlockAllLimit}}})
		h := w.host(options{resources: manager})
		seen := callbacks(h)
		w.expect("Connect", h.Connect(w.ctx(), infoOf(p)), network.ErrResourceLimitExceeded)
		introduce(p, h)
		w.expect("the peer's stream", echo(w.ctx(), p, h.ID(), echoID), aFailure)
		w.expectKeptOut(h, p, seen)
		w.await("the system's scope", func() any { return usage(manager).System }, network.ScopeStat{})
		w.connect(h, w.peer(options{}))
	},
}, {
	name: "a limit on a protocol's streams", alsoQUIC: true,
	steps: twoStreamsEachWay(limits{Protocol: map[protocol.ID]resources{heldID: {StreamsInbound: 2, StreamsOutbound: 2}}}),
}, {
	name:  "a limit on a protocol's streams for each peer",
	steps: twoStreamsEachWay(limits{ProtocolPeer: map[protocol.ID]resources{heldID: {StreamsInbound: 2, StreamsOutbound: 2}}}),
}, {
	name: "a limit on a peer's streams", alsoQUIC: true,
	steps: twoStreamsEachWay(limits{PeerDefault: resources{StreamsInbound: 2, StreamsOutbound: 2}}),
}, {
	name: "ReserveMemory and SetService",
	steps: func(w *world) {
		manager := w.resourceManager(limits{Service: map[string]resources{"shop": {Streams: 1, Memory: 1000}}})
		h, p := w.pair(options{resources: manager})
		first, _ := w.stream(h, p)
		_, second := w.stream(p, h)
		scope := first.Scope()
		w.expect("SetService", scope.SetService("shop"), nil)
		w.expect("SetService past the limit", second.Scope().SetService("shop"), network.ErrResourceLimitExceeded)
		w.expect("ReserveMemory", scope.ReserveMemory(800, network.ReservationPriorityAlways), nil)
		w.expect("ReserveMemory past the limit", scope.ReserveMemory(800, network.ReservationPriorityAlways), network.ErrResourceLimitExceeded)
		scope.ReleaseMemory(300)
		w.expect("the service's scope", usage(manager).Services["shop"], network.ScopeStat{NumStreamsOutbound: 1, Memory: 500})
		first.Close()
		w.expect("the service's scope after Close", usage(manager).Services["shop"], network.ScopeStat{})
	},
}, {
	name: "scopes work without a resource manager",
	steps: func(w *world) {
		h, p := w.pair(options{})
		s, _ := w.stream(h, p)
		w.expect("SetService", s.Scope().SetService("shop"), nil)
		w.expect("the stream's ReserveMemory", s.Scope().ReserveMemory(800, network.ReservationPriorityAlways), nil)
		w.expect("the connection's ReserveMemory", s.Conn().Scope().ReserveMemory(800, network.ReservationPriorityAlways), nil)
		w.expect("ViewSystem", h.Network().ResourceManager().ViewSystem(func(network.ResourceScope) error { return nil }), nil)
	},
}, {
	name: "the resource manager is closed with the host",
	steps: func(w *world) {
		manager := &closeRecorder{}
		w.must("Close", w.host(options{resources: manager}).Close())
		w.expect("it is closed", manager.isClosed.Load(), true)
	},
}, {
	name: "trimming keeps the protected and the most valued", methods: "Host.ConnManager", alsoQUIC: true,
	steps: func(w *world) {
		manager, err := connmgr.NewConnManager(1, 2, connmgr.WithGracePeriod(0), connmgr.WithSilencePeriod(time.Hour))
		w.must("NewConnManager", err)
		h, protected := w.pair(options{connManager: manager})
		valued, dialled, visitor := w.peer(options{}), w.peer(options{}), w.peer(options{})
		w.connect(h, valued)
		w.connect(h, dialled)
		w.connect(visitor, h)
		busy, _ := w.stream(visitor, h)
		w.await("connections counted", func() any { return manager.GetInfo().ConnCount }, 4)
		h.ConnManager().Protect(protected.ID(), "test")
		h.ConnManager().TagPeer(valued.ID(), "test", 10)
		h.ConnManager().TrimOpenConns(w.ctx())
		w.expect("Peers", setOf(h.Network().Peers()), setOf([]peer.ID{protected.ID(), valued.ID()}))
		w.expect("a trimmed peer's stream", read(busy), closedByPeer(network.ConnGarbageCollected))
		w.await("a trimmed peer's connectedness", connectedness(dialled, h), network.NotConnected)
		w.await("connections counted afterwards", func() any { return manager.GetInfo().ConnCount }, 2)
	},
}, {
	name: "the default connection manager keeps tags and protection",
	steps: func(w *world) {
		h, p := w.pair(options{})
		manager := h.ConnManager()
		manager.Protect(p.ID(), "test")
		w.expect("IsProtected", manager.IsProtected(p.ID(), "test"), true)
		w.expect("Unprotect", manager.Unprotect(p.ID(), "test"), false)
		manager.TagPeer(p.ID(), "test", 7)
		manager.UpsertTag(p.ID(), "test", func(value int) int { return value + 1 })
		tags := func() any {
			if info := manager.GetTagInfo(p.ID()); info != nil {
				return []int{info.Value, len(info.Conns)}
			}
			return "none"
		}
		w.expect("the value and connections", tags(), []int{8, 1})
		w.disconnect(h, p)
		w.await("the tags after a disconnect", tags, "none")
	},
}}

// twoStreamsEachWay shows limits that allow so many.
func twoStreamsEachWay(l limits) func(*world) {
	return func(w *world) {
		h, p := w.pair(options{resources: w.resourceManager(l)})
		hold(p)
		inbound := hold(h)
		w.stage = "outbound: "
		w.openOneMore(h, p)
		last := w.openOneMore(h, p)
		w.expect("a third", errOf(h.NewStream(w.ctx(), p.ID(), heldID)), network.ErrResourceLimitExceeded)
		last.Close()
		w.openOneMore(h, p)

		w.stage = "inbound: "
		w.openOneMore(p, h)
		w.openOneMore(p, h)
		w.expect("the peer's third", errOf(w.openHeld(p, h)), resetBy(remote, network.StreamResourceLimitExceeded))
		(<-inbound).Close()
		w.openOneMore(p, h)
	}
}

// openOneMore tries until there is room, for identify's streams come and go.
func (w *world) openOneMore(from, to host.Host) (s network.Stream) {
	w.Helper()
	w.await("a stream within the limit", func() any {
		var err error
		s, err = w.openHeld(from, to)
		return err
	}, nil)
	return s
}

// resourceManager returns one that has no other limits than these.
func (w *world) resourceManager(l limits) network.ResourceManager {
	manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(l.Build(rcmgr.InfiniteLimits)), rcmgr.WithMetricsDisabled())
	w.must("NewResourceManager", err)
	w.Cleanup(func() { manager.Close() })
	return manager
}

func usage(manager network.ResourceManager) rcmgr.ResourceManagerStat {
	return manager.(rcmgr.ResourceManagerState).Stat()
}

// counts leaves out memory and file descriptors, which depend on the transport.
type counts struct{ connsIn, connsOut, streamsIn, streamsOut int }

func countsOf(s network.ScopeStat) counts {
	return counts{s.NumConnsInbound, s.NumConnsOutbound, s.NumStreamsInbound, s.NumStreamsOutbound}
}

type closeRecorder struct {
	network.NullResourceManager
	isClosed atomic.Bool
}

func (c *closeRecorder) Close() error {
	c.isClosed.Store(true)
	return nil
}
