package libp2phost

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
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

	announced chan struct{} // closed once the notifiees know of it
	closed    chan struct{} // closed with the session
	moved     chan struct{} // signals that the path has changed
	// leaving ends when the streams that the peer opened are to be closed.
	leaving context.Context
	leave   context.CancelFunc

	info      atomic.Pointer[identify.Info] // from the latest answer or push
	infoCount atomic.Int64                  // of answers and pushes
	infoReady chan struct{}                 // signals that info has changed

	mu      sync.Mutex
	streams map[*stream]struct{}
}

func newConn(h *Host, s session.Session) *conn {
	c := &conn{
		h: h, session: s, identity: s.Identity(), id: fmt.Sprint(serial.Add(1)), since: time.Now(),
		announced: make(chan struct{}), closed: make(chan struct{}), moved: make(chan struct{}, 1), infoReady: make(chan struct{}, 1),
		streams: map[*stream]struct{}{},
	}
	c.leaving, c.leave = context.WithCancel(context.Background())
	return c
}

// onIdentified keeps only the latest info, however fast the peer pushes.
func (c *conn) onIdentified(info identify.Info) {
	c.info.Store(&info)
	c.infoCount.Add(1)
	signal(c.infoReady)
}

func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

func (c *conn) ended() {
	close(c.closed)
	time.AfterFunc(closeLinger, c.leave)
}

func (c *conn) isRelayed() bool { return netaddr.IsRelayed(c.session.Identity().Remote) }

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

func (c *conn) track(s *stream, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if open {
		c.streams[s] = struct{}{}
	} else {
		delete(c.streams, s)
	}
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
	c.mu.Lock()
	defer c.mu.Unlock()
	return network.ConnStats{
		Stats:      network.Stats{Direction: direction(c.identity.Outbound), Opened: c.since, Limited: c.isRelayed()},
		NumStreams: len(c.streams),
	}
}

func direction(outbound bool) network.Direction {
	if outbound {
		return network.DirOutbound
	}
	return network.DirInbound
}

// ConnState names the transport and the muxer as the node's routes do.
func (c *conn) ConnState() network.ConnectionState {
	steps := c.session.Stats().Steps
	if len(steps) == 0 {
		return network.ConnectionState{}
	}
	state := network.ConnectionState{Transport: steps[0].Name, StreamMultiplexer: protocol.ID(steps[len(steps)-1].Name)}
	for _, step := range steps {
		switch step.Name {
		case "noise":
			state.Security = wire.Noise
		case "tls":
			state.Security = wire.TLS
		}
	}
	return state
}

func (c *conn) Close() error {
	c.leave()
	return shutDown(c.session)
}

func shutDown(s session.Session) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeLinger)
	defer cancel()
	return s.Shutdown(ctx)
}

func (c *conn) IsClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *conn) CloseWithError(network.ConnErrorCode) error { return c.Close() }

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

func (*conn) Scope() network.ConnScope { return &network.NullScope{} }

func (*conn) NewStream(context.Context) (network.Stream, error) { return nil, errNoProtocol }

func (*conn) As(any) bool { return false }
