package libp2phost

// How a session becomes a connection, and when it is given up. The node asks admit before it opens one:
//
//	admit ──▶ admitted ──opened──▶ in byPeer ──closed──▶ unreported, until its last event
//	             └──undo──▶ forgotten, which is also how a single stream's ends

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

const (
	// maxUnreported bounds the closed connections whose events wait for a slow subscriber.
	// Beyond it, new ones are refused.
	maxUnreported = 4096
	// keptPeers is how many go-libp2p's default connection manager never trims.
	keptPeers = 160
)

func (n *hostNetwork) policy() session.Policy {
	p := session.Policy{Admit: n.admit, Keeps: n.keeps}
	if n.h.gater.hooks != nil {
		p.Gater = n.h.gater
	}
	return p
}

// admit makes a session's connection, if the resource manager and the gater allow it.
func (n *hostNetwork) admit(s session.Session, steps []route.Step) (undo func(), err error) {
	c := newConn(n.h, s, steps)
	c.scope, err = openScope(n.h.config.ResourceManager, c)
	if err != nil {
		return nil, also(err, missive.ErrLimit)
	}
	err = n.h.gater.checkUpgraded(c)
	if err == nil {
		err = n.expect(c)
	}
	if err != nil {
		c.scope.Done()
		return nil, err
	}
	return func() {
		c.scope.Done()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.admitted, s)
	}, nil
}

func openScope(manager network.ResourceManager, c *conn) (network.ConnManagementScope, error) {
	remote := c.RemoteMultiaddr()
	hasSocket := netaddr.Has(remote, ma.P_TCP) && !netaddr.IsRelayed(remote)
	scope, err := manager.OpenConnection(direction(c.identity.Outbound), hasSocket, remote)
	if err != nil {
		return nil, err
	}
	if err := scope.SetPeer(c.RemotePeer()); err != nil {
		scope.Done()
		return nil, err
	}
	return scope, nil
}

func (n *hostNetwork) expect(c *conn) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unreported >= maxUnreported {
		n.h.bridge.Drop(drop.SlowSubscriber)
		return fmt.Errorf("%w: the events of %d connections wait for a subscriber", missive.ErrLimit, maxUnreported)
	}
	n.admitted[c.session] = c
	return nil
}

func (n *hostNetwork) opened(s session.Session) {
	if refused := n.enlist(s); refused != nil {
		refused.scope.Done()
	}
}

// enlist lists a session's connection and starts its events. It returns one that has come too late.
func (n *hostNetwork) enlist(s session.Session) (refused *conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.admitted[s]
	delete(n.admitted, s)
	switch {
	case n.closing:
		return c
	case c == nil:
		n.h.workers.Go(func() { n.adopt(s) })
	default:
		n.byPeer[c.RemotePeer()] = append(n.byPeer[c.RemotePeer()], c)
		n.farthest = max(n.farthest, c.distance())
		n.changed.fire()
		n.h.budget.forgive(c.RemotePeer())
		n.h.workers.Go(func() {
			n.h.events.follow(c)
			n.mu.Lock()
			defer n.mu.Unlock()
			n.unreported--
		})
	}
	return nil
}

// adopt takes on a session that is older than the host. One that has no path is left to moved.
func (n *hostNetwork) adopt(s session.Session) {
	n.adopting.Lock()
	defer n.adopting.Unlock()
	for n.h.bridge.IsUsable(s) && !n.knows(s) { // again if it has lost a path and found another meanwhile
		err := n.h.gater.checkLate(s.Identity())
		if err == nil {
			_, err = n.admit(s, s.Stats().Steps)
		}
		switch {
		case errors.Is(err, errGated):
			n.h.bridge.Drop(drop.Gated)
			s.CloseWithCode(uint32(network.ConnGated))
			return
		case err != nil:
			n.h.bridge.Drop(drop.ConnLimit)
			s.CloseWithCode(uint32(network.ConnResourceLimitExceeded))
			return
		}
		n.opened(s)
		if !n.h.bridge.IsUsable(s) {
			n.closed(s)
		}
	}
}

// knows reports whether a session has been admitted, or is never to be.
func (n *hostNetwork) knows(s session.Session) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.closing || n.admitted[s] != nil || n.lookUp(s) != nil
}

// await is find for a session that may be new: the node calls its watcher a moment after
// it starts to hand a session out.
func (n *hostNetwork) await(s session.Session) *conn {
	for n.find(s) == nil && n.h.ctx.Err() == nil && n.h.bridge.IsUsable(s) {
		runtime.Gosched()
	}
	return n.find(s)
}

// moved leaves a connection as it was while its session has no path, for its streams live on.
func (n *hostNetwork) moved(s session.Session) {
	if s.Identity().Detached {
		return
	}
	c := n.find(s)
	if c == nil { // it is older than the host
		n.opened(s)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.farthest = max(n.farthest, c.distance())
	n.changed.fire()
	signal(c.moved)
}

func (n *hostNetwork) closed(s session.Session) {
	if c := n.delist(s); c != nil {
		c.ended()
	}
}

// delist returns a session's connection, if that was still listed.
func (n *hostNetwork) delist(s session.Session) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, id := n.lookUp(s), s.Identity().Peer
	if c == nil {
		return nil
	}
	c.delisted.Store(true)
	n.byPeer.remove(c)
	n.lingering[id] = append(n.lingering[id], c)
	time.AfterFunc(closeLinger, func() {
		c.leave()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.lingering.remove(c)
	})
	n.unreported++
	n.changed.fire()
	return c
}

// startClosing lets go of the streams that the node would otherwise wait for: the given peers', or everybody's.
func (n *hostNetwork) startClosing(ids ...peer.ID) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	for _, c := range n.byPeer.of(ids...) {
		c.startClosing()
	}
	for _, c := range n.lingering.of(ids...) {
		c.leave()
	}
}

func (n *hostNetwork) stopAccepting() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closing = true
}

// keeps leaves it to the program's connection manager to close idle connections. If there is none,
// the node does so for the peers that go-libp2p's default would be free to trim.
func (n *hostNetwork) keeps(s session.Session) bool {
	id := s.Identity().Peer
	n.mu.RLock()
	peers := len(n.byPeer)
	n.mu.RUnlock()
	return n.h.config.ConnManager != nil || peers <= keptPeers || n.h.manager.IsProtected(id, "") || n.isRelay(id)
}

// isRelay reports whether the program has spoken to a peer as its relay, and so may have reserved there.
func (n *hostNetwork) isRelay(id peer.ID) bool {
	return slices.ContainsFunc(n.to(id), func(c *conn) bool { return c.askedToRelay.Load() })
}
