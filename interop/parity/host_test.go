package parity

import (
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"
)

var errNotSupported = multistream.ErrNotSupported[protocol.ID]{}

var hostCases = []testCase{{
	name: "NewStream dials and takes the first protocol served", methods: "Host.NewStream Stream.Protocol", alsoQUIC: true,
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			b.SetStreamHandler("/v/1", tellProtocol)
			b.SetStreamHandler("/v/2", tellProtocol)
			w.announced(b, "/v/1", "/v/2")
			introduce(a, b)
			w.expect("on first contact", w.negotiated(a, b, "/v/3", "/v/2", "/v/1"), list{"/v/2", "/v/2"})
			w.expect("in another order", w.negotiated(a, b, "/v/1", "/v/2"), list{"/v/1", "/v/1"})
		})
	},
}, {
	name: "NewStream reports a protocol that is not served", alsoQUIC: true, waitsForIdentify: true, steps: askingForTheAbsent,
}, {
	name: "or by default its first Read may", steps: askingForTheAbsent,
	differs: []difference{{row: "Waiting for identify", step: "on first contact", ours: oneOf{nil, errNotSupported}}},
}, {
	name: "a protocol that the peerstore wrongly lists fails by the first Read", alsoQUIC: true,
	steps: func(w *world) {
		h, p := w.pair(options{})
		w.must("AddProtocols", h.Peerstore().AddProtocols(p.ID(), "/absent"))
		s, err := h.NewStream(w.ctx(), p.ID(), "/absent")
		if err == nil { // unless a push has just corrected the peerstore
			defer s.Reset()
			err = read(bounded(s))
		}
		w.expect("the refusal", err, errNotSupported)
	},
}, {
	name: "SetStreamHandlerMatch", methods: "Host.SetStreamHandlerMatch",
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			b.SetStreamHandlerMatch("/v/1", func(id protocol.ID) bool { return strings.HasPrefix(string(id), "/v/1") }, tellProtocol)
			w.announced(b, "/v/1")
			w.connect(a, b)
			w.expect("a match", w.negotiated(a, b, "/v/1.7"), list{"/v/1.7", "/v/1.7"})
			w.expect("no match", w.negotiated(a, b, "/v/2"), errNotSupported)
			b.RemoveStreamHandler("/v/1")
			w.expect("once removed", w.negotiated(a, b, "/v/1.8"), errNotSupported)
		})
	},
}, {
	name: "a handler replaces the one before",
	steps: func(w *world) {
		h, p := w.pair(options{})
		h.SetStreamHandler(echoID, tellProtocol)
		w.expect("the answer", w.negotiated(p, h, echoID), list{"/echo/1.0.0", "/echo/1.0.0"})
	},
}, {
	name: "Mux", methods: "Host.Mux",
	steps: func(w *world) {
		h, p := w.pair(options{})
		h.Mux().AddHandler("/mux", func(_ protocol.ID, s io.ReadWriteCloser) error {
			tellProtocol(s.(network.Stream))
			return nil
		})
		for _, id := range []protocol.ID{"/mux", echoID, "/ipfs/id/1.0.0", "/ipfs/ping/1.0.0"} {
			w.expect("Protocols has "+string(id), slices.Contains(h.Mux().Protocols(), id), true)
		}
		w.expect("a stream", w.negotiated(p, h, "/mux"), list{"/mux", "/mux"})
		h.Mux().RemoveHandler("/mux")
		w.expect("Protocols has it once removed", slices.Contains(h.Mux().Protocols(), "/mux"), false)
	},
}, {
	name: "the network's stream handler comes before the mux", methods: "Network.SetStreamHandler",
	differs: []difference{{row: "The network's stream handler", step: "it was called", ours: false}},
	steps: func(w *world) {
		h, p := w.pair(options{})
		var calls atomic.Int32
		h.Network().SetStreamHandler(func(s network.Stream) {
			calls.Add(1)
			h.Mux().Handle(s)
		})
		w.expect("a stream", echo(w.ctx(), p, h.ID(), echoID), nil)
		w.expect("it was called", calls.Load() > 0, true)
	},
}, {
	name: "listening from the start", methods: "Network.ListenAddresses Network.InterfaceListenAddresses", alsoQUIC: true,
	steps: func(w *world) {
		h := w.host(options{})
		w.expect("there are addresses", len(h.Addrs()) > 0, true)
		w.expect("ListenAddresses", setOf(h.Network().ListenAddresses()), setOf(h.Addrs()))
		addrs, err := h.Network().InterfaceListenAddresses()
		w.expect("InterfaceListenAddresses", valueOf(setOf(addrs), err), setOf(h.Addrs()))
	},
}, {
	name: "NoListenAddrs and then Listen", methods: "Network.Listen", alsoQUIC: true,
	steps: func(w *world) {
		h, early := w.pair(options{noListen: true})
		w.expect("Addrs at first", h.Addrs(), list{})
		w.expect("ListenAddresses at first", h.Network().ListenAddresses(), list{})
		updates := subscribe[event.EvtLocalAddressesUpdated](w, h)
		var opened, closed journal
		h.Network().Notify(&network.NotifyBundle{
			ListenF:      func(_ network.Network, addr ma.Multiaddr) { opened.add("%v", addr) },
			ListenCloseF: func(_ network.Network, addr ma.Multiaddr) { closed.add("%v", addr) },
		})
		w.must("Listen", h.Network().Listen(ma.StringCast(w.listenAddr())))
		addrs := h.Network().ListenAddresses()
		w.expect("listeners", len(addrs), 1)
		w.expect("the notifiee's Listen", opened.all(), addrs)
		w.await("Addrs", func() any { return h.Addrs() }, addrs)
		w.await("the bus", updates.describe(func(e event.EvtLocalAddressesUpdated) string { return strings.Join(currentAddrs(e), " ") }), addrs)
		w.await("what a connected peer stores", storedAddrs(early, h), addrs)
		w.connect(w.peer(options{}), h)
		w.must("Close", h.Close())
		w.expect("the notifiee's ListenClose", closed.all(), addrs)
	},
}, {
	name: "Listen fails only if every address does",
	steps: func(w *world) {
		n := w.host(options{noListen: true}).Network()
		_, taken := w.socket()
		w.expect("no transport", n.Listen(noTransport), aFailure)
		w.expect("a port in use", n.Listen(taken), aFailure)
		w.expect("no address", n.Listen(), nil)
		w.expect("one good of three", n.Listen(noTransport, ma.StringCast(onTCP), taken), nil)
		w.expect("listeners", len(n.ListenAddresses()), 1)
	},
}, {
	name: "a closed host", methods: "Host.Close",
	steps: func(w *world) {
		h, p := w.pair(options{})
		seen := notifications(h)
		w.must("Close", h.Close())
		w.expect("notifications as Close returns", seen.all(), list{"Disconnected Outbound"})
		w.expect("Close again", h.Close(), nil)
		w.expect("Connect", h.Connect(w.ctx(), infoOf(p)), swarm.ErrSwarmClosed)
		w.expect("NewStream", errOf(h.NewStream(w.ctx(), p.ID(), echoID)), swarm.ErrSwarmClosed)
		w.expect("Listen", h.Network().Listen(ma.StringCast(onTCP)), aFailure)
		w.expect("ListenAddresses", h.Network().ListenAddresses(), list{})
	},
}, {
	name: "BandwidthReporter counts a stream's bytes", alsoQUIC: true,
	steps: func(w *world) {
		meter := &meter{Reporter: metrics.NewBandwidthCounter()}
		h, p := w.host(options{bandwidth: meter}), w.peer(options{})
		meter.peer.Store(p.ID())
		w.connect(h, p)
		outbound, atPeer := w.stream(h, p)
		fromPeer, inbound := w.stream(p, h)
		for _, ends := range [][2]network.Stream{{outbound, atPeer}, {inbound, fromPeer}} {
			sent, received := meter.sent.Load(), meter.received.Load() // these include the negotiation
			w.must("Write", write(ends[0], strings.Repeat("x", 1000)))
			w.must("the peer's Write", write(ends[1], strings.Repeat("x", 300)))
			w.must("Read", errOf(io.ReadFull(ends[0], make([]byte, 300))))
			w.expect("sent", meter.sent.Load()-sent, 1000)
			w.expect("received", meter.received.Load()-received, 300)
		}
		w.expect("the totals have it all", meter.sentInAll.Load() >= 2000 && meter.receivedInAll.Load() >= 600, true)
	},
}}

func tellProtocol(s network.Stream) {
	defer s.Close()
	write(s, string(s.Protocol()))
}

// negotiated returns the protocol that each end has for a stream to tellProtocol.
func (w *world) negotiated(from, to host.Host, ids ...protocol.ID) any {
	s, err := from.NewStream(w.ctx(), to.ID(), ids...)
	if err != nil {
		return err
	}
	defer s.Close()
	chosen := s.Protocol()
	told, err := io.ReadAll(bounded(s))
	return valueOf(list{string(chosen), string(told)}, err)
}

// A meter counts one peer's bytes of heldID at once, where go-libp2p's counter does so each second.
type meter struct {
	metrics.Reporter
	peer                                     atomic.Value
	sent, received, sentInAll, receivedInAll atomic.Int64
}

func (m *meter) LogSentMessage(size int64) { m.sentInAll.Add(size) }
func (m *meter) LogRecvMessage(size int64) { m.receivedInAll.Add(size) }

func (m *meter) LogSentMessageStream(size int64, id protocol.ID, p peer.ID) {
	m.count(&m.sent, size, id, p)
}

func (m *meter) LogRecvMessageStream(size int64, id protocol.ID, p peer.ID) {
	m.count(&m.received, size, id, p)
}

func (m *meter) count(total *atomic.Int64, size int64, id protocol.ID, p peer.ID) {
	if id == heldID && p == m.peer.Load() {
		total.Add(size)
	}
}

func askingForTheAbsent(w *world) {
	w.eachWay(func(a, b host.Host) {
		introduce(a, b)
		s, err := a.NewStream(w.ctx(), b.ID(), "/absent")
		w.expect("on first contact", err, errNotSupported)
		if err == nil {
			w.expect("the first Read", read(bounded(s)), errNotSupported)
			s.Reset()
		}
		w.identified(a, b)
		w.expect("when connected", errOf(a.NewStream(w.ctx(), b.ID(), "/absent")), errNotSupported)
		w.expect("several", errOf(a.NewStream(w.ctx(), b.ID(), "/absent", "/missing")), errNotSupported)
		w.expect("none", errOf(a.NewStream(w.ctx(), b.ID())), aFailure)
		w.expect("one that is served", echo(w.ctx(), a, b.ID(), echoID), nil)
	})
}
