// Package libp2phost presents a Missive node as go-libp2p's host.Host, so that
// libraries written for that, such as go-libp2p-pubsub and go-libp2p-kad-dht, run on
// it unmodified. The node's own methods keep working, on the same connections.
//
// What programs rely on in go-libp2p's host is the same here, and [Config] has the options of libp2p.New.
// docs/libp2p.md moves a program over, and lists the differences that remain.
package libp2phost

import (
	"context"
	"errors"
	"math"
	"sync"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"github.com/libp2p/go-libp2p/p2p/host/pstoremanager"
	basicconnmgr "github.com/libp2p/go-libp2p/p2p/net/connmgr"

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
	budget  *budget
	gater   gater
	manager connmgr.ConnManager // the program's, or one that only keeps tags

	ctx     context.Context // ends as the host starts to close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	close   func() error
}

var _ host.Host = (*Host)(nil)

// New returns the host for a node, which can have only one. Closing it closes the node.
func New(node *missive.Node, config Config) (*Host, error) {
	if config.ResourceManager == nil {
		config.ResourceManager = &network.NullResourceManager{}
	}
	h := &Host{node: node, bridge: hostbridge.Of(node), config: config, budget: newBudget(), gater: gater{config.ConnectionGater}}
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
	h.store, err = newStore(h)
	if err != nil {
		return nil, err
	}
	h.sweeper, err = pstoremanager.NewPeerstoreManager(h.store, h.events.bus, h.net)
	if err != nil {
		return nil, errors.Join(err, h.store.abandon())
	}
	h.manager, err = managerOf(config)
	if err != nil {
		return nil, errors.Join(err, h.store.abandon())
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.close = sync.OnceValue(h.shutDown)
	h.net.Notify(h.manager.Notifee())
	isFirst := h.bridge.Watch(&hostbridge.Watcher{
		Policy: h.net.policy(),
		Opened: h.net.opened, Closed: h.net.closed, Moved: h.net.moved, Identified: h.net.identified, Changed: h.self.changed,
	})
	if !isFirst {
		h.cancel()
		if config.ConnManager == nil {
			err = h.manager.Close()
		}
		return nil, errors.Join(errors.New("the node has a host already"), err, h.store.abandon())
	}
	h.sweeper.Start()
	h.bridge.SetVersions(config.UserAgent, config.ProtocolVersion)
	h.bridge.AcceptCircuits(h.net.isRelay)
	h.bridge.SetFallback(h.mux.match)
	h.self.start()
	for _, s := range h.bridge.Sessions() {
		h.net.adopt(s)
	}
	return h, nil
}

func managerOf(config Config) (connmgr.ConnManager, error) {
	if config.ConnManager != nil {
		return config.ConnManager, nil
	}
	return basicconnmgr.NewConnManager(math.MaxInt32, math.MaxInt32)
}

// ID returns the node's peer id.
func (h *Host) ID() peer.ID { return h.node.ID() }

// Peerstore returns a view of [Config.Peerstore] that notes which addresses are hearsay.
func (h *Host) Peerstore() peerstore.Peerstore { return h.store }

// Network returns all of the node's connections, whoever asked for them.
func (h *Host) Network() network.Network { return h.net }

// Mux returns the host's table of protocols.
func (h *Host) Mux() protocol.Switch { return h.mux }

// ConnManager returns [Config.ConnManager], or the one that stands in for nil.
func (h *Host) ConnManager() connmgr.ConnManager { return h.manager }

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

// Close closes the node, and reports what it could not deliver.
func (h *Host) Close() error { return h.close() }

func (h *Host) shutDown() error {
	h.net.stopAccepting()
	h.cancel()
	h.self.stop()
	h.net.startClosing()
	err := errors.Join(h.node.Close(), h.manager.Close())
	for _, c := range h.net.all() { // somebody else's Close of the node may be under way
		h.net.closed(c.session)
	}
	h.workers.Wait()
	return errors.Join(err, h.sweeper.Close(), h.events.close(), h.self.close(), h.store.Close(), h.config.ResourceManager.Close())
}
