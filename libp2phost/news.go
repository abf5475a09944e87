package libp2phost

// Events are the real contract with pubsub and the DHT: they learn of peers in no
// other way, and read the peerstore when they hear, so that is written first.

import (
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

const (
	maxOwnAddrs  = 32  // kept of those that a peer gives for itself
	maxProtocols = 128 // the peerstore's limit for one peer
	maxAsks      = 3
)

// news keeps the peerstore true, and emits the host's events.
type news struct {
	h        *Host
	bus      event.Bus
	emitters []event.Emitter
	err      error // of making them

	connectedness  func(event.EvtPeerConnectednessChanged)
	identified     func(event.EvtPeerIdentificationCompleted)
	unidentified   func(event.EvtPeerIdentificationFailed)
	theirProtocols func(event.EvtPeerProtocolsUpdated)
	ourProtocols   func(event.EvtLocalProtocolsUpdated)
	ourAddrs       func(event.EvtLocalAddressesUpdated)
	reachability   func(event.EvtLocalReachabilityChanged)

	mu    sync.Mutex // keeps the news of a peer's connections in order
	state map[peer.ID]network.Connectedness

	stale chan struct{} // says that self may be out of date
	self  self
}

func newNews(h *Host, bus event.Bus) (*news, error) {
	n := &news{h: h, bus: bus, state: map[peer.ID]network.Connectedness{}, stale: make(chan struct{}, 1)}
	emitter(n, &n.connectedness)
	emitter(n, &n.identified)
	emitter(n, &n.unidentified)
	emitter(n, &n.theirProtocols)
	emitter(n, &n.ourProtocols)
	emitter(n, &n.ourAddrs, eventbus.Stateful)
	emitter(n, &n.reachability, eventbus.Stateful)
	return n, n.err
}

func emitter[E any](n *news, emit *func(E), options ...event.EmitterOpt) {
	e, err := n.bus.Emitter(new(E), options...)
	n.emitters, n.err = append(n.emitters, e), errors.Join(n.err, err)
	*emit = func(evt E) { _ = e.Emit(evt) } // fails only once closed
}

func (n *news) close() (err error) {
	for _, e := range n.emitters {
		err = errors.Join(err, e.Close())
	}
	return err
}

// follow tells the story of one connection.
func (n *news) follow(c *conn) {
	h := n.h
	h.workers.Go(func() { n.identify(c) })
	if err := h.store.AddPubKey(c.RemotePeer(), c.identity.Key); err != nil {
		h.parts.Env.Logger.Debug("the peerstore refused a key", "peer", c.RemotePeer(), "error", err)
	}
	for _, listener := range h.net.listeners() {
		listener.Connected(h.net, c)
	}
	close(c.announced)
	n.tellConnectedness(c.RemotePeer(), true)
	for first := true; ; first = false {
		select {
		case <-c.spoke:
			n.tellIdentity(c, c.said.Load(), first)
		case <-c.over:
			n.tellConnectedness(c.RemotePeer(), false)
			for _, listener := range h.net.listeners() {
				listener.Disconnected(h.net, c)
			}
			return
		}
	}
}

// identify asks the peer about itself, which also subscribes to its pushes. If a push
// crosses the answer, nothing says which is the newer, so it asks again.
func (n *news) identify(c *conn) {
	for range maxAsks {
		before := c.sayings.Load()
		_, err := n.h.parts.Identify.Ask(n.h.ctx, c.session)
		if err != nil && !errors.Is(err, session.ErrGone) && n.h.ctx.Err() == nil {
			n.unidentified(event.EvtPeerIdentificationFailed{Peer: c.RemotePeer(), Reason: err})
		}
		if err != nil || c.sayings.Load() == before+1 {
			return
		}
	}
}

// tellConnectedness tells of a change. It also tells of a peer that has gone before its
// arrival was told, for only that has the peerstore and the libraries forget it.
func (n *news) tellConnectedness(id peer.ID, arriving bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	was, is := n.state[id], n.h.net.Connectedness(id)
	n.state[id] = is
	if is == network.NotConnected {
		delete(n.state, id)
		n.h.store.UpdateAddrs(id, peerstore.ConnectedAddrTTL, peerstore.RecentlyConnectedAddrTTL)
	}
	if is != was || arriving && is == network.NotConnected {
		n.connectedness(event.EvtPeerConnectednessChanged{Peer: id, Connectedness: is})
	}
}

func (n *news) tellIdentity(c *conn, info *identify.Info, first bool) {
	id, store := c.RemotePeer(), n.h.store
	addrs := slices.DeleteFunc(slices.Clone(info.ListenAddrs), func(addr ma.Multiaddr) bool { return !plausible(addr, c.distance()) })
	addrs = addrs[:min(len(addrs), maxOwnAddrs)]
	protocols := protocol.ConvertFromStrings(info.Protocols)

	n.mu.Lock()
	defer n.mu.Unlock()
	if c.identity.Outbound {
		store.replaceOwn(id, append(slices.Clip(addrs), c.RemoteMultiaddr()))
	} else {
		store.replaceOwn(id, addrs)
	}
	old, err := store.GetProtocols(id)
	err = errors.Join(err, store.SetProtocols(id, protocols[:min(len(protocols), maxProtocols)]...), store.Put(id, "AgentVersion", info.Agent))
	if err != nil {
		n.h.parts.Env.Logger.Debug("the peerstore refused what a peer said", "peer", id, "error", err)
	}
	if added, removed := missing(protocols, old), missing(old, protocols); !first && len(added)+len(removed) > 0 {
		n.theirProtocols(event.EvtPeerProtocolsUpdated{Peer: id, Added: added, Removed: removed})
	}
	n.identified(event.EvtPeerIdentificationCompleted{
		Peer: id, Conn: c, ListenAddrs: addrs, Protocols: protocols,
		SignedPeerRecord: info.SignedRecord, AgentVersion: info.Agent, ObservedAddr: info.ObservedAddr,
	})
}

// missing returns those of some that are not among others.
func missing(some, others []protocol.ID) []protocol.ID {
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Clone(some), func(id protocol.ID) bool {
		_, found := slices.BinarySearch(others, id)
		return found
	})
}
