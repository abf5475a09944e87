package parity

import (
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-yamux/v5"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"
)

var lateMuxer = network.ConnectionState{Transport: "tcp", Security: "/noise", StreamMultiplexer: "/yamux/1.0.0"}

var connCases = []testCase{{
	name: "what a connection says of itself", alsoQUIC: true,
	methods: "Conn.ID Conn.LocalPeer Conn.RemotePeer Conn.RemotePublicKey Conn.LocalMultiaddr Conn.RemoteMultiaddr Conn.Stat",
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			before := time.Now()
			out, in := w.connect(a, b)
			w.expect("a's peers", []peer.ID{out.LocalPeer(), out.RemotePeer()}, []peer.ID{a.ID(), b.ID()})
			w.expect("b's peers", []peer.ID{in.LocalPeer(), in.RemotePeer()}, []peer.ID{b.ID(), a.ID()})
			w.expect("the keys", b.ID().MatchesPublicKey(out.RemotePublicKey()) && a.ID().MatchesPublicKey(in.RemotePublicKey()), true)
			w.expect("a's remote address is one of b's", ma.Contains(b.Addrs(), out.RemoteMultiaddr()), true)
			w.expect("b's local address", in.LocalMultiaddr(), out.RemoteMultiaddr())
			w.expect("b's remote address is on loopback", manet.IsIPLoopback(in.RemoteMultiaddr()), true)
			w.expect("a's local port", portOf(out.LocalMultiaddr()), portOf(in.RemoteMultiaddr()))
			w.expect("directions", []network.Direction{out.Stat().Direction, in.Stat().Direction}, list{"Outbound", "Inbound"})
			w.expect("Limited", out.Stat().Limited || in.Stat().Limited, false)
			w.expect("Opened is just now", since(before, out.Stat().Opened) && since(before, in.Stat().Opened), true)
			w.expect("both name the same transport", out.ConnState().Transport != "" && out.ConnState().Transport == in.ConnState().Transport, true)
			w.disconnect(a, b)
			next, _ := w.connect(a, b)
			w.expect("the next has another id", next.ID() != out.ID(), true)
			w.expect("RemotePeer once closed", out.RemotePeer(), b.ID())
		})
	},
}, {
	name: "ConnState with a libp2p peer", methods: "Conn.ConnState", onlyLibp2pPeer: true, alsoQUIC: true,
	differs: []difference{
		{row: "Concrete types", step: "outbound", route: "tcp", ours: lateMuxer},
		{row: "Concrete types", step: "inbound", route: "tcp", ours: lateMuxer},
	},
	steps: func(w *world) {
		want := network.ConnectionState{Transport: "tcp", Security: "/noise", StreamMultiplexer: "/yamux/1.0.0", UsedEarlyMuxerNegotiation: true}
		if w.pairing.route == "quic" {
			want = network.ConnectionState{Transport: "quic-v1"}
		}
		h := w.host(options{})
		out, _ := w.connect(h, w.peer(options{onlyNoise: true}))
		_, in := w.connect(w.peer(options{onlyNoise: true}), h)
		w.expect("outbound", out.ConnState(), want)
		w.expect("inbound", in.ConnState(), want)
	},
}, {
	name: "As gives the muxer under a libp2p peer", methods: "Conn.As", onlyLibp2pPeer: true, alsoQUIC: true,
	differs: []difference{{row: "Concrete types", step: "As the muxer", ours: false}},
	steps: func(w *world) {
		conn, _ := w.connect(w.host(options{}), w.peer(options{}))
		var muxer any = new(*yamux.Session)
		if w.pairing.route == "quic" {
			muxer = new(*quic.Conn)
		}
		w.expect("As the muxer", conn.As(muxer), true)
		w.expect("As something else", conn.As(new(string)), false)
	},
}, {
	name: "Conn.Close with open streams", methods: "Conn.Close Conn.IsClosed", alsoQUIC: true,
	steps: closing(func(_ host.Host, c network.Conn) error { return c.Close() }, network.ErrReset, network.ErrReset),
}, {
	name: "CloseWithError carries its code", methods: "Conn.CloseWithError", alsoQUIC: true,
	steps: closing(func(_ host.Host, c network.Conn) error { return c.CloseWithError(42) }, closedBy(local, 42), closedByPeer(42)),
}, {
	name: "ClosePeer with open streams", methods: "Network.ClosePeer", alsoQUIC: true,
	steps: closing(func(h host.Host, c network.Conn) error { return h.Network().ClosePeer(c.RemotePeer()) }, network.ErrReset, network.ErrReset),
}, {
	name: "Host.Close with open streams", methods: "Host.Close", alsoQUIC: true,
	steps: closing(func(h host.Host, _ network.Conn) error { return h.Close() }, network.ErrReset, network.ErrReset),
}, {
	name: "Network.Close with open streams", methods: "Host.Network Network.Close",
	steps: closing(func(h host.Host, _ network.Conn) error { return h.Network().Close() }, network.ErrReset, network.ErrReset),
}, {
	name: "a stream straight after ClosePeer dials again", alsoQUIC: true,
	steps: func(w *world) {
		h, p := w.pair(options{})
		for range 3 {
			w.must("ClosePeer", h.Network().ClosePeer(p.ID()))
			w.expect("ClosePeer with no connection", h.Network().ClosePeer(p.ID()), nil)
			introduce(h, p)
			w.must("a stream", echo(w.ctx(), h, p.ID(), echoID))
		}
	},
}}

func closedBy(isRemote bool, code network.ConnErrorCode) allOf {
	return allOf{network.ErrReset, errorAs[*network.ConnError](), &network.ConnError{Remote: isRemote, ErrorCode: code}}
}

// closedByPeer allows for TCP, whose reset overtakes the code if this end happens to be writing.
func closedByPeer(code network.ConnErrorCode) oneOf {
	return oneOf{closedBy(remote, code), allOf{network.ErrReset, oneOf{syscall.ECONNRESET, syscall.EPIPE}}}
}

// closing has a end its connection to b, with a stream open each way, and says what their ends of the streams then give.
func closing(end func(host.Host, network.Conn) error, wantAtA, wantAtB any) func(*world) {
	return func(w *world) {
		w.eachWay(func(a, b host.Host) {
			atA, atB := w.connect(a, b)
			aOut, bIn := w.stream(a, b)
			bOut, aIn := w.stream(b, a)
			w.expect("IsClosed at first", atA.IsClosed(), false)
			w.must("closing", end(a, atA))

			w.expect("a's IsClosed", atA.IsClosed(), true)
			w.expect("a's connectedness", connectedness(a, b)(), network.NotConnected)
			w.expect("a's Peers", a.Network().Peers(), list{})
			w.expect("a's Conns", connIDs(a.Network().Conns()), list{})
			w.expect("a's GetStreams", len(atA.GetStreams()), 0)
			w.expect("a's NewStream", errOf(atA.NewStream(w.ctx())), aFailure)
			w.expect("closing again", end(a, atA), nil)
			for _, s := range []network.Stream{aOut, aIn} {
				w.expect("a reads", read(s), wantAtA)
				w.expect("a writes", write(s, "x"), wantAtA)
			}

			for _, s := range []network.Stream{bOut, bIn} {
				w.expect("b reads", read(s), wantAtB)
				w.expect("b writes", write(s, "x"), wantAtB)
			}
			w.await("b's connectedness", connectedness(b, a), network.NotConnected)
			w.expect("b's IsClosed", atB.IsClosed(), true)
		})
	}
}

// portOf returns the transport and port that follow an address's IP.
func portOf(addr ma.Multiaddr) ma.Multiaddr {
	_, rest := ma.SplitFirst(addr)
	return rest
}
