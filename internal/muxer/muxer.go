// Package muxer is the blocking interface to a stream multiplexer, and yamux behind it.
package muxer

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Key holds, in a connection's context, the muxer of a transport that multiplexes by itself.
var Key = message.NewKey[Muxer]("muxer")

// A Stream is one of a muxer's byte streams. It is safe for concurrent use. Close
// and Reset return at once, and one of them must be called. After Close what was
// written still goes out, and the peer's writes fail.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	Reset() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A Muxer is a connection that carries streams. Once it has ended, its methods and
// those of its streams return the cause.
type Muxer interface {
	OpenStream(ctx context.Context) (Stream, error)
	AcceptStream() (Stream, error)
	// Ping waits for an answer from the peer's muxer, and returns how long that took.
	Ping(ctx context.Context) (time.Duration, error)
	// Close ends the connection at once. What has not yet left is lost; see [Conn].
	Close() error
}

// Datagrams is a muxer's way to send without a stream, and without a guarantee.
type Datagrams interface {
	// SendDatagram copies data. It returns a *message.TooLargeError if that does not fit a packet.
	SendDatagram(data []byte) error
	ReceiveDatagram(ctx context.Context) ([]byte, error)
}

// A Conn is a muxer that can tell what has arrived, as yamux and QUIC do. Its
// streams are [Watched].
type Conn interface {
	Muxer
	// Flush waits until the peer's muxer has all that was written, on any stream that was not reset.
	Flush(ctx context.Context) error
	// RTT returns the smoothed round trip, or zero.
	RTT() time.Duration
	// Refuse is Close for a peer that is not admitted, and tells it so.
	Refuse() error
}

// A Metered is a transport's own muxer that can count what waits to be read.
type Metered interface {
	// Meter has memory pay for that. Once the node is over its limit, a stream that is behind and
	// adds more is refused, and refused is called.
	Meter(memory *budget.Account, refused func())
}

// A Watched is a stream whose fate can be known without reading it.
type Watched interface {
	Stream
	// Flush waits until the peer's muxer has all that was written, and its end if the
	// stream is closed for writing.
	Flush(ctx context.Context) error
	// Refuse is Reset for a stream that is over a limit, and tells the peer so.
	Refuse()
	// Aborted returns a context that ends when the peer resets the stream.
	Aborted() context.Context
}

// libp2p's codes for resetting a stream and for closing a connection.
const (
	CodeNegotiationFailed = 0x1001
	CodeStreamLimit       = 0x1002
	codeStreamRate        = 0x1003

	CodeGated     = 0x1007
	CodeConnLimit = 0x1001
	codeConnRate  = 0x1002
)

// A ResetError says that the peer reset a stream. It matches fault.ErrReset.
type ResetError struct{ Code uint64 }

func (e *ResetError) Error() string {
	switch {
	case e.Code == 0:
		return fault.ErrReset.Error() + " by the peer"
	case e.Is(route.ErrLimit):
		return fault.ErrReset.Error() + " by the peer, which is " + route.ErrLimit.Error()
	}
	return fmt.Sprintf("%v by the peer, with code %#x", fault.ErrReset, e.Code)
}

// Is matches fault.ErrReset, and route.ErrLimit if that is the peer's reason.
func (e *ResetError) Is(target error) bool {
	return target == fault.ErrReset || target == route.ErrLimit && (e.Code == CodeStreamLimit || e.Code == codeStreamRate)
}

// PeerClosed returns the cause of a connection that the peer closed with code.
func PeerClosed(code uint64) error {
	switch code {
	case 0:
		return route.ErrPeerClosed
	case CodeGated:
		return fmt.Errorf("%w: %w", route.ErrPeerClosed, fault.ErrNotAdmitted)
	case CodeConnLimit, codeConnRate:
		return fmt.Errorf("%w: it is %w", route.ErrPeerClosed, route.ErrLimit)
	}
	return fmt.Errorf("%w, with code %#x", route.ErrPeerClosed, code)
}
