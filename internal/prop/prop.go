// Package prop holds the properties, context keys and protocol names by which the
// built-in layers, which never import each other, work together.
package prop

import (
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/message"
)

// Properties that only built-in layers provide or need.
var (
	// Proposed: the ends of a byte stream have agreed on a security protocol.
	Proposed = message.NewProperty("security agreed")
	// Negotiated: multiselect 2 has run.
	Negotiated = message.NewProperty("negotiated")
	// Multiplexed: the connection carries channels.
	Multiplexed = message.NewProperty("multiplexed")
	// Packed: messages of any size up to the limit, batched when small.
	Packed = message.NewProperty("packed")
	// Redundant: small messages are sent twice.
	Redundant = message.NewProperty("redundant")
	// Urgent is only ever asked of a gate: the message may exceed the window a little.
	Urgent = message.NewProperty("urgent")
)

// Names that are negotiated with peers.
const (
	Multiselect = "/multiselect/2.0.0"
	Multigram   = "/multigram/1.0.0"
	Yamux       = "/yamux/1.0.0"
	Mplex       = "/mplex/6.7.0"
	QUIC        = "/quic-v1" // as a muxer: the transport's own streams

	Noise = "/noise"
	TLS   = "/tls/1.0.0"

	Identify     = "/ipfs/id/1.0.0"
	IdentifyPush = "/ipfs/id/push/1.0.0"
	Ping         = "/ipfs/ping/1.0.0"
	Perf         = "/perf/1.0.0"
	RelayHop     = "/libp2p/circuit/relay/0.2.0/hop"
	RelayStop    = "/libp2p/circuit/relay/0.2.0/stop"
	Punch        = "/libp2p/dcutr"
)

// Sizes of the largest message that a user may send, and what may be added to one
// on its way to the pack layer.
const (
	MaxMessage    = 16 << 20
	MaxUnreliable = 64 << 10
	Envelope      = 4 << 10
	// MaxRecordHeader is the session's own part of the envelope.
	MaxRecordHeader = 11
)

// Keys in a connection's context.
var (
	// Secured is what the security handshake learned.
	Secured = message.NewKey[Security]("security")
	// Path reads the state of a connection's path, under the connection's lock.
	Path = message.NewKey[PathState]("path")
	// Nonces counts a datagram connection's sealed packets, under the connection's lock.
	Nonces = message.NewKey[Counter]("nonces")
	// Early, in a dial's options, is what may ride in the handshake's first packet.
	// In an accepted connection's context, it is what did.
	Early = message.NewKey[[]byte]("early data")
	// Oversize, on a datagram, lets it exceed the MTU and be fragmented by IP.
	Oversize = message.NewKey[bool]("oversize")
)

// Security is the result of a security handshake.
type Security struct {
	Key crypto.PubKey
	// Binding is the same at both ends, and differs from every other connection's.
	Binding []byte
	// Muxer is the name agreed inside the handshake, or "" if there was none.
	Muxer string
	// Multigram is set if the peer said that it would choose multigram.
	Multigram bool
	// Simultaneous is set if both ends had dialled.
	Simultaneous bool
	// RTT is the handshake's round trip, or zero if it was not measured.
	RTT time.Duration
}

// A Counter numbers packets in a way that the peer sees.
type Counter interface {
	// Skip leaves the next number out.
	Skip()
}

// PathState is the layer that watches a connection's path.
type PathState interface {
	Stats() PathStats
	// Probe asks the peer for an acknowledgement now. If patience is not zero, the
	// connection fails unless the peer is heard within that time, or a few round trips.
	Probe(patience time.Duration)
}

// PathStats is a snapshot of a path. What a layer cannot know is zero.
type PathStats struct {
	RTT, MinRTT   time.Duration
	Window        int
	Sent, Lost    uint64
	Established   bool // the peer has said that it hears us
	Fragmentation bool // a fragmented datagram reached the peer
}
