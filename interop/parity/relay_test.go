package parity

import (
	"context"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
)

var (
	hidden     = options{noListen: true, useRelays: true}
	withLimits = relay.WithLimit(&relay.RelayLimit{Duration: time.Minute, Data: 64 << 10})
)

var relayCases = []testCase{{
	name: "dialling through a relay with limits",
	steps: func(w *world) {
		h, p := w.host(hidden), w.peer(hidden)
		events := connectednessEvents(w, h, p)
		w.connectThrough(withLimits, h, p)
		w.expectLimited(h, p, events)
	},
}, {
	name: "client.Reserve at a relay with limits and being reached",
	steps: func(w *world) {
		h, p := w.host(hidden), w.peer(hidden)
		events := connectednessEvents(w, h, p)
		w.connectThrough(withLimits, p, h)
		w.expectLimited(h, p, events)
	},
}, {
	name: "or by default a stream needs no permission", isLenient: true,
	differs: []difference{{row: "Limited connections", step: "Conn.NewStream", ours: nil}},
	steps: func(w *world) {
		h, p := w.host(hidden), w.peer(hidden)
		w.connectThrough(withLimits, h, p)
		s, err := w.identified(h, p).NewStream(w.ctx())
		w.expect("Conn.NewStream", err, network.ErrLimitedConn)
		if err == nil {
			s.Reset()
			w.expect("a stream", echo(w.ctx(), h, p.ID(), echoID), nil)
		}
	},
}, {
	name: "a relay without limits",
	steps: func(w *world) {
		w.eachWayWith(hidden, func(a, b host.Host) {
			atA, atB := connectednessEvents(w, a, b), connectednessEvents(w, b, a)
			w.connectThrough(relay.WithInfiniteLimits(), a, b)
			w.expect("Limited", []bool{w.identified(a, b).Stat().Limited, w.identified(b, a).Stat().Limited}, []bool{false, false})
			w.expect("connectedness", []any{connectedness(a, b)(), connectedness(b, a)()}, list{"Connected", "Connected"})
			w.await("events", func() any { return []any{atA(), atB()} }, []list{{"Connected"}, {"Connected"}})
			w.expect("a's stream", echo(w.ctx(), a, b.ID(), echoID), nil)
			w.expect("b's stream", echo(w.ctx(), b, a.ID(), echoID), nil)
		})
	},
}, {
	name: "a relayed connection says what it is",
	steps: func(w *world) {
		w.eachWayWith(hidden, func(a, b host.Host) {
			circuit := w.connectThrough(withLimits, a, b)
			for _, conn := range []network.Conn{w.identified(a, b), w.identified(b, a)} {
				w.expect("RemoteMultiaddr", conn.RemoteMultiaddr(), circuit.Addrs[0])
				w.expect("the limit on time", conn.Stat().Extra[client.StatLimitDuration], time.Minute)
				w.expect("the limit on data", conn.Stat().Extra[client.StatLimitData], 64<<10)
			}
		})
	},
}, {
	name: "WithForceDirectDial without a direct address",
	steps: func(w *world) {
		for name, limit := range map[string]relay.Option{"with limits: ": withLimits, "without limits: ": relay.WithInfiniteLimits()} {
			w.stage = name
			h, p := w.host(hidden), w.peer(hidden)
			circuit := w.connectThrough(limit, h, p)
			w.expect("Connect", h.Connect(network.WithForceDirectDial(w.ctx(), "test"), circuit), swarm.ErrNoGoodAddresses)
			w.expect("the relayed connection", echo(allowLimited(w.ctx()), h, p.ID(), echoID), nil)
		}
	},
}, {
	name: "WithForceDirectDial with a direct address",
	steps: func(w *world) {
		// The peer tells nobody of its listener, so only the program can give the address.
		h := w.host(hidden)
		p := w.peer(options{useRelays: true, addrsFactory: func([]ma.Multiaddr) []ma.Multiaddr { return nil }})
		events := connectednessEvents(w, h, p)
		w.connectThrough(withLimits, h, p)
		w.await("events at first", events, list{"Limited"})
		waiting, ctx := make(chan error, 1), w.ctx()
		go func() { waiting <- echo(ctx, h, p.ID(), echoID) }()
		direct := peer.AddrInfo{ID: p.ID(), Addrs: ma.FilterAddrs(p.Network().ListenAddresses(), isDirect)}
		w.must("Connect", h.Connect(network.WithForceDirectDial(w.ctx(), "test"), direct))
		w.expect("connectedness", connectedness(h, p)(), network.Connected)
		w.expect("a stream that waited", <-waiting, nil)
		s, _ := w.stream(h, p)
		w.expect("a new stream is direct", isDirect(s.Conn().RemoteMultiaddr()) && !s.Conn().Stat().Limited, true)
		w.await("events", events, list{"Limited", "Connected"})
		w.expect("connections", len(h.Network().ConnsToPeer(p.ID())), 2)
	},
	differs: []difference{{row: "Moving", step: "connections", ours: 1, peer: ours}},
}, {
	name: "a peer without a reservation",
	steps: func(w *world) {
		h, p := w.host(hidden), w.peer(hidden)
		through := w.relay(withLimits)
		w.connect(p, through)
		w.expect("Connect", h.Connect(w.ctx(), circuitTo(p, through)), allOf{aDialError, aFailure})
	},
}, {
	name: "a relay cuts a connection at its limit", onlyLibp2pPeer: true,
	steps: func(w *world) {
		h, p := w.host(hidden), w.peer(hidden)
		events := connectednessEvents(w, h, p)
		w.connectThrough(withLimits, h, p)
		w.await("events at first", events, list{"Limited"})
		p.SetStreamHandler("/flood", func(s network.Stream) {
			defer s.Close()
			read(s)
			s.Write(make([]byte, 128<<10))
		})
		s, err := h.NewStream(allowLimited(w.ctx()), p.ID(), "/flood")
		w.must("NewStream", err)
		defer s.Reset()
		w.must("Write", write(bounded(s), "?"))
		w.expect("Read", errOf(io.Copy(io.Discard, s)), network.ErrReset)
		w.await("events", events, list{"Limited", "NotConnected"})
	},
}}

// relay starts one of go-libp2p's.
func (w *world) relay(limit relay.Option) host.Host {
	h := w.start(reference, options{})
	service, err := relay.New(h, limit)
	w.must("start a relay", err)
	w.Cleanup(func() { service.Close() })
	return h
}

func circuitTo(h, through host.Host) peer.AddrInfo {
	addr := through.Addrs()[0].Encapsulate(ma.StringCast("/p2p/" + through.ID().String() + "/p2p-circuit"))
	return peer.AddrInfo{ID: h.ID(), Addrs: []ma.Multiaddr{addr}}
}

// connectThrough has one host reserve at a new relay, and the other dial it there.
func (w *world) connectThrough(limit relay.Option, from, to host.Host) (circuit peer.AddrInfo) {
	w.Helper()
	through := w.relay(limit)
	w.must("Reserve", errOf(client.Reserve(w.ctx(), to, infoOf(through))))
	circuit = circuitTo(to, through)
	w.must("Connect through the relay", from.Connect(w.ctx(), circuit))
	w.identified(from, to)
	w.identified(to, from)
	return circuit
}

func (w *world) expectLimited(h, p host.Host, events func() any) {
	w.Helper()
	conn := w.identified(h, p)
	w.expect("Limited", conn.Stat().Limited, true)
	w.expect("connectedness", connectedness(h, p)(), network.Limited)
	w.await("events", events, list{"Limited"})
	w.expect("Conn.NewStream", errOf(conn.NewStream(w.ctx())), network.ErrLimitedConn)
	ctx, cancel := context.WithTimeout(w.ctx(), 20*time.Millisecond)
	defer cancel()
	w.expect("NewStream waits for a direct connection", errOf(h.NewStream(ctx, p.ID(), echoID)), context.DeadlineExceeded)
	w.expect("a stream WithAllowLimitedConn", echo(allowLimited(w.ctx()), h, p.ID(), echoID), nil)
	w.expect("the peer's stream WithAllowLimitedConn", echo(allowLimited(w.ctx()), p, h.ID(), echoID), nil)
	w.disconnect(h, p)
	w.await("events after closing", events, list{"Limited", "NotConnected"})
}

func allowLimited(ctx context.Context) context.Context {
	return network.WithAllowLimitedConn(ctx, "test")
}

func isDirect(addr ma.Multiaddr) bool {
	_, err := addr.ValueForProtocol(ma.P_CIRCUIT)
	return err != nil
}
