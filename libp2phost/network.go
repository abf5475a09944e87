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
	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

// maxUntold bounds the closed connections whose news waits for a slow subscriber.
// Beyond it, new ones are closed.
const maxUntold = 4096

var errNoProtocol = fmt.Errorf("%w: a stream needs a protocol; use the host's NewStream", errors.ErrUnsupported)

// links is a network.Network: the node's sessions, as connections. Its lock is taken
// after a connection's, so no session is called under it.
type links struct {
	h *Host

	mu        sync.RWMutex
	byPeer    map[peer.ID][]*conn
	notifiees []network.Notifiee // replaced, never changed
	farthest  distance           // of any peer so far
	untold    int
	refusing  bool
}

func newLinks(h *Host) *links { return &links{h: h, byPeer: map[peer.ID][]*conn{}} }

// adopt takes on the sessions that are older than the host.
func (l *links) adopt() {
	for _, s := range l.h.parts.Peers.Sessions() {
		l.opened(s)
		if !l.usable(s) {
			l.closed(s)
		}
	}
}

func (l *links) opened(s session.Session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.refusing || l.lookUp(s) != nil:
	case l.untold >= maxUntold:
		l.h.parts.Env.Router.Drop(drop.SlowSubscriber)
		l.h.workers.Go(func() { _ = shutDown(s) }) // it has had no time to be given work
	default:
		c := newConn(l.h, s)
		l.byPeer[c.RemotePeer()] = append(l.byPeer[c.RemotePeer()], c)
		l.farthest = max(l.farthest, c.distance())
		l.h.workers.Go(func() {
			l.h.news.follow(c)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.untold--
		})
	}
}

func (l *links) closed(s session.Session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, id := l.lookUp(s), s.Identity().Peer
	if c == nil {
		return
	}
	l.byPeer[id] = slices.DeleteFunc(l.byPeer[id], func(other *conn) bool { return other == c })
	if len(l.byPeer[id]) == 0 {
		delete(l.byPeer, id)
	}
	l.untold++
	c.ended()
}

func (l *links) identified(s session.Session, info identify.Info) {
	if c := l.find(s); c != nil {
		c.hear(info)
	}
}

func (l *links) refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusing = true
}

func (l *links) lookUp(s session.Session) *conn {
	for _, c := range l.byPeer[s.Identity().Peer] {
		if c.session == s {
			return c
		}
	}
	return nil
}

// find returns the connection of a session, or nil if that is over.
func (l *links) find(s session.Session) *conn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.lookUp(s)
}

// await is find for a session that may be new: the node tells of one a moment after
// it starts to hand it out.
func (l *links) await(s session.Session) *conn {
	for l.find(s) == nil && l.h.ctx.Err() == nil && l.usable(s) {
		runtime.Gosched()
	}
	return l.find(s)
}

func (l *links) usable(s session.Session) bool {
	return slices.Contains(l.h.parts.Peers.Sessions(s.Identity().Peer), s)
}

func (l *links) all() []*conn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(l.byPeer))...)
}

func (l *links) to(id peer.ID) []*conn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.byPeer[id])
}

func (l *links) horizon() distance {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.farthest
}

func (l *links) listeners() []network.Notifiee {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.notifiees
}

func exported(conns []*conn) []network.Conn {
	all := make([]network.Conn, len(conns))
	for i, c := range conns {
		all[i] = c
	}
	return all
}

func (l *links) Conns() []network.Conn { return exported(l.all()) }

func (l *links) ConnsToPeer(id peer.ID) []network.Conn { return exported(l.to(id)) }

func (l *links) Peers() []peer.ID {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Keys(l.byPeer))
}

func (l *links) Connectedness(id peer.ID) network.Connectedness {
	l.mu.RLock()
	defer l.mu.RUnlock()
	state := network.NotConnected
	for _, c := range l.byPeer[id] {
		if !c.relayed {
			return network.Connected
		}
		state = network.Limited
	}
	return state
}

func (l *links) Notify(n network.Notifiee) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.notifiees, n) {
		l.notifiees = append(slices.Clip(l.notifiees), n)
	}
}

func (l *links) StopNotify(n network.Notifiee) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notifiees = slices.DeleteFunc(slices.Clone(l.notifiees), func(other network.Notifiee) bool { return other == n })
}

func (l *links) DialPeer(ctx context.Context, id peer.ID) (network.Conn, error) {
	c, err := l.h.connect(ctx, id)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (l *links) CanDial(_ peer.ID, addr ma.Multiaddr) bool {
	if len(addr) > 0 && addr[0].Code() == ma.P_DNSADDR {
		return true
	}
	_, err := l.h.parts.Env.Router.Plan(addr, peers.Secured)
	return err == nil
}

func (l *links) ClosePeer(id peer.ID) error {
	for _, c := range l.to(id) {
		c.leave()
	}
	return l.h.node.Disconnect(id)
}

func (l *links) Close() error { return l.h.Close() }

func (l *links) LocalPeer() peer.ID { return l.h.ID() }

func (l *links) Peerstore() peerstore.Peerstore { return l.h.store }

func (l *links) ListenAddresses() []ma.Multiaddr { return l.h.Addrs() }

func (l *links) InterfaceListenAddresses() ([]ma.Multiaddr, error) { return l.h.Addrs(), nil }

func (*links) ResourceManager() network.ResourceManager { return &network.NullResourceManager{} }

func (*links) Listen(...ma.Multiaddr) error {
	return fmt.Errorf("%w: listeners are set in the node's Config", errors.ErrUnsupported)
}

func (*links) NewStream(context.Context, peer.ID) (network.Stream, error) { return nil, errNoProtocol }

func (l *links) SetStreamHandler(network.StreamHandler) {
	l.h.parts.Env.Logger.Warn("the network's stream handler will never be called, for every stream has a protocol")
}
