package session

import (
	"context"

	"github.com/missive/missive/internal/handler"
)

// The handler table's types, for this package's streams.
type (
	// A Handler serves a protocol's messages or its streams.
	Handler = handler.Handler[Stream]
	// An Entry is a protocol's row in the table.
	Entry = handler.Entry[Stream]
	// Handlers is a node's table of protocols.
	Handlers = handler.Table[Stream]
)

// Caller returns what runs the node's handlers.
func (e *Env) Caller() handler.Caller { return handler.Caller{Router: e.Router, Logger: e.Logger} }

// Handle runs a message handler, as handler.Caller does.
func (e *Env) Handle(ctx context.Context, h *Handler, m *handler.Message) error {
	return e.Caller().CallMessage(ctx, h.Message, m)
}

// HandleStream is Handle for a stream.
func (e *Env) HandleStream(ctx context.Context, h *Handler, s Stream) error {
	return e.Caller().CallStream(s.Session().Identity().Peer, s.Protocol(), func() error { return h.Stream(ctx, s) })
}
