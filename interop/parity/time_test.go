package parity

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"
)

// These cases sleep, in virtual time.
var timeCases = []testCase{{
	name: "a protected peer is idle for ten minutes", virtual: true,
	steps: idling(func(a, b host.Host) { a.ConnManager().Protect(b.ID(), "test") }),
}, {
	name: "any of a few peers is idle for ten minutes", virtual: true,
	steps: idling(func(_, _ host.Host) {}),
}, {
	name: "a stream is idle for ten minutes", virtual: true,
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			w.connect(a, b)
			near, far := w.stream(a, b)
			w.must("SetDeadline", errors.Join(near.SetDeadline(time.Time{}), far.SetDeadline(time.Time{})))
			time.Sleep(10 * time.Minute)
			w.expect("Write", write(near, "x"), nil)
			w.expect("Read", read(bounded(far)), nil)
		})
	},
}, {
	name: "a connection manager trims by itself after its grace period", virtual: true,
	steps: func(w *world) {
		manager, err := connmgr.NewConnManager(1, 2, connmgr.WithGracePeriod(5*time.Minute))
		w.must("NewConnManager", err)
		h, valued := w.pair(options{connManager: manager})
		h.ConnManager().TagPeer(valued.ID(), "test", 10)
		w.connect(h, w.peer(options{}))
		w.connect(w.peer(options{}), h)
		time.Sleep(4 * time.Minute)
		w.expect("peers within the grace period", len(h.Network().Peers()), 3)
		time.Sleep(2 * time.Minute)
		w.expect("Peers after it", h.Network().Peers(), list{valued.ID().String()})
	},
}, {
	name: "the peerstore forgets a peer that has left", virtual: true,
	steps: func(w *world) {
		h, p := w.pair(options{})
		w.stream(h, p)
		time.Sleep(20 * time.Minute)
		w.expect("addresses while connected", storedAddrs(h, p)(), setOf(p.Addrs()))
		w.disconnect(h, p)
		time.Sleep(50 * time.Second)
		w.expect("protocols within a minute", supported(h, p, identify.ID)(), list{"/ipfs/id/1.0.0"})
		time.Sleep(time.Minute)
		w.expect("protocols after two", supported(h, p, identify.ID)(), list{})
		w.expect("AgentVersion after two", errOf(h.Peerstore().Get(p.ID(), "AgentVersion")), peerstore.ErrNotFound)
		time.Sleep(12 * time.Minute)
		w.expect("addresses within a quarter of an hour", storedAddrs(h, p)(), setOf(p.Addrs()))
		time.Sleep(2 * time.Minute)
		w.expect("addresses after it", storedAddrs(h, p)(), list{})
	},
}, {
	name: "a backoff lasts five seconds", virtual: true,
	steps: func(w *world) {
		h, dead := w.host(options{}), w.strangerAt(w.closedPort())
		w.expect("the first dial", h.Connect(w.ctx(), dead), aFailure)
		time.Sleep(4 * time.Second)
		w.expect("within them", h.Connect(w.ctx(), dead), swarm.ErrDialBackoff)
		time.Sleep(2 * time.Second)
		w.expect("a backoff after them", errors.Is(h.Connect(w.ctx(), dead), swarm.ErrDialBackoff), false)
	},
}, {
	name: "AddrsFactory is asked again", virtual: true,
	steps: func(w *world) {
		var hasMore atomic.Bool
		extra := w.closedPort()
		h, p := w.pair(options{addrsFactory: func(addrs []ma.Multiaddr) []ma.Multiaddr {
			if hasMore.Load() {
				return append([]ma.Multiaddr{extra}, addrs...)
			}
			return addrs
		}})
		want := setOf(append(h.Addrs(), extra))
		hasMore.Store(true)
		time.Sleep(6 * time.Second)
		w.expect("Addrs", setOf(h.Addrs()), want)
		w.expect("what the peer stores", storedAddrs(p, h)(), want)
	},
}, {
	name: "a peer vanishes", virtual: true,
	steps: func(w *world) {
		here, there := w.net.Host(), w.net.Host()
		h, p := w.host(options{machine: here}), w.peer(options{machine: there})
		seen, events := notifications(h), connectednessEvents(w, h, p)
		w.connect(h, p)
		s, _ := w.stream(h, p)
		w.net.Partition(here, there)
		time.Sleep(2 * time.Minute)
		w.expect("notifications", seen.all(), list{"Connected Outbound", "Disconnected Outbound"})
		w.expect("events", events(), list{"Connected", "NotConnected"})
		w.expect("Read", read(bounded(s)), network.ErrReset)
	},
}, {
	name: "Host.Close does not wait for streams that nobody closes", virtual: true,
	steps: func(w *world) {
		for stage, before := range map[string]func(h, p host.Host){
			"while connected: ":       func(_, _ host.Host) {},
			"after ClosePeer: ":       func(h, p host.Host) { h.Network().ClosePeer(p.ID()) },
			"as the peer closes: ":    func(_, p host.Host) { p.Close() },
			"once the peer is gone: ": func(h, p host.Host) { w.disconnect(p, h) },
		} {
			w.stage = stage
			h, p := w.pair(options{})
			w.stream(h, p)
			w.stream(p, h)
			before(h, p)
			start := time.Now()
			w.expect("Close", h.Close(), nil)
			w.expect("whole seconds that it took", time.Since(start).Truncate(time.Second), time.Duration(0))
		}
	},
}}

// idling has a dial b, and neither do anything.
func idling(prepare func(a, b host.Host)) func(*world) {
	return func(w *world) {
		w.eachWay(func(a, b host.Host) {
			seen := notifications(a)
			w.connect(a, b)
			prepare(a, b)
			time.Sleep(10 * time.Minute)
			w.expect("notifications", seen.all(), list{"Connected Outbound"})
			w.expect("a stream without a dial", echo(network.WithNoDial(w.ctx(), "test"), b, a.ID(), echoID), nil)
		})
	}
}

// closedPort is on a new simulated machine.
func (w *world) closedPort() ma.Multiaddr {
	return ma.StringCast("/ip4/" + w.net.Host().IP().String() + "/tcp/4001")
}
