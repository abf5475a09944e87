package libp2phost

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// closeLinger is how long a closing connection waits for what was written to arrive, and
// a closed one for what has arrived to be read.
const closeLinger = 5 * time.Second

// serial numbers connections and streams.
var serial atomic.Uint64

// A conn is a session as a network.Conn. It shows the path in use, or while there is none the last.
type conn struct {
	h        *Host
	session  session.Session
	identity session.Identity // as it began
	id       string
	since    time.Time
	scope    network.ConnManagementScope
	state    atomic.Pointer[network.ConnectionState]

	delisted     atomic.Bool // set a moment before closed is
	askedToRelay atomic.Bool
	ownClose     atomic.Pointer[network.ConnErrorCode] // set once the program has closed it

	announced chan struct{} // closed once the notifiees know of it
	closed    chan struct{} // closed with the session
	moved     chan struct{} // signals that the path has changed
	// identified is closed once the peerstore has the first answer to identify, or there is to be none.
	identified    chan struct{}
	settling      sync.Once
	returnedEarly atomic.Bool // Connect has, without waiting for that
	// reported is closed once the bus has that answer too, or the failure.
	reported     chan struct{}
	markReported func()
	// leaving ends when the streams that the peer opened are to be closed.
	leaving context.Context
	leave   context.CancelFunc

	info      atomic.Pointer[identify.Info] // from the latest answer or push
	infoCount atomic.Int64                  // of answers and pushes
	infoReady chan struct{}                 // signals that info has changed

	mu      sync.Mutex
	streams map[*stream]struct{}
}

func newConn(h *Host, s session.Session, steps []route.Step) *conn {
	c := &conn{
		h: h, session: s, identity: s.Identity(), id: fmt.Sprint(serial.Add(1)), since: time.Now(),
		announced: make(chan struct{}), closed: make(chan struct{}), moved: make(chan struct{}, 1), infoReady: make(chan struct{}, 1),
		identified: make(chan struct{}), reported: make(chan struct{}), streams: map[*stream]struct{}{},
	}
	c.state.Store(new(stateOf(steps)))
	c.markReported = sync.OnceFunc(func() { close(c.reported) })
	c.leaving, c.leave = context.WithCancel(context.Background())
	return c
}

// onIdentified keeps only the latest info, however fast the peer pushes.
func (c *conn) onIdentified(info identify.Info) {
	c.info.Store(&info)
	c.infoCount.Add(1)
	signal(c.infoReady)
}

func (c *conn) ended() {
	c.mu.Lock()
	streams := c.streams
	c.streams = nil
	c.mu.Unlock()
	for s := range streams {
		s.endScope()
	}
	c.scope.Done()
	close(c.closed)
}

// isLimited reports whether the path in use goes through a relay that has limits.
func (c *conn) isLimited() bool { return c.session.Identity().Limit != nil }

// checkLimit says why a caller may not open a stream on the path in use.
func (c *conn) checkLimit(ctx context.Context) error {
	if !c.h.config.StrictLimitedConns || !c.isLimited() {
		return nil
	}
	if allowed, _ := network.GetAllowLimitedConn(ctx); !allowed {
		return network.ErrLimitedConn
	}
	return nil
}

// distance returns how far away the peer may be.
func (c *conn) distance() distance {
	remote := c.session.Identity().Remote
	if netaddr.IsRelayed(remote) {
		return far
	}
	return distanceOf(remote)
}

// dialled returns the address at which we reached the peer, if we did. That of a later path may not
// be one that listens.
func (c *conn) dialled() []ma.Multiaddr {
	if !c.identity.Outbound {
		return nil
	}
	return []ma.Multiaddr{netaddr.Spell(c.identity.Remote)}
}

// track lists a stream until forget, or until the connection ends and releases its scope.
func (c *conn) track(s *stream) {
	c.mu.Lock()
	hasEnded := c.streams == nil
	if !hasEnded {
		c.streams[s] = struct{}{}
	}
	c.mu.Unlock()
	if hasEnded {
		s.endScope()
	}
}

func (c *conn) forget(s *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.streams, s)
}

func (c *conn) GetStreams() []network.Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	streams := make([]network.Stream, 0, len(c.streams))
	for s := range c.streams {
		streams = append(streams, s)
	}
	return streams
}

func (c *conn) Stat() network.ConnStats {
	stat := network.Stats{Direction: direction(c.identity.Outbound), Opened: c.since}
	if limit := c.session.Identity().Limit; limit != nil {
		stat.Limited = true
		stat.Extra = map[any]any{client.StatLimitDuration: limit.Duration, client.StatLimitData: limit.Bytes}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return network.ConnStats{Stats: stat, NumStreams: len(c.streams)}
}

func direction(outbound bool) network.Direction {
	if outbound {
		return network.DirOutbound
	}
	return network.DirInbound
}

func (c *conn) ConnState() network.ConnectionState { return *c.state.Load() }

// stateOf names a chain's parts as go-libp2p does, and those that it lacks as the node's routes do.
func stateOf(steps []route.Step) (state network.ConnectionState) {
	if len(steps) == 0 {
		return state
	}
	state.Transport = cmp.Or(map[string]string{"quic": "quic-v1", "relay": "p2p-circuit"}[steps[0].Name], steps[0].Name)
	for _, step := range steps {
		switch step.Name {
		case "noise":
			state.Security = wire.Noise
		case "tls":
			state.Security = wire.TLS
		case "yamux":
			state.StreamMultiplexer = wire.Yamux
		case "mplex":
			state.StreamMultiplexer = wire.Mplex
		case "multigram":
			state.StreamMultiplexer = wire.Multigram
		}
	}
	return state
}

// startClosing has the streams that the peer opened end, and the others report this end as the cause.
func (c *conn) startClosing() {
	c.ownClose.CompareAndSwap(nil, new(network.ConnNoError))
	c.leave()
}

// Close gives what has been written time to arrive.
func (c *conn) Close() error {
	c.startClosing()
	ctx, cancel := context.WithTimeout(context.Background(), closeLinger)
	defer cancel()
	return c.session.Shutdown(ctx)
}

// CloseWithError does not.
func (c *conn) CloseWithError(code network.ConnErrorCode) error {
	c.ownClose.CompareAndSwap(nil, &code)
	c.session.CloseWithCode(uint32(code))
	c.leave()
	return nil
}

func (c *conn) IsClosed() bool { return c.delisted.Load() }

func (c *conn) ID() string { return c.id }

func (c *conn) LocalPeer() peer.ID { return c.h.ID() }

func (c *conn) RemotePeer() peer.ID { return c.identity.Peer }

// RemotePublicKey is nil if the security layer has not given the key, until identify does.
func (c *conn) RemotePublicKey() crypto.PubKey {
	if info := c.info.Load(); info != nil {
		return info.PublicKey
	}
	return c.identity.Key
}

func (c *conn) LocalMultiaddr() ma.Multiaddr { return netaddr.Spell(c.session.Identity().Local) }

func (c *conn) RemoteMultiaddr() ma.Multiaddr { return netaddr.Spell(c.session.Identity().Remote) }

func (c *conn) Scope() network.ConnScope { return c.scope }

func (*conn) As(any) bool { return false }
