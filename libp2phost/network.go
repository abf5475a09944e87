package libp2phost

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

// A hostNetwork is a network.Network: the node's sessions, as connections. Its lock is taken
// after a connection's, so no session is called under it. Nor is a hook or a scope, which may read the host.
type hostNetwork struct {
	h        *Host
	adopting sync.Mutex // taken before a connection's lock

	mu         sync.RWMutex
	admitted   map[session.Session]*conn
	changed    beacon
	byPeer     connTable
	lingering  connTable          // closed, but their streams may still be read
	notifiees  []network.Notifiee // replaced, never changed
	farthest   distance           // of any peer so far
	unreported int                // closed connections whose events have not all been emitted
	closing    bool
}

type connTable map[peer.ID][]*conn

// of returns the connections to the given peers, or to all if none is given.
func (t connTable) of(ids ...peer.ID) (conns []*conn) {
	if len(ids) == 0 {
		return slices.Concat(slices.Collect(maps.Values(t))...)
	}
	for _, id := range ids {
		conns = append(conns, t[id]...)
	}
	return conns
}

func (t connTable) remove(c *conn) {
	id := c.RemotePeer()
	t[id] = slices.DeleteFunc(t[id], func(other *conn) bool { return other == c })
	if len(t[id]) == 0 {
		delete(t, id)
	}
}

func newNetwork(h *Host) *hostNetwork {
	return &hostNetwork{h: h, admitted: map[session.Session]*conn{}, byPeer: connTable{}, lingering: connTable{}}
}

// changes returns a channel that is closed when a connection next opens, moves or closes.
func (n *hostNetwork) changes() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.changed.next()
}

func (n *hostNetwork) identified(s session.Session, info identify.Info) {
	if c := n.find(s); c != nil {
		c.onIdentified(info)
	}
}

func (n *hostNetwork) lookUp(s session.Session) *conn {
	for _, c := range n.byPeer[s.Identity().Peer] {
		if c.session == s {
			return c
		}
	}
	return nil
}

// find returns the connection of a session, or nil if that is over.
func (n *hostNetwork) find(s session.Session) *conn {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.lookUp(s)
}

func (n *hostNetwork) all() []*conn {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byPeer.of()
}

func (n *hostNetwork) to(id peer.ID) []*conn {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byPeer.of(id)
}

func (n *hostNetwork) farthestPeer() distance {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.farthest
}

func (n *hostNetwork) currentNotifiees() []network.Notifiee {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.notifiees
}

func exported(conns []*conn) []network.Conn {
	all := make([]network.Conn, len(conns))
	for i, c := range conns {
		all[i] = c
	}
	return all
}

func (n *hostNetwork) Conns() []network.Conn { return exported(n.all()) }

func (n *hostNetwork) ConnsToPeer(id peer.ID) []network.Conn { return exported(n.to(id)) }

func (n *hostNetwork) Peers() []peer.ID {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Keys(n.byPeer))
}

func (n *hostNetwork) Connectedness(id peer.ID) network.Connectedness {
	n.mu.RLock()
	defer n.mu.RUnlock()
	state := network.NotConnected
	for _, c := range n.byPeer[id] {
		if !c.isLimited() {
			return network.Connected
		}
		state = network.Limited
	}
	return state
}

func (n *hostNetwork) Notify(notifiee network.Notifiee) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.notifiees, notifiee) {
		n.notifiees = append(slices.Clip(n.notifiees), notifiee)
	}
}

func (n *hostNetwork) StopNotify(notifiee network.Notifiee) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.notifiees = slices.DeleteFunc(slices.Clone(n.notifiees), func(other network.Notifiee) bool { return other == notifiee })
}

func (n *hostNetwork) DialPeer(ctx context.Context, id peer.ID) (network.Conn, error) {
	c, _, err := n.h.connect(ctx, id, nil)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (n *hostNetwork) NewStream(ctx context.Context, id peer.ID) (network.Stream, error) {
	c, err := n.h.connForStream(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.NewStream(ctx)
}

func (n *hostNetwork) CanDial(id peer.ID, addr ma.Multiaddr) bool {
	return n.h.refusal(id, addr) == nil
}

func (n *hostNetwork) ClosePeer(id peer.ID) error {
	n.startClosing(id)
	return n.h.node.Disconnect(id)
}

func (n *hostNetwork) Close() error { return n.h.Close() }

func (n *hostNetwork) LocalPeer() peer.ID { return n.h.ID() }

func (n *hostNetwork) Peerstore() peerstore.Peerstore { return n.h.store }

func (n *hostNetwork) ResourceManager() network.ResourceManager { return n.h.config.ResourceManager }

func (n *hostNetwork) SetStreamHandler(network.StreamHandler) {
	n.h.bridge.Logger().Warn("the network's stream handler will never be called, for every stream has a protocol")
}
