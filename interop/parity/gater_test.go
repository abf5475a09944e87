package parity

import (
	"net"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// The calls of a gater's hooks, with their arguments.
const (
	peerDial    = "PeerDial(peer)"
	addrDial    = "AddrDial(peer, listener)"
	securedOut  = "Secured(Outbound, peer, to listener)"
	upgradedOut = "Upgraded(Outbound, peer, to listener)"
	accept      = "Accept(from loopback)"
	securedIn   = "Secured(Inbound, peer, from loopback)"
	upgradedIn  = "Upgraded(Inbound, peer, from loopback)"
)

var loopback = &net.IPNet{IP: net.IP{127, 0, 0, 0}, Mask: net.CIDRMask(8, 32)}

var gaterCases = []testCase{{
	name: "a gater allows a dial", alsoQUIC: true,
	steps: func(w *world) {
		h, p, g := w.gated("")
		w.must("Connect", h.Connect(w.ctx(), infoOf(p)))
		w.expect("the hooks", g.calls.distinct(), list{peerDial, addrDial, securedOut, upgradedOut})
		w.expect("a stream", echo(w.ctx(), h, p.ID(), echoID), nil)
	},
}, {
	name: "a gater allows a visitor", alsoQUIC: true,
	steps: func(w *world) {
		h, p, g := w.gated("")
		w.must("a stream", echo(w.ctx(), p, h.ID(), echoID))
		w.expect("the hooks", g.calls.distinct(), list{accept, securedIn, upgradedIn})
	},
}, {
	name: "InterceptPeerDial refuses", alsoQUIC: true,
	steps: refusedDial(list{peerDial}, allOf{aDialError, swarm.ErrGaterDisallowedConnection}),
}, {
	name: "InterceptAddrDial refuses", alsoQUIC: true,
	steps: refusedDial(list{peerDial, addrDial}, allOf{aDialError, swarm.ErrNoGoodAddresses, swarm.ErrGaterDisallowedConnection}),
}, {
	name: "InterceptSecured refuses a dial", alsoQUIC: true,
	steps: refusedDial(list{peerDial, addrDial, securedOut}, allOf{aDialError, aFailure}),
}, {
	name: "InterceptUpgraded refuses a dial", alsoQUIC: true,
	steps: refusedDial(list{peerDial, addrDial, securedOut, upgradedOut}, allOf{aDialError, swarm.ErrGaterDisallowedConnection}),
}, {
	name: "InterceptAccept refuses", alsoQUIC: true,
	steps: refusedVisitor(list{accept}),
}, {
	name: "InterceptSecured refuses a visitor", alsoQUIC: true,
	steps: refusedVisitor(list{accept, securedIn}),
}, {
	name: "InterceptUpgraded refuses a visitor", alsoQUIC: true,
	steps: refusedVisitor(list{accept, securedIn, upgradedIn}),
}, {
	name: "a peer is banned and let in again", alsoQUIC: true,
	steps: banning((*conngater.BasicConnectionGater).BlockPeer, (*conngater.BasicConnectionGater).UnblockPeer),
}, {
	name: "a subnet is banned and let in again", alsoQUIC: true,
	steps: banning(
		func(g *conngater.BasicConnectionGater, _ peer.ID) error { return g.BlockSubnet(loopback) },
		func(g *conngater.BasicConnectionGater, _ peer.ID) error { return g.UnblockSubnet(loopback) }),
}, {
	name: "a ban spares other peers and open connections", alsoQUIC: true,
	steps: func(w *world) {
		g, err := conngater.NewBasicConnectionGater(nil)
		w.must("NewBasicConnectionGater", err)
		h, p := w.pair(options{gater: g})
		w.must("BlockPeer", g.BlockPeer(p.ID()))
		w.expect("a stream to the peer", echo(w.ctx(), h, p.ID(), echoID), nil)
		w.expect("a stream from the peer", echo(w.ctx(), p, h.ID(), echoID), nil)
		w.connect(w.peer(options{}), h)
		w.disconnect(h, p)
		w.expect("a stream once closed", echo(w.ctx(), h, p.ID(), echoID), swarm.ErrGaterDisallowedConnection)
	},
}, {
	name: "CanDial asks the gater",
	steps: func(w *world) {
		h, p, _ := w.gated(addrDial)
		w.expect("CanDial", h.Network().CanDial(p.ID(), p.Addrs()[0]), false)
	},
}}

// refusedDial has the gater refuse the last of these calls. The peer calls back on any connection that it gets.
func refusedDial(calls list, want any) func(*world) {
	return func(w *world) {
		h, p, g := w.gated(calls[len(calls)-1])
		seen, ctx := callbacks(h), network.WithNoDial(w.ctx(), "test")
		p.Network().Notify(&network.NotifyBundle{ConnectedF: func(network.Network, network.Conn) { go echo(ctx, p, h.ID(), echoID) }})
		w.expect("Connect", h.Connect(w.ctx(), infoOf(p)), want)
		w.expect("the hooks", g.calls.distinct(), calls)
		w.expectKeptOut(h, p, seen)
	}
}

// refusedVisitor has the gater refuse the last of these calls.
func refusedVisitor(calls list) func(*world) {
	return func(w *world) {
		h, p, g := w.gated(calls[len(calls)-1])
		seen := callbacks(h)
		w.expect("the peer's stream", echo(w.ctx(), p, h.ID(), echoID), aFailure)
		w.await("the hooks", g.calls.distinct, calls)
		w.expectKeptOut(h, p, seen)
	}
}

func banning(block, unblock func(*conngater.BasicConnectionGater, peer.ID) error) func(*world) {
	return func(w *world) {
		g, err := conngater.NewBasicConnectionGater(nil)
		w.must("NewBasicConnectionGater", err)
		h, p := w.host(options{gater: g}), w.peer(options{})
		seen := callbacks(h)
		w.must("block", block(g, p.ID()))
		w.expect("Connect", h.Connect(w.ctx(), infoOf(p)), swarm.ErrGaterDisallowedConnection)
		introduce(p, h)
		w.expect("the peer's stream", echo(w.ctx(), p, h.ID(), echoID), aFailure)
		w.expectKeptOut(h, p, seen)
		w.must("unblock", unblock(g, p.ID()))
		w.connect(h, p)
		w.expect("the peer's stream once let in", echo(w.ctx(), p, h.ID(), echoID), nil)
	}
}

// callbacks lists h's notifications, and the calls of its handler.
func callbacks(h host.Host) *journal {
	seen := notifications(h)
	h.SetStreamHandler(echoID, func(s network.Stream) {
		seen.add("handler")
		serveEcho(s)
	})
	return seen
}

func (w *world) expectKeptOut(h, p host.Host, seen *journal) {
	w.Helper()
	w.expect("connectedness", connectedness(h, p)(), network.NotConnected)
	w.await("the peer's connectedness", connectedness(p, h), network.NotConnected)
	w.expect("notifiees and handlers", seen.all(), list{})
}

// gated returns a host whose gater refuses one call, and a peer that knows where the host is.
func (w *world) gated(refused string) (h, p host.Host, g *gater) {
	p = w.peer(options{})
	g = &gater{refused: refused, peer: infoOf(p)}
	h = w.host(options{gater: g})
	introduce(p, h)
	return h, p, g
}

// A gater records its calls. A hook may be called for each of a peer's addresses, so repeats mean nothing.
type gater struct {
	refused string
	peer    peer.AddrInfo
	calls   journal
}

func (g *gater) InterceptPeerDial(id peer.ID) bool { return g.ask("PeerDial(" + g.who(id) + ")") }

func (g *gater) InterceptAddrDial(id peer.ID, addr ma.Multiaddr) bool {
	return g.ask("AddrDial(" + g.who(id) + ", " + g.listener(addr) + ")")
}

func (g *gater) InterceptAccept(c network.ConnMultiaddrs) bool {
	return g.ask("Accept(" + g.where(network.DirInbound, c) + ")")
}

func (g *gater) InterceptSecured(dir network.Direction, id peer.ID, c network.ConnMultiaddrs) bool {
	return g.ask("Secured(" + dir.String() + ", " + g.who(id) + ", " + g.where(dir, c) + ")")
}

func (g *gater) InterceptUpgraded(c network.Conn) (bool, control.DisconnectReason) {
	dir := c.Stat().Direction
	return g.ask("Upgraded(" + dir.String() + ", " + g.who(c.RemotePeer()) + ", " + g.where(dir, c) + ")"), 0
}

func (g *gater) ask(call string) bool {
	g.calls.add("%s", call)
	return call != g.refused
}

func (g *gater) who(id peer.ID) string {
	if id == g.peer.ID {
		return "peer"
	}
	return id.String()
}

func (g *gater) listener(addr ma.Multiaddr) string {
	if ma.Contains(g.peer.Addrs, addr) {
		return "listener"
	}
	return addr.String()
}

func (g *gater) where(dir network.Direction, c network.ConnMultiaddrs) string {
	far, near := c.RemoteMultiaddr(), c.LocalMultiaddr()
	switch {
	case dir == network.DirOutbound:
		return "to " + g.listener(far)
	case manet.IsIPLoopback(far) && manet.IsIPLoopback(near) && !far.Equal(near):
		return "from loopback"
	}
	return "from " + far.String() + " to " + near.String()
}
