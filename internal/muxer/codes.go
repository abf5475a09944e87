package muxer

// libp2p's error codes, which yamux and QUIC both carry, to and from our errors.

import (
	"errors"
	"fmt"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// The codes for resetting a stream.
const (
	codeNegotiationFailed = 0x1001
	codeStreamLimit       = 0x1002
	codeStreamRate        = 0x1003
)

// The codes for closing a connection.
const (
	codeConnLimit = 0x1001
	codeConnRate  = 0x1002
	codeGated     = 0x1007
)

// ResetCode returns the code with which to reset a stream for cause, which may be nil.
func ResetCode(cause error) uint32 {
	if errors.Is(cause, route.ErrLimit) {
		return codeStreamLimit
	}
	return 0
}

// CloseCode returns the code with which to close a connection for cause.
func CloseCode(cause error) uint32 {
	switch {
	case errors.Is(cause, fault.ErrNotAdmitted):
		return codeGated
	case errors.Is(cause, route.ErrLimit):
		return codeConnLimit
	}
	return 0
}

// PeerReset returns the error of a stream that the peer reset with code. It matches
// fault.ErrReset, and route.ErrLimit or fault.ErrUnsupported if that is the peer's reason.
func PeerReset(code uint64) error {
	switch code {
	case 0:
		return fmt.Errorf("%w by the peer", fault.ErrReset)
	case codeNegotiationFailed:
		return fmt.Errorf("%w: %w", fault.ErrReset, fault.ErrUnsupported)
	case codeStreamLimit, codeStreamRate:
		return fmt.Errorf("%w by the peer, which is %w", fault.ErrReset, route.ErrLimit)
	}
	return fmt.Errorf("%w by the peer, with code %#x", fault.ErrReset, code)
}

// PeerClosed returns the error of a connection that the peer closed with code.
func PeerClosed(code uint64) error {
	switch code {
	case 0:
		return route.ErrPeerClosed
	case codeGated:
		return fmt.Errorf("%w: %w", route.ErrPeerClosed, fault.ErrNotAdmitted)
	case codeConnLimit, codeConnRate:
		return fmt.Errorf("%w: it is %w", route.ErrPeerClosed, route.ErrLimit)
	}
	return fmt.Errorf("%w, with code %#x", route.ErrPeerClosed, code)
}
