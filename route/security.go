package route

// The contract of a layer or transport that provides message.Encrypted.

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/message"
)

// Proposed is the property of a byte stream whose ends have agreed on a security protocol
// with multistream-select.
var Proposed = message.NewProperty("security agreed")

// SecurityKey holds the result of the security handshake, in the connection's context.
// The zero Security describes a Missive node. If the key is not set on a byte stream, the
// nodes spend a round trip on finding out what kind of peer the other is.
var SecurityKey = message.NewKey[Security]("security")

// Security is what a handshake learned, besides the peer's id.
type Security struct {
	// Key is the peer's public key. If nil, it is taken from the peer's id, where that holds it.
	Key crypto.PubKey
	// Binding is the same at both ends, and differs from every other connection's (RFC 5056).
	Binding []byte
	// RTT is the handshake's round trip, or zero if it was not measured.
	RTT time.Duration
	// Libp2p is set if the peer is not a Missive node, and speaks only libp2p's streams.
	Libp2p bool
	// Muxer is the protocol id of the muxer that the peer will choose, or "" if the handshake
	// did not say. Knowing it saves a round trip.
	Muxer string
	// Simultaneous is set if both ends had dialled, as in a TCP simultaneous open.
	Simultaneous bool
}

// EarlyDataKey holds 0-RTT data. In [Need.Options], it is what a security layer may send in
// its first packet. In an accepted connection's context, it is what arrived there; see
// [Hop.ReadyEarly].
var EarlyDataKey = message.NewKey[[]byte]("early data")

type dialedPeerKey struct{}

// DialedPeer returns the peer that a [Transport.Dial] with this ctx is to reach, or "" if any
// will do. A transport that authenticates by itself can so fail before its handshake ends.
func DialedPeer(ctx context.Context) peer.ID {
	id, _ := ctx.Value(dialedPeerKey{}).(peer.ID)
	return id
}
