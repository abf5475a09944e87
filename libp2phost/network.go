package libp2phost

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

// maxUnreported bounds the closed connections whose events wait for a slow subscriber.
// Beyond it, new ones are closed.
const maxUnreported = 4096

var errNoProtocol = fmt.Errorf("%w: a stream needs a protocol; use the host's NewStream", errors.ErrUnsupported)

// A hostNetwork is a network.Network: the node's sessions, as connections. Its lock is taken
// after a connection's, so no session is called under it.
type hostNetwork struct {
	h *Host

	mu         sync.RWMutex
	byPeer     map[peer.ID][]*conn
	notifiees  []network.Notifiee // replaced, never changed
	farthest   distance           // of any peer so far
	unreported int                // closed connections whose events have not all been emitted
	closing    bool
}

func newNetwork(h *Host) *hostNetwork { return &hostNetwork{h: h, byPeer: map[peer.ID][]*conn{}} }

// adopt takes on the sessions that are older than the host. One that has no path is left to moved.
func (n *hostNetwork) adopt() {
	for _, s := range n.h.bridge.Sessions() {
		for n.h.bridge.IsUsable(s) { // again if it has lost a path and found another meanwhile
			n.opened(s)
			if n.h.bridge.IsUsable(s) {
				break
			}
			n.closed(s)
		}
	}
}

func (n *hostNetwork) opened(s session.Session) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.closing || n.lookUp(s) != nil:
	case n.unreported >= maxUnreported:
		n.h.bridge.Drop(drop.SlowSubscriber)
		n.h.workers.Go(func() { _ = shutDown(s) }) // it has had no time to be given work
	default:
		c := newConn(n.h, s)
		n.byPeer[c.RemotePeer()] = append(n.byPeer[c.RemotePeer()], c)
		n.farthest = max(n.farthest, c.distance())
		n.h.workers.Go(func() {
			n.h.events.follow(c)
			n.mu.Lock()
			defer n.mu.Unlock()
			n.unreported--
		})
	}
}

// moved leaves a connection as it was while its session has no path, for its streams live on.
func (n *hostNetwork) moved(s session.Session) {
	if s.Identity().Detached {
		return
	}
	n.opened(s) // in case it is older than the host
	n.mu.Lock()
	defer n.mu.Unlock()
	if c := n.lookUp(s); c != nil {
		n.farthest = max(n.farthest, c.distance())
		signal(c.moved)
	}
}

func (n *hostNetwork) closed(s session.Session) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, id := n.lookUp(s), s.Identity().Peer
	if c == nil {
		return
	}
	n.byPeer[id] = slices.DeleteFunc(n.byPeer[id], func(other *conn) bool { return other == c })
	if len(n.byPeer[id]) == 0 {
		delete(n.byPeer, id)
	}
	n.unreported++
	c.ended()
}

func (n *hostNetwork) identified(s session.Session, info identify.Info) {
	if c := n.find(s); c != nil {
		c.onIdentified(info)
	}
}

func (n *hostNetwork) stopAccepting() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closing = true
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

// await is find for a session that may be new: the node calls its watcher a moment after
// it starts to hand a session out.
func (n *hostNetwork) await(s session.Session) *conn {
	for n.find(s) == nil && n.h.ctx.Err() == nil && n.h.bridge.IsUsable(s) {
		runtime.Gosched()
	}
	return n.find(s)
}

func (n *hostNetwork) all() []*conn {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(n.byPeer))...)
}

func (n *hostNetwork) to(id peer.ID) []*conn {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Clone(n.byPeer[id])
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
		if !c.isRelayed() {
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
	c, err := n.h.connect(ctx, id)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (n *hostNetwork) CanDial(_ peer.ID, addr ma.Multiaddr) bool {
	if len(addr) > 0 && addr[0].Code() == ma.P_DNSADDR {
		return true
	}
	return n.h.bridge.CanDial(addr)
}

func (n *hostNetwork) ClosePeer(id peer.ID) error {
	for _, c := range n.to(id) {
		c.leave()
	}
	return n.h.node.Disconnect(id)
}

func (n *hostNetwork) Close() error { return n.h.Close() }

func (n *hostNetwork) LocalPeer() peer.ID { return n.h.ID() }

func (n *hostNetwork) Peerstore() peerstore.Peerstore { return n.h.store }

func (*hostNetwork) ResourceManager() network.ResourceManager { return &network.NullResourceManager{} }

func (*hostNetwork) NewStream(context.Context, peer.ID) (network.Stream, error) {
	return nil, errNoProtocol
}

func (n *hostNetwork) SetStreamHandler(network.StreamHandler) {
	n.h.bridge.Logger().Warn("the network's stream handler will never be called, for every stream has a protocol")
}
