package libp2phost

import (
	"cmp"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
)

// A gater is Config.ConnectionGater as a session.Gater. Without one it passes everything.
type gater struct{ hooks connmgr.ConnectionGater }

func verdict(allowed bool) error {
	if !allowed {
		return errGated
	}
	return nil
}

func (g gater) CheckPeer(id peer.ID) error {
	return verdict(g.hooks == nil || g.hooks.InterceptPeerDial(id))
}

func (g gater) CheckAddr(id peer.ID, addr ma.Multiaddr) error {
	return verdict(g.hooks == nil || g.hooks.InterceptAddrDial(id, addr))
}

func (g gater) CheckAccepted(local, remote ma.Multiaddr) error {
	return verdict(g.hooks == nil || g.hooks.InterceptAccept(endpoints{local, remote}))
}

func (g gater) CheckSecured(id session.Identity) error {
	return verdict(g.hooks == nil || g.hooks.InterceptSecured(direction(id.Outbound), id.Peer, endpoints{id.Local, id.Remote}))
}

func (g gater) checkUpgraded(c *conn) error {
	if g.hooks == nil {
		return nil
	}
	allowed, _ := g.hooks.InterceptUpgraded(c) // go-libp2p has no use for the reason either
	return verdict(allowed)
}

// checkLate asks about the steps that a connection has taken before there was a host.
func (g gater) checkLate(id session.Identity) error {
	if id.Outbound {
		return cmp.Or(g.CheckPeer(id.Peer), g.CheckAddr(id.Peer, netaddr.Spell(id.Remote)), g.CheckSecured(id))
	}
	return cmp.Or(g.CheckAccepted(id.Local, id.Remote), g.CheckSecured(id))
}

// endpoints is a network.ConnMultiaddrs.
type endpoints struct{ local, remote ma.Multiaddr }

func (e endpoints) LocalMultiaddr() ma.Multiaddr { return netaddr.Spell(e.local) }

func (e endpoints) RemoteMultiaddr() ma.Multiaddr { return netaddr.Spell(e.remote) }
