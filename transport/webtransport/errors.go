package webtransport

import (
	"errors"
	"fmt"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/missive/missive/route"
)

var (
	errFull      = fmt.Errorf("%w: it is %w", route.ErrPeerClosed, route.ErrLimit)
	errPeerReset = fmt.Errorf("%w by the peer", route.ErrReset)
)

// closeQUIC ends a connection. Of its cause, HTTP/3 can tell the peer only that it was a limit.
func closeQUIC(q *quic.Conn, cause error) {
	code := http3.ErrCodeNoError
	if errors.Is(cause, route.ErrLimit) {
		code = http3.ErrCodeExcessiveLoad
	}
	_ = q.CloseWithError(quic.ApplicationErrorCode(code), "") // never fails
}

// endOf translates why a QUIC connection ended. It leaves out the peer's own words.
func endOf(err error) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		switch {
		case !closed.Remote:
			return route.ErrClosed
		case http3.ErrCode(closed.ErrorCode) == http3.ErrCodeExcessiveLoad:
			return errFull
		}
		return route.ErrPeerClosed
	}
	if failed, ok := errors.AsType[*quic.TransportError](err); ok && failed.Remote {
		if failed.ErrorCode == quic.ConnectionRefused {
			return errFull
		}
		return fmt.Errorf("%w, with QUIC's %v", route.ErrPeerClosed, failed.ErrorCode)
	}
	switch {
	case errors.As(err, new(*quic.StatelessResetError)):
		return fmt.Errorf("%w: it has restarted", route.ErrPeerClosed)
	case errors.As(err, new(*quic.IdleTimeoutError)), errors.As(err, new(*quic.HandshakeTimeoutError)):
		return route.ErrTimeout
	}
	return err
}
