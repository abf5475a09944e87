package parity

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
)

var eventCases = []testCase{{
	name: "notifiees hear of each connection in order", methods: "Network.Notify",
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			atA, atB := notifications(a), notifications(b)
			w.must("Connect", a.Connect(w.ctx(), infoOf(b)))
			w.expect("a, as Connect returns", atA.all(), list{"Connected Outbound"})
			w.await("b", atB.all, list{"Connected Inbound"})
			w.disconnect(a, b)
			w.await("a, after closing", atA.all, list{"Connected Outbound", "Disconnected Outbound"})
			w.await("b, after closing", atB.all, list{"Connected Inbound", "Disconnected Inbound"})
			w.must("Connect again", a.Connect(w.ctx(), infoOf(b)))
			w.expect("a, again", atA.all(), list{"Connected Outbound", "Disconnected Outbound", "Connected Outbound"})
		})
	},
}, {
	name: "what a notifiee sees of the network",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		var seen journal
		look := func(n network.Network, c network.Conn) {
			seen.add("%v listed=%v closed=%v", n.Connectedness(c.RemotePeer()), slices.Contains(n.Conns(), c), c.IsClosed())
		}
		h.Network().Notify(&network.NotifyBundle{ConnectedF: look, DisconnectedF: look})
		w.connect(h, p)
		w.disconnect(p, h)
		w.await("the calls", seen.all, list{"Connected listed=true closed=false", "NotConnected listed=false closed=true"})
	},
}, {
	name: "Connected comes before any handler",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		seen := callbacks(h)
		introduce(p, h)
		w.must("a stream", echo(w.ctx(), p, h.ID(), echoID))
		w.expect("the order", seen.all(), list{"Connected Inbound", "handler"})
	},
}, {
	name: "a notifiee opens a stream",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		var seen journal
		ctx := w.ctx()
		h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
			seen.add("%v", echo(ctx, h, c.RemotePeer(), echoID))
		}})
		w.must("Connect", h.Connect(ctx, infoOf(p)))
		w.await("its error", seen.all, list{"<nil>"})
	},
}, {
	name: "a notifiee closes the connection",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		seen := notifications(h)
		h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) { c.Close() }})
		p.Connect(w.ctx(), infoOf(h)) // whether this fails is a race
		w.await("another notifiee", seen.distinct, list{"Connected Inbound", "Disconnected Inbound"})
		w.await("the peer's connectedness", connectedness(p, h), network.NotConnected)
	},
}, {
	name: "StopNotify", methods: "Network.StopNotify",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		var stopped journal
		notifiee := notifieeFor(&stopped)
		h.Network().Notify(notifiee)
		kept := notifications(h)
		w.connect(h, p)
		h.Network().StopNotify(notifiee)
		w.disconnect(h, p)
		w.await("one that stays", kept.all, list{"Connected Outbound", "Disconnected Outbound"})
		w.expect("one that stopped", stopped.all(), list{"Connected Outbound"})
	},
}, {
	name: "connectedness on the bus", methods: "Network.Connectedness",
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			atA, atB := connectednessEvents(w, a, b), connectednessEvents(w, b, a)
			w.expect("at first", connectedness(a, b)(), network.NotConnected)
			w.connect(a, b)
			w.await("a's events", atA, list{"Connected"})
			w.await("b's events", atB, list{"Connected"})
			w.disconnect(a, b)
			w.await("a's events after closing", atA, list{"Connected", "NotConnected"})
			w.await("b's events after closing", atB, list{"Connected", "NotConnected"})
			w.connect(b, a)
			w.await("a's events when dialled", atA, list{"Connected", "NotConnected", "Connected"})
		})
	},
}, {
	name: "changes of protocol reach both buses and the peerstore", methods: "Host.SetStreamHandler Host.RemoveStreamHandler",
	differs: []difference{{row: "Own protocols", step: "a's events at once", ours: oneOf{list{}, list{"added"}}}},
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			const id = "/late/1.0.0"
			w.announced(a, echoID)
			w.connect(a, b)
			own, told := subscribe[event.EvtLocalProtocolsUpdated](w, a), subscribe[event.EvtPeerProtocolsUpdated](w, b)
			atA := own.describe(func(e event.EvtLocalProtocolsUpdated) string { return change(id, e.Added, e.Removed) })
			atB := told.describe(func(e event.EvtPeerProtocolsUpdated) string { return change(id, e.Added, e.Removed) })
			a.SetStreamHandler(id, serveEcho)
			w.expect("a's events at once", atA(), list{"added"})
			w.await("a's events", atA, list{"added"})
			w.await("b's events", atB, list{"added"})
			w.expect("b's peerstore", supported(b, a, id)(), list{id})
			w.expect("the event's peer", told.first().Peer, a.ID())
			a.RemoveStreamHandler(id)
			w.await("a's events after removing", atA, list{"added", "removed"})
			w.await("b's events after removing", atB, list{"added", "removed"})
			w.expect("b's peerstore after removing", supported(b, a, id)(), list{})
			w.expect("a stream after removing", errOf(b.NewStream(w.ctx(), a.ID(), id)), errNotSupported)
		})
	},
}, {
	name: "a late subscriber hears of addresses and reachability",
	steps: func(w *world) {
		h := w.host(options{private: true})
		w.expect("reachability", subscribe[event.EvtLocalReachabilityChanged](w, h).first().Reachability, network.ReachabilityPrivate)
		e := subscribe[event.EvtLocalAddressesUpdated](w, h).first()
		w.expect("addresses", currentAddrs(e), setOf(h.Addrs()))
		w.expect("signed record", signedAddrs(e.SignedPeerRecord, h.ID()), setOf(h.Addrs()))
	},
}}

func notifieeFor(j *journal) network.Notifiee {
	return &network.NotifyBundle{
		ConnectedF:    func(_ network.Network, c network.Conn) { j.add("Connected %v", c.Stat().Direction) },
		DisconnectedF: func(_ network.Network, c network.Conn) { j.add("Disconnected %v", c.Stat().Direction) },
	}
}

func notifications(h host.Host) *journal {
	j := new(journal)
	h.Network().Notify(notifieeFor(j))
	return j
}

// A feed keeps the events of one type.
type feed[E any] struct {
	w      *world
	sub    event.Subscription
	events []E
}

func subscribe[E any](w *world, h host.Host) *feed[E] {
	sub, err := h.EventBus().Subscribe(new(E), eventbus.BufSize(256))
	w.must("Subscribe", err)
	w.Cleanup(func() { sub.Close() })
	return &feed[E]{w: w, sub: sub}
}

// all returns what has been emitted so far.
func (f *feed[E]) all() []E {
	for len(f.sub.Out()) > 0 {
		f.events = append(f.events, (<-f.sub.Out()).(E))
	}
	return f.events
}

func (f *feed[E]) first() E {
	f.w.Helper()
	f.w.await("an event has come", func() any { return len(f.all()) > 0 }, true)
	return f.events[0]
}

// describe lists the events for which word returns something.
func (f *feed[E]) describe(word func(E) string) func() any {
	return func() any {
		var words list
		for _, e := range f.all() {
			if text := word(e); text != "" {
				words = append(words, text)
			}
		}
		return words
	}
}

func connectednessEvents(w *world, h, p host.Host) func() any {
	return subscribe[event.EvtPeerConnectednessChanged](w, h).describe(func(e event.EvtPeerConnectednessChanged) string {
		if e.Peer != p.ID() {
			return ""
		}
		return e.Connectedness.String()
	})
}

func change(id protocol.ID, added, removed []protocol.ID) string {
	switch {
	case slices.Contains(added, id):
		return "added"
	case slices.Contains(removed, id):
		return "removed"
	}
	return ""
}

func currentAddrs(e event.EvtLocalAddressesUpdated) list {
	var addrs list
	for _, current := range e.Current {
		addrs = append(addrs, current.Address.String())
	}
	return setOf(addrs)
}
