package fault

// libp2p's error codes, to and from our errors. They say why a stream was reset or a connection
// closed, and have nothing to do with a handler's Code.

import (
	"errors"
	"fmt"
	"math"

	"github.com/missive/missive/route"
)

// The codes for resetting a stream.
const (
	streamNegotiationFailed = 0x1001
	// StreamLimit says that there is no room for the stream.
	StreamLimit      = 0x1002
	streamRate       = 0x1003
	streamOutOfRange = 0x1009
)

// The codes for closing a connection.
const (
	connLimit      = 0x1001
	connRate       = 0x1002
	connGated      = 0x1007
	connOutOfRange = 0x1008
)

// An ended is what the peer has ended, with a code.
type ended uint8

const (
	nothing ended = iota
	aStream
	aConnection
)

// An endError is an error with the peer's code. Of several in one error, the outermost counts.
type endError struct {
	error
	what ended
	code uint32
}

func (e endError) Unwrap() error { return e.error }

// AsReset returns err, for which ResetCode then gives code.
func AsReset(err error, code uint32) error { return endError{err, aStream, code} }

// OfCarrier returns the error of a stream that carries a connection, such as a relay's circuit.
// Whoever ended that is not the connection's peer, so ResetCode and CloseCode find nothing in it.
func OfCarrier(err error) error { return endError{err, nothing, 0} }

// PeerReset returns the error of a stream that the peer reset with code. It matches
// ErrReset, and route.ErrLimit or ErrUnsupported if that is the peer's reason.
func PeerReset(code uint64) error {
	var err error
	switch code {
	case 0:
		err = fmt.Errorf("%w by the peer", ErrReset)
	case streamNegotiationFailed:
		err = fmt.Errorf("%w: %w", ErrReset, ErrUnsupported)
	case StreamLimit, streamRate:
		err = fmt.Errorf("%w by the peer, which is %w", ErrReset, route.ErrLimit)
	default:
		err = fmt.Errorf("%w by the peer, with code %#x", ErrReset, code)
	}
	return AsReset(err, narrow(code, streamOutOfRange))
}

// PeerClosed returns the error of a connection that the peer closed with code. It matches
// route.ErrPeerClosed, and route.ErrLimit or ErrNotAdmitted if that is the peer's reason.
func PeerClosed(code uint64) error {
	var err error
	switch code {
	case 0:
		return route.ErrPeerClosed
	case connGated:
		err = fmt.Errorf("%w: %w", route.ErrPeerClosed, ErrNotAdmitted)
	case connLimit, connRate:
		err = fmt.Errorf("%w: it is %w", route.ErrPeerClosed, route.ErrLimit)
	default:
		err = fmt.Errorf("%w, with code %#x", route.ErrPeerClosed, code)
	}
	return endError{err, aConnection, narrow(code, connOutOfRange)}
}

// narrow is for QUIC's codes, which have 62 bits.
func narrow(code uint64, outOfRange uint32) uint32 {
	if code > math.MaxUint32 {
		return outOfRange
	}
	return uint32(code)
}

// ResetCode reports whether err is a stream's reset by the peer, and with which code.
func ResetCode(err error) (code uint32, byPeer bool) {
	if e, _ := errors.AsType[endError](err); e.what == aStream {
		return e.code, true
	}
	return 0, false
}

// CloseCode reports whether err is the peer's closing of a connection, and with which code. Where
// a Missive node gives its reason in another way, the code is the one that libp2p has for that.
func CloseCode(err error) (code uint32, byPeer bool) {
	e, hasCode := errors.AsType[endError](err)
	_, kicked := errors.AsType[*KickError](err)
	_, refused := errors.AsType[*StatusError](err)
	switch {
	case e.what == aConnection:
		return e.code, true
	case hasCode:
		return 0, false
	case kicked:
		return connGated, true
	case refused || errors.Is(err, route.ErrPeerClosed):
		return CloseCodeFor(err), true
	}
	return 0, false
}

// ResetCodeFor returns the code with which to reset a stream for cause.
func ResetCodeFor(cause error) uint32 {
	if errors.Is(cause, route.ErrLimit) {
		return StreamLimit
	}
	return 0
}

// CloseCodeFor returns the code with which to close a connection for cause.
func CloseCodeFor(cause error) uint32 {
	closed, hasCode := errors.AsType[ClosedError](cause)
	switch {
	case hasCode:
		return uint32(closed)
	case errors.Is(cause, ErrNotAdmitted):
		return connGated
	case errors.Is(cause, route.ErrLimit):
		return connLimit
	}
	return 0
}

// A ClosedError is the cause of a connection that we have closed with this code.
type ClosedError uint32

func (e ClosedError) Error() string {
	return fmt.Sprintf("%v, with code %#x", route.ErrClosed, uint32(e))
}

// Unwrap returns route.ErrClosed.
func (ClosedError) Unwrap() error { return route.ErrClosed }
