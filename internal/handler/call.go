package handler

import (
	"context"
	"log/slog"
	"runtime/debug"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// A Caller runs handlers. It counts and logs their errors, and turns a panic into fault.ErrPanicked.
type Caller struct {
	Router *route.Router
	Logger *slog.Logger
}

// CallMessage runs the handler of a message or request.
func (c Caller) CallMessage(ctx context.Context, h func(context.Context, *Message) error, m *Message) (err error) {
	err = fault.ErrPanicked // until the handler returns, which spares the hot path a call of recover
	defer func() {
		if err != nil {
			err = c.Failed(m, err, recover())
		}
	}()
	return h(ctx, m)
}

// Failed is for a caller that runs a message's handler itself. It takes the handler's error, or
// what was recovered from its panic, and returns the error for the peer.
func (c Caller) Failed(m *Message, err error, panicked any) error {
	return c.failed(m.ctx.Peer(), m.protocol, err, panicked)
}

// CallStream runs a stream's handler, which h has bound to its arguments.
func (c Caller) CallStream(from peer.ID, protocol string, h func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil || err != nil {
			err = c.failed(from, protocol, err, panicked)
		}
	}()
	return h()
}

func (c Caller) failed(from peer.ID, protocol string, err error, panicked any) error {
	c.Router.Drop(drop.HandlerFailed)
	if panicked != nil {
		c.Logger.Error("handler panicked", "peer", from, "protocol", protocol, "panic", panicked, "stack", string(debug.Stack()))
		return fault.ErrPanicked
	}
	c.Logger.Debug("handler failed", "peer", from, "protocol", protocol, "error", err)
	return err
}
