package missive

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/inside"
	"github.com/missive/missive/internal/session"
)

func init() {
	inside.Of = func(node interface{ ID() peer.ID }) inside.Parts {
		n := node.(*Node)
		return inside.Parts{
			Env: &n.env, Peers: n.peers, Identify: &n.identify, Spell: spell,
			Watch:  func(w *inside.Watcher) bool { return n.watcher.CompareAndSwap(nil, w) },
			Handle: func(protocol string, h *session.Handler) { n.register(protocol, h, nil) },
		}
	}
}
