package parity

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sync/errgroup"
)

var (
	noTransport = ma.StringCast("/ip4/127.0.0.1/sctp/1")
	aDialError  = errorAs[*swarm.DialError]()
)

var dialCases = []testCase{{
	name: "DialPeer uses the peerstore and reuses a connection", methods: "Network.DialPeer Network.Peers Network.Conns Network.ConnsToPeer",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		n := h.Network()
		w.expect("Peers at first", n.Peers(), list{})
		introduce(h, p)
		conn, err := n.DialPeer(w.ctx(), p.ID())
		w.must("DialPeer", err)
		w.expect("DialPeer again gives the same", valueOf(n.DialPeer(w.ctx(), p.ID())) == conn, true)
		w.expect("Connect with no address", h.Connect(w.ctx(), peer.AddrInfo{ID: p.ID()}), nil)
		w.expect("Peers", n.Peers(), []peer.ID{p.ID()})
		w.expect("Conns", connIDs(n.Conns()), list{conn.ID()})
		w.expect("ConnsToPeer", connIDs(n.ConnsToPeer(p.ID())), list{conn.ID()})
		w.expect("ConnsToPeer for another", connIDs(n.ConnsToPeer(h.ID())), list{})
	},
}, {
	name: "many callers share one dial",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		seen, ctx := notifications(h), w.ctx()
		var callers errgroup.Group
		for range 16 {
			callers.Go(func() error { return h.Connect(ctx, infoOf(p)) })
		}
		w.must("Connect", callers.Wait())
		w.await("notifications", seen.all, list{"Connected Outbound"})
		w.expect("connections", len(h.Network().Conns()), 1)
	},
}, {
	name: "dialling oneself",
	steps: func(w *world) {
		h := w.host(options{})
		w.expect("Connect", h.Connect(w.ctx(), infoOf(h)), swarm.ErrDialToSelf)
		w.expect("DialPeer", errOf(h.Network().DialPeer(w.ctx(), h.ID())), swarm.ErrDialToSelf)
		w.expect("NewStream", errOf(h.NewStream(w.ctx(), h.ID(), echoID)), swarm.ErrDialToSelf)
		w.expect("another id at our addresses", h.Connect(w.ctx(), w.strangerAt(h.Addrs()...)), allOf{swarm.ErrNoGoodAddresses, swarm.ErrDialToSelf})
	},
}, {
	name: "dialling without a usable address",
	steps: func(w *world) {
		h, unknown := w.host(options{}), w.strangerAt()
		w.expect("Connect with none", h.Connect(w.ctx(), unknown), allOf{aDialError, swarm.ErrNoAddresses})
		w.expect("NewStream with none", errOf(h.NewStream(w.ctx(), unknown.ID, echoID)), allOf{aDialError, swarm.ErrNoAddresses})
		w.expect("no transport", h.Connect(w.ctx(), w.strangerAt(noTransport)), allOf{aDialError, swarm.ErrNoGoodAddresses, swarm.ErrNoTransport})
		w.expect("an empty id", h.Connect(w.ctx(), peer.AddrInfo{}), peer.ErrEmptyPeerID)
	},
}, {
	name: "a failed dial names its addresses and backs off",
	steps: func(w *world) {
		h, dead := w.host(options{}), w.strangerAt(w.hangingUp(), w.hangingUp())
		err := h.Connect(w.ctx(), dead)
		w.expect("the first", err, allOf{aDialError, swarm.ErrAllDialsFailed})
		w.expect("the first is a backoff", errors.Is(err, swarm.ErrDialBackoff), false)
		if dialErr, ok := errors.AsType[*swarm.DialError](err); ok {
			var tried []ma.Multiaddr
			for _, attempt := range dialErr.DialErrors {
				tried = append(tried, attempt.Address)
			}
			w.expect("its peer", dialErr.Peer, dead.ID)
			w.expect("its addresses", setOf(tried), setOf(dead.Addrs))
		}
		w.expect("the second", h.Connect(w.ctx(), dead), allOf{aDialError, swarm.ErrDialBackoff})
		err = h.Connect(network.WithForceDirectDial(w.ctx(), "test"), dead)
		w.expect("a forced one", err, swarm.ErrAllDialsFailed)
		w.expect("a forced one is a backoff", errors.Is(err, swarm.ErrDialBackoff), false)
		w.expect("connectedness", h.Network().Connectedness(dead.ID), network.NotConnected)
	},
}, {
	name: "a backoff spares a new address",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		w.expect("a dead address", h.Connect(w.ctx(), peer.AddrInfo{ID: p.ID(), Addrs: []ma.Multiaddr{w.hangingUp()}}), aFailure)
		w.expect("a good one", h.Connect(w.ctx(), infoOf(p)), nil)
	},
}, {
	name: "one good address among many bad",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		info := peer.AddrInfo{ID: p.ID()}
		for range 12 {
			info.Addrs = append(info.Addrs, w.hangingUp())
		}
		info.Addrs = append(info.Addrs, p.Addrs()...)
		w.expect("Connect", h.Connect(w.ctx(), info), nil)
	},
}, {
	name: "an address that ends in the peer's id",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		addrs, err := peer.AddrInfoToP2pAddrs(new(infoOf(p)))
		w.must("AddrInfoToP2pAddrs", err)
		w.expect("Connect", h.Connect(w.ctx(), peer.AddrInfo{ID: p.ID(), Addrs: addrs}), nil)
	},
}, {
	name: "another peer answers", alsoQUIC: true,
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		wanted := w.strangerAt(p.Addrs()...)
		err := h.Connect(w.ctx(), wanted)
		w.expect("Connect", err, allOf{aDialError, errorAs[sec.ErrPeerIDMismatch]()})
		mismatch, _ := errors.AsType[sec.ErrPeerIDMismatch](err)
		w.expect("the ids", []peer.ID{mismatch.Expected, mismatch.Actual}, []peer.ID{wanted.ID, p.ID()})
		w.expect("Peers", h.Network().Peers(), list{})
	},
}, {
	name: "a dial ends with its context",
	steps: func(w *world) {
		h := w.host(options{})
		_, silent := w.socket()
		ctx, cancel := context.WithTimeout(w.ctx(), 20*time.Millisecond)
		defer cancel()
		w.expect("a deadline", h.Connect(ctx, w.strangerAt(silent)), context.DeadlineExceeded)
		ctx, cancel = context.WithCancel(w.ctx())
		cancel()
		w.expect("cancelled", h.Connect(ctx, w.strangerAt(silent)), context.Canceled)
		ctx = w.ctx()
		w.expect("WithDialPeerTimeout", h.Connect(network.WithDialPeerTimeout(ctx, 20*time.Millisecond), w.strangerAt(silent)), context.DeadlineExceeded)
		w.expect("the context that it came with", ctx.Err(), nil)
	},
}, {
	name: "WithNoDial",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		introduce(h, p)
		ctx := network.WithNoDial(w.ctx(), "test")
		w.expect("Host.NewStream", errOf(h.NewStream(ctx, p.ID(), echoID)), aFailure)
		w.expect("Network.NewStream", errOf(h.Network().NewStream(ctx, p.ID())), network.ErrNoConn)
		w.expect("connectedness", connectedness(h, p)(), network.NotConnected)
		w.connect(p, h)
		w.expect("once the peer has dialled", echo(network.WithNoDial(w.ctx(), "test"), h, p.ID(), echoID), nil)
	},
}, {
	name: "CanDial", methods: "Network.CanDial",
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		n := h.Network()
		w.expect("the peer's address", n.CanDial(p.ID(), p.Addrs()[0]), true)
		w.expect("no transport", n.CanDial(p.ID(), noTransport), false)
		w.expect("our own address", n.CanDial(p.ID(), h.Addrs()[0]), false)
		w.expect("an unspecified address", n.CanDial(p.ID(), ma.StringCast("/ip4/0.0.0.0/tcp/1")), false)
	},
}}

// introduce tells h where p is.
func introduce(h, p host.Host) { h.Peerstore().AddAddrs(p.ID(), p.Addrs(), peerstore.TempAddrTTL) }

// strangerAt makes up a peer that no host is.
func (w *world) strangerAt(addrs ...ma.Multiaddr) peer.AddrInfo {
	_, id := w.newKey()
	return peer.AddrInfo{ID: id, Addrs: addrs}
}

// socket listens until the case ends, and by itself answers nobody.
func (w *world) socket() (net.Listener, ma.Multiaddr) {
	l, err := manet.Listen(ma.StringCast(onTCP))
	w.must("listen", err)
	w.Cleanup(func() { l.Close() })
	return manet.NetListener(l), l.Multiaddr()
}

// hangingUp returns an address where dials fail at once. A closed port would not do: anyone may take it.
func (w *world) hangingUp() ma.Multiaddr {
	l, addr := w.socket()
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			c.Close()
		}
	}()
	return addr
}

func connIDs(conns []network.Conn) list {
	var ids list
	for _, c := range conns {
		ids = append(ids, c.ID())
	}
	return ids
}
