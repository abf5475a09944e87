// Package inside lets package libp2phost work with a node's connections one by one,
// which the node's own API has no word for.
package inside

import (
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

// A Watcher hears all of a node's news, with none dropped, and takes over identifying
// its peers. Its functions may be called under a connection's lock, and must not block.
type Watcher struct {
	Opened, Closed func(session.Session)
	Identified     func(session.Session, identify.Info)
	// Changed says that the node's own protocols or addresses are different.
	Changed func()
}

// Parts are a node's workings.
type Parts struct {
	Env      *session.Env
	Peers    *peers.Table
	Identify *identify.Service
	// Watch sets the node's one watcher. It reports false if there is one already.
	Watch func(*Watcher) bool
	// Handle is Node.HandleStream.
	Handle func(protocol string, h *session.Handler)
	// Spell writes a connection's address as users do.
	Spell func(ma.Multiaddr) ma.Multiaddr
}

// Of returns the parts of a *missive.Node. The root package sets it.
var Of func(node interface{ ID() peer.ID }) Parts
