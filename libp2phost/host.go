// Package libp2phost presents a Missive node as go-libp2p's host.Host, so that
// libraries written for that, such as go-libp2p-pubsub and go-libp2p-kad-dht, run on
// it unmodified. The node's own methods keep working, on the same connections.
//
// It differs from go-libp2p's host in these ways:
//
//   - Nothing waits for identify. A peer's protocols and addresses reach the peerstore
//     a round trip after Connect returns, with event.EvtPeerIdentificationCompleted.
//   - So if NewStream is given one protocol, and the peer is not yet identified, a
//     refusal shows at the first Read.
//   - Addresses count as unverified, and are dialled with care: see [Config.Hearsay].
//   - A connection to a Missive node moves between paths, with its streams. Its addresses
//     and whether it is limited then change, which events report and notifiees are not told.
//   - The node's Config sets its listeners and limits. There is no resource manager,
//     no stream without a protocol, and no error code on a reset.
package libp2phost

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"github.com/libp2p/go-libp2p/p2p/host/pstoremanager"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
)

// A Host is a node as a host.Host.
type Host struct {
	node    *missive.Node
	bridge  hostbridge.Node
	config  Config
	store   *store
	sweeper *pstoremanager.PeerstoreManager
	net     *hostNetwork
	mux     *mux
	events  *events
	self    *self
	budget  budget

	ctx     context.Context // ends as the host starts to close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	close   func() error
}

var _ host.Host = (*Host)(nil)

// New returns the host for a node, which can have only one. Closing it closes the node.
func New(node *missive.Node, config Config) (*Host, error) {
	if config.ConnManager == nil {
		config.ConnManager = connmgr.NullConnMgr{}
	}
	h := &Host{node: node, bridge: hostbridge.Of(node), config: config}
	h.net = newNetwork(h)
	h.mux = newMux(h)
	var err error
	h.events, err = newEvents(h, eventbus.NewBus())
	if err != nil {
		return nil, err
	}
	h.self, err = newSelf(h)
	if err != nil {
		return nil, err
	}
	h.store, err = newStore(node)
	if err != nil {
		return nil, err
	}
	h.sweeper, err = pstoremanager.NewPeerstoreManager(h.store, h.events.bus, h.net)
	if err != nil {
		return nil, errors.Join(err, h.store.Close())
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.close = sync.OnceValue(h.shutDown)
	h.net.Notify(config.ConnManager.Notifee())
	isFirst := h.bridge.Watch(&hostbridge.Watcher{
		Opened: h.net.opened, Closed: h.net.closed, Moved: h.net.moved, Identified: h.net.identified, Changed: h.self.changed,
	})
	if !isFirst {
		h.cancel()
		return nil, errors.Join(errors.New("the node has a host already"), h.store.Close())
	}
	h.sweeper.Start()
	h.bridge.SetFallback(h.mux.match)
	h.self.start()
	h.net.adopt()
	return h, nil
}

// ID returns the node's peer id.
func (h *Host) ID() peer.ID { return h.node.ID() }

// Peerstore returns the host's peerstore, which is in memory.
func (h *Host) Peerstore() peerstore.Peerstore { return h.store }

// Network returns all of the node's connections, whoever asked for them.
func (h *Host) Network() network.Network { return h.net }

// Mux returns the host's table of protocols.
func (h *Host) Mux() protocol.Switch { return h.mux }

// ConnManager returns [Config.ConnManager].
func (h *Host) ConnManager() connmgr.ConnManager { return h.config.ConnManager }

// EventBus returns the bus on which the host reports peers' connectedness,
// identification and protocols, and its own addresses, protocols and reachability.
func (h *Host) EventBus() event.Bus { return h.events.bus }

// SetStreamHandler serves a protocol's streams, in place of any earlier handler. Like
// Node.Handle, it panics on a name that cannot be a protocol's.
func (h *Host) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.mux.AddHandler(id, forStreams(handler))
}

// SetStreamHandlerMatch also serves the protocols that match. Match must be quick,
// and must not call the host or the node.
func (h *Host) SetStreamHandlerMatch(id protocol.ID, match func(protocol.ID) bool, handler network.StreamHandler) {
	h.mux.AddHandlerWithFunc(id, match, forStreams(handler))
}

// RemoveStreamHandler stops serving a protocol.
func (h *Host) RemoveStreamHandler(id protocol.ID) { h.mux.RemoveHandler(id) }

// Connect adds a peer's addresses to the peerstore, and dials what that holds unless
// there is a connection. It never calls the node's Config.FindPeer, for a DHT's every
// dead peer would then start another look-up.
func (h *Host) Connect(ctx context.Context, to peer.AddrInfo) error {
	h.store.AddAddrs(to.ID, to.Addrs, peerstore.TempAddrTTL)
	_, err := h.connect(ctx, to.ID)
	return err
}

// Find is for the node's Config.FindPeer. It looks a peer up, connects with the care
// that unverified addresses call for, and returns the address that worked.
func (h *Host) Find(ctx context.Context, in routing.PeerRouting, id peer.ID) ([]ma.Multiaddr, error) {
	found, err := in.FindPeer(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", id, err)
	}
	h.store.AddAddrs(id, found.Addrs, peerstore.TempAddrTTL)
	c, err := h.connect(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.dialled(), nil
}

// Close closes the node, and reports what it could not deliver.
func (h *Host) Close() error { return h.close() }

func (h *Host) shutDown() error {
	h.net.stopAccepting()
	h.cancel()
	h.self.stop()
	for _, c := range h.net.all() {
		c.leave()
	}
	err := errors.Join(h.node.Close(), h.config.ConnManager.Close())
	for _, c := range h.net.all() { // somebody else's Close of the node may be under way
		h.net.closed(c.session)
	}
	h.workers.Wait()
	return errors.Join(err, h.sweeper.Close(), h.events.close(), h.self.close(), h.store.Close())
}
