package route

// The contract of a transport that has streams of its own, as QUIC has.

import (
	"context"
	"io"
	"time"

	"github.com/missive/missive/message"
)

// MuxerKey holds a connection's [Muxer]. A transport that has streams sets it, and the peer,
// in the context that it reports as [Opened]. It may also set [SecurityKey] and [LivenessKey].
//
// Such a transport must encrypt and authenticate by itself, for its streams pass through none
// of the connection's layers. Its [Spec] provides Encrypted, Reliable, Ordered, FlowControl,
// CongestionControl and MergeSplit. Its own messages are the bytes of one more stream, on
// which the two nodes negotiate.
var MuxerKey = message.NewKey[Muxer]("muxer")

// A Muxer carries streams on one connection. It must be safe for concurrent use. Once the
// connection has ended, its methods and those of its streams fail: with io.EOF or
// [ErrPeerClosed] from the muxer, if the peer closed it.
//
// It may also be a [DatagramMuxer], a [MeteredMuxer], a [Flusher] or an [ErrorCloser].
type Muxer interface {
	// OpenStream may wait for the peer to allow another stream. The peer need not learn of
	// the stream before the first Write.
	OpenStream(ctx context.Context) (Stream, error)
	// AcceptStream waits for the peer's next stream.
	AcceptStream() (Stream, error)
	// Ping waits for an answer from the peer, and returns how long that took. A muxer that
	// cannot ask for one returns errors.ErrUnsupported.
	Ping(ctx context.Context) (time.Duration, error)
	// RTT returns the smoothed round trip, or zero. It must not block.
	RTT() time.Duration
	// Close ends the connection at once. What has not yet left may be lost.
	Close() error
}

// A Stream is one of a muxer's reliable byte streams. Its methods are those of a net.Conn,
// and as safe for concurrent use. The node ends each stream with Close or Reset, which it may
// call more than once, and which must not wait for the peer.
//
// It may also be a [Flusher], an [ErrorCloser] or a [ResetWatcher].
type Stream interface {
	io.ReadWriter
	// CloseWrite ends this direction: the peer reads what was written, and then io.EOF.
	CloseWrite() error
	// Close is CloseWrite, and also stops reading, which makes the peer's writes fail.
	Close() error
	// Reset abandons both directions, and makes the peer's reads and writes fail.
	Reset() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A DatagramMuxer also carries datagrams, which may be lost or reordered. Unreliable messages
// travel in them, and on any other muxer in streams.
type DatagramMuxer interface {
	// SendDatagram borrows data, which is at most 1,110 bytes. An error counts as a drop.
	SendDatagram(data []byte) error
	// ReceiveDatagram waits for a datagram, which the caller then owns.
	ReceiveDatagram(ctx context.Context) ([]byte, error)
}

// A MeteredMuxer counts what it has received and nobody has read, so that the node's memory
// limit covers that too. Only libp2p peers' streams are metered: the node reads all others
// without pause.
type MeteredMuxer interface {
	// Meter is called before any stream is opened or accepted. From then on the muxer calls
	// count with each change to a stream's unread bytes, and their new total, which must be
	// zero in the end. If count fails, the muxer resets that stream. Count does not block.
	Meter(count func(change, unread int) error)
}

// A Flusher is a muxer or a stream that can tell what has arrived. A libp2p peer acknowledges
// nothing itself, so a connection to one is refused unless the muxer is a Flusher, and its
// streams must be too.
type Flusher interface {
	// Flush waits until the peer's muxer has all that was written, and the end of the stream
	// if that is closed for writing. A stream's fails if a reset may have destroyed some of
	// that. A muxer's covers all the streams that were not reset.
	Flush(ctx context.Context) error
}

// An ErrorCloser is a transport's connection, a muxer or a stream that can tell the peer why
// it ends. Any other is closed, or if a stream reset, with no reason given.
type ErrorCloser interface {
	// CloseWithError takes the place of Close, or of a stream's Reset. The cause matches
	// [ErrLimit] if there is no room, and missive.ErrNotAdmitted if the peer may not connect.
	CloseWithError(cause error) error
}

// A ResetWatcher is a stream that learns of a reset without being read. The node then cancels
// the handler that serves a libp2p peer's stream, which otherwise runs until it next reads.
type ResetWatcher interface {
	// ResetContext returns a context that ends when the peer resets the stream.
	ResetContext() context.Context
}
