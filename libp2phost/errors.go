package libp2phost

// Errors as go-libp2p's users test for them. Each still matches the node's own.

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/keys"
	"github.com/missive/missive/internal/wire/fault"
)

var (
	errHostClosed = also(swarm.ErrSwarmClosed, missive.ErrClosed)
	errConnClosed = also(swarm.ErrConnClosed, missive.ErrClosed)
	errGated      = swarm.ErrGaterDisallowedConnection
)

// An aliasError has the text of its first error, and matches them all.
type aliasError struct{ errs []error }

func also(err error, aliases ...error) error { return &aliasError{append([]error{err}, aliases...)} }

func (e *aliasError) Error() string { return e.errs[0].Error() }

func (e *aliasError) Unwrap() []error { return e.errs }

// attemptError returns why the dial of one address has failed.
func attemptError(err error) error {
	if m, ok := errors.AsType[keys.MismatchError](err); ok {
		return also(err, sec.ErrPeerIDMismatch{Expected: m.Dialled, Actual: m.Reached})
	}
	return err
}

// withResetCode returns the peer's reset as a *network.StreamError, and any other error as it is.
func withResetCode(err error) error {
	if code, byPeer := fault.ResetCode(err); byPeer {
		return &network.StreamError{ErrorCode: network.StreamErrorCode(code), Remote: true, TransportError: err}
	}
	return err
}

func notSupported(err error, protocols ...protocol.ID) error {
	return fmt.Errorf("%w: %w", multistream.ErrNotSupported[protocol.ID]{Protos: protocols}, err)
}
