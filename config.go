package missive

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// Config describes a node. The zero value is a node that only dials, with a fresh key.
type Config struct {
	// Listen holds "host:port", for UDP and TCP on that port, or multiaddrs.
	Listen []string
	// Announce, in the same forms, replaces the listeners' addresses in [Node.Addr].
	Announce []string
	// Key is the node's identity. If nil, an Ed25519 key is made.
	Key crypto.PrivKey

	// Admit, if set, is asked about each peer that connects to the node. Its error is
	// sent to the peer. It must be quick, and must not call the node. See [AllowOnly].
	Admit func(peer.ID) error
	// Gate, if set, is asked once as each connection begins: after Admit for a peer that has dialled, and
	// before anything is sent for one that we have. It is not asked again when the peer moves to another
	// path. Its error is sent to a peer that has dialled. It must be quick, and must not call the node.
	Gate func(Visitor) error
	// Origins, if there are any, are the only web pages that may connect by WebSocket or WebTransport, each
	// like "https://example.com". That keeps other sites from using their visitors' browsers. It
	// does not keep out any other program, which may state what origin it likes.
	Origins []string
	// Token, if set, returns what to present to the Gate of a peer that we dial, or "". That is up to 4,096
	// bytes of text, and is sent inside the encryption once the peer has proved its id. It must be
	// quick, and must not call the node. With a Gate or a Token, [ReplaySafe] saves our dials no round trip.
	Token func(to peer.ID) string
	// WrapHandler and WrapStreamHandler, if set, are given each handler as it is registered, and return
	// what runs in its place: for logs and metrics. They do not see the node's built-in protocols.
	WrapHandler       func(Handler) Handler
	WrapStreamHandler func(StreamHandler) StreamHandler

	// FindPeer, if set, looks up a peer's addresses when no other has worked. See [AskRelays],
	// and package mdns.
	FindPeer func(context.Context, peer.ID) ([]ma.Multiaddr, error)
	// Table says how much the node tells its peers about the protocols it serves.
	Table Table
	// Muxers are what the node runs between itself and other Missive nodes over byte
	// streams, the most wanted first; the listener chooses. Nil is Multigram, then Yamux.
	Muxers []Muxer
	// ServePerf serves libp2p's /perf/1.0.0, which lets any admitted peer make the node
	// send and receive as much as it likes.
	ServePerf bool
	// ServeRelay, if set, makes the node a relay for the peers that it admits, with
	// libp2p's circuit relay v2. It can read nothing of what it carries.
	ServeRelay *RelayLimits
	// NoHolePunching keeps relayed connections on their relay, and the node's own
	// addresses out of any attempt to leave it.
	NoHolePunching bool

	// Transports are added to the built-in ones, and replace them for the addresses that they handle.
	Transports []route.Transport
	// Layers are added to the built-in ones. Each one's [route.Spec] decides where it is used:
	//
	//   - One that provides a standard guarantee, such as Encrypted or Reliable, competes with
	//     the others by cost. A security layer must prove the peer; see [route.Hop.Authenticated].
	//   - Any other that is deeper than [route.DepthMuxer] serves whole connections. It sits at
	//     its depth on every connection that gives what it needs there, and is not negotiated,
	//     so the peer must have it too. It is left off where data would bypass it: on a transport
	//     with its own streams, and above the security layer towards a libp2p peer.
	//   - The rest serve the channels that [Require] or [Prefer] what they provide.
	Layers []route.Layer
	// Network is where the built-in transports get sockets; nil is the operating system.
	Network route.Network
	// Congestion makes each datagram connection's controller; nil is [congestion.New].
	Congestion func() congestion.Controller
	// TestFragmentation has datagram connections find out whether IP fragments get
	// through, for [ConnStats]. Nothing depends on the answer.
	TestFragmentation bool

	// Logger gets handlers' panics as errors, and the rest at debug level. Nil is [slog.Default].
	// One that is set is also warned, once, if the system caps the UDP receive buffer. Package portmap
	// warns either when it loses its mappings.
	Logger *slog.Logger
	Limits Limits
}

// A Visitor is a peer that has proved its id, as a connection with it begins.
type Visitor struct {
	Peer peer.ID
	// Remote is its address. If it comes through a relay, that is the relay's.
	Remote ma.Multiaddr
	// Token is what it has presented; see [Config.Token]. Only a Missive node that dials has one.
	Token string
	// Outbound says that we have dialled.
	Outbound bool
}

func visitorOf(id session.Identity) Visitor {
	return Visitor{Peer: id.Peer, Remote: id.Remote, Token: id.Token, Outbound: id.Outbound}
}

func (c *Config) setAdmission(a *session.Admission) {
	a.Token = c.Token
	if gate := c.Gate; gate != nil {
		a.Gate = func(id session.Identity) error { return gate(visitorOf(id)) }
	}
}

// Table is how much a node discloses of the protocols it serves.
type Table int

const (
	// IncompleteTable lists the protocols served, and says that there may be more.
	IncompleteTable = Table(handler.Incomplete)
	// CompleteTable says that there are no more, so that a peer's call for another
	// fails at once, with no round trip.
	CompleteTable = Table(handler.Complete)
	// PrivateTable lists none.
	PrivateTable = Table(handler.Private)
)

// A Muxer lets channels share a byte stream. Over UDP it is always Multigram, and
// QUIC has its own.
type Muxer string

// The muxers.
const (
	// Multigram is Missive's own, the fastest, and the only one that knows priorities.
	Multigram Muxer = wire.Multigram
	Yamux     Muxer = wire.Yamux
	// Mplex has no flow control of its own, and libp2p has deprecated it. Each channel
	// on it still has Missive's.
	Mplex Muxer = wire.Mplex
)

// muxers returns the names of the configured muxers.
func (c *Config) muxers() ([]string, error) {
	if len(c.Muxers) == 0 {
		return []string{wire.Multigram, wire.Yamux}, nil
	}
	var names []string
	for _, m := range c.Muxers {
		if m != Multigram && m != Yamux && m != Mplex {
			return nil, fmt.Errorf("unknown muxer %q", m)
		}
		names = append(names, string(m))
	}
	return names, nil
}

// Limits bound what a node spends. A zero field means the default. A source is an
// IPv4 address or an IPv6 /64.
type Limits struct {
	// Conns and ConnsPerSource bound accepted connections: 16,384 and 8,192.
	Conns, ConnsPerSource int
	// Handshakes and HandshakesPerSource are the slots for those not yet proven: 1,024 and
	// 256. A handshake keeps its slot for a tenth of HandshakeTimeout at most, and then goes on
	// without one. Eight times as many may wait for a slot.
	Handshakes, HandshakesPerSource int
	// Channels bounds the channels and streams that each end opens on a connection: 1,024.
	// More wait, and idle ones make room. A sixty-fourth more, up to 16, is kept for other
	// protocols when one has them all.
	Channels int
	// Requests bounds the request handlers running for one connection: 1,024. More wait,
	// and get [ErrLimit] if the handlers seem to wait for them. One protocol must leave a tenth
	// of the slots, up to 16, to the others; a limit under 10 has one extra for them.
	Requests int
	// PeerBuffer and NodeBuffer bound the bytes buffered in each direction, for one
	// connection and for all: 128 MiB and 1 GiB. Senders wait for room, and a message that
	// is larger than either is refused with [ErrLimit].
	PeerBuffer, NodeBuffer int

	// HandshakeTimeout bounds an attempt to connect: 10 s.
	HandshakeTimeout time.Duration
	// PeerTimeout is how long a peer may be silent, despite heartbeats: 20 s.
	PeerTimeout time.Duration
	// IdleTimeout is how long a dialled connection stays open unused, at the least: 2 min.
	IdleTimeout time.Duration
	// CloseTimeout bounds [Node.Close] and [Node.Disconnect]: 5 s. Close may take up to 1.25 s
	// more to release a socket that does not take its final frames.
	CloseTimeout time.Duration
}

// withDefaults fills in the limits that the router does not.
func (l Limits) withDefaults() (Limits, error) {
	if min(l.Channels, l.Requests) < 0 || min(l.PeerTimeout, l.IdleTimeout, l.CloseTimeout) < 0 {
		return l, fmt.Errorf("a limit is negative: %+v", l)
	}
	l.Channels, l.Requests = cmp.Or(l.Channels, 1024), cmp.Or(l.Requests, 1024)
	l.PeerTimeout = cmp.Or(l.PeerTimeout, 20*time.Second)
	l.IdleTimeout = cmp.Or(l.IdleTimeout, 2*time.Minute)
	l.CloseTimeout = cmp.Or(l.CloseTimeout, 5*time.Second)
	return l, nil
}

func (l Limits) forRouter() route.Limits {
	return route.Limits{
		Conns: l.Conns, ConnsPerSource: l.ConnsPerSource,
		Handshakes: l.Handshakes, HandshakesPerSource: l.HandshakesPerSource, HandshakeTimeout: l.HandshakeTimeout,
		PeerBuffer: l.PeerBuffer, NodeBuffer: l.NodeBuffer,
	}
}

// AllowOnly returns a [Config.Admit] that admits just the given peers.
func AllowOnly(ids ...peer.ID) func(peer.ID) error {
	allowed := make(map[peer.ID]bool, len(ids))
	for _, id := range ids {
		allowed[id] = true
	}
	return func(id peer.ID) error {
		if !allowed[id] {
			return fmt.Errorf("%s is not on the allow list", id)
		}
		return nil
	}
}
