// Package mesh joins nodes into a self-organising cluster, in which each keeps links to
// a few neighbours and reaches the rest through them.
//
// Make a [Mesh] on a node, open its channels, and call [Mesh.Join] with the address of
// any member. A [Channel] has three kinds of message: gossip, which keeps a mergeable
// [State] the same everywhere; unicast, to one member; and broadcast, to all.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/backlog"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/seen"
	"github.com/missive/missive/mesh/internal/wire"
)

// MaxMessageSize is 1 MiB. It bounds a unicast, a broadcast, an update, and each part of a snapshot.
const MaxMessageSize = wire.MaxPayload

const (
	maxHops = 64
	// closeTimeout bounds each half of Close: the goodbye, and the wait for callbacks.
	closeTimeout = 2 * time.Second
)

// ErrNoRoute means that a unicast's destination is not another member. Other conditions
// are the node's: a refused Join is [missive.ErrNotAdmitted], a closed mesh or channel
// [missive.ErrClosed], and a full queue [missive.ErrLimit].
var ErrNoRoute = errors.New("no route")

var errClosed = fmt.Errorf("the mesh is %w", missive.ErrClosed)

// A Mesh is one node's part in a mesh. It is safe for concurrent use, also from inside
// its handlers.
type Mesh struct {
	node      *missive.Node
	config    Config
	protocol  string
	tag       graph.Tag
	publicKey []byte
	purposes  struct{ record, unicast, broadcast wire.Purpose }

	unicasts, broadcasts *sequence

	ctx     context.Context
	cancel  context.CancelFunc
	wakeup  chan struct{}  // wakes maintain
	linked  sync.WaitGroup // links' readers
	running sync.WaitGroup // all other goroutines

	mu          sync.Mutex
	closed      bool
	self        self
	table       *graph.Table
	progress    chan struct{} // closed and replaced after each survey and dial
	links       map[graph.Tag]*link
	dialer      dialer
	channels    map[string]*Channel
	origins     origins
	relayed     seen.Hashes // gossip that we passed on, having no state to merge it into
	subscribers map[*backlog.Queue[Event]]struct{}
	missing     map[peer.ID]time.Time // members out of reach, and when each is to be reported as Left

	dropsMu sync.Mutex
	drops   map[string]uint64
}

// openMeshes holds the key of each open mesh. A second mesh with the same key would
// replace the first one's stream handler, with no error.
var openMeshes sync.Map

type meshKey struct {
	node *missive.Node
	name string
}

// New starts a mesh whose only member is node. Others may join it at once. A node can
// be in one mesh of each name at a time.
func New(node *missive.Node, config Config) (*Mesh, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		node: node, config: config, protocol: "/missive/mesh/1/" + config.Name, tag: graph.TagOf(node.ID()),
		unicasts: newSequence(), broadcasts: newSequence(), origins: newOrigins(),
		wakeup: make(chan struct{}, 1), progress: make(chan struct{}),
		links: map[graph.Tag]*link{}, channels: map[string]*Channel{},
		subscribers: map[*backlog.Queue[Event]]struct{}{}, missing: map[peer.ID]time.Time{}, drops: map[string]uint64{},
		dialer: dialer{contacts: map[peer.ID]*contact{}, dialing: map[peer.ID]bool{}},
	}
	m.purposes.record = wire.NewPurpose("record", config.Name)
	m.purposes.unicast = wire.NewPurpose("unicast", config.Name)
	m.purposes.broadcast = wire.NewPurpose("broadcast", config.Name)
	m.publicKey, err = crypto.MarshalPublicKey(node.Key().GetPublic())
	if err != nil {
		return nil, err
	}
	m.table = graph.New(m.tag)
	m.self.begin(uint64(time.Now().UnixMicro()))
	if err := m.publish(); err != nil {
		return nil, err
	}
	m.survey(time.Now())

	if _, exists := openMeshes.LoadOrStore(meshKey{node, config.Name}, nil); exists {
		return nil, fmt.Errorf("the node is in a mesh named %q already", config.Name)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	node.HandleStream(m.protocol, m.accept)
	events := node.Events(m.ctx)
	m.running.Go(m.maintain)
	go func() {
		for range events { // until either the node or the mesh closes
		}
		m.Close()
	}()
	return m, nil
}

// Close leaves the mesh: it tells the members, and sends what is queued, for up to two
// seconds. Then it gives handlers as long to return. It leaves the node open; closing
// the node first closes the mesh too, with no goodbye.
func (m *Mesh) Close() error {
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return nil
	}
	m.closed = true
	err := m.publish()
	m.survey(time.Now())
	for _, l := range m.links {
		l.queue.Wake()
	}
	m.mu.Unlock()
	m.node.HandleStream(m.protocol, nil)
	openMeshes.Delete(meshKey{m.node, m.config.Name})
	if !doneInTime(&m.linked) {
		err = errors.Join(err, fmt.Errorf("not every neighbour received the goodbye: %w", context.DeadlineExceeded))
	}
	m.cancel()
	if !doneInTime(&m.running) {
		err = errors.Join(err, fmt.Errorf("a handler is still running: %w", context.DeadlineExceeded))
	}
	return err
}

// doneInTime reports whether group was done within closeTimeout.
func doneInTime(group *sync.WaitGroup) bool {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(closeTimeout):
		return false
	}
}
