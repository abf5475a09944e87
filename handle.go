package missive

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// A Handler borrows m, and its data, until it returns. It may call any method of the
// node. For a request, its error's text goes to the caller; a panic's never does.
// Its ctx ends when the caller gives up, or the node closes.
type Handler func(ctx context.Context, m *Message) error

// A Message is a one-way message or a request, as its handler sees it.
type Message handler.Message

// Data returns the bytes. Copy them to keep them.
func (m *Message) Data() []byte { return m.inner().Data() }

// Peer returns who sent the message, as the connection has authenticated it.
func (m *Message) Peer() peer.ID { return m.Context().Peer() }

// Protocol returns the protocol that the message was sent on.
func (m *Message) Protocol() string { return m.inner().Protocol() }

// Context returns how the message travelled, with the typed keys that this node's transport
// and layers set on it. It inherits from its channel's context, which can hold state that
// lasts as long as the channel, and that from its connection's.
func (m *Message) Context() *message.Context { return m.inner().Context() }

// Reply answers a request with a copy of data. It works once, before the handler
// returns; a handler that returns nil without it gives an empty reply. For a one-way
// message it returns [ErrNoReply].
func (m *Message) Reply(data []byte) error { return m.inner().Reply(data) }

func (m *Message) inner() *handler.Message { return (*handler.Message)(m) }

// Handle serves a protocol's messages and requests, in place of any earlier handler.
// Nil removes it. A name is 1 to 255 bytes of text; Handle panics on any other.
func (n *Node) Handle(protocol string, serve Handler, options ...HandleOption) {
	var h *session.Handler
	if serve != nil {
		h = &session.Handler{Message: func(ctx context.Context, m *handler.Message) error {
			return serve(ctx, (*Message)(m))
		}}
	}
	n.register(protocol, h, options)
}

// HandleStream is Handle for streams. Each runs on its own goroutine. When the
// handler returns the stream is closed, or reset with its error.
func (n *Node) HandleStream(protocol string, serve func(ctx context.Context, s *Stream) error, options ...HandleOption) {
	var h *session.Handler
	if serve != nil {
		h = &session.Handler{Stream: func(ctx context.Context, s session.Stream) error {
			return serve(ctx, &Stream{s})
		}}
	}
	n.register(protocol, h, options)
}

func (n *Node) register(protocol string, h *session.Handler, options []HandleOption) {
	if err := wire.CheckProtocol(protocol); err != nil {
		panic("missive: " + err.Error())
	}
	if h != nil {
		h.Demand = message.Encrypted | message.CongestionControl
		for _, option := range options {
			option.forHandler(h)
		}
	}
	changed := n.env.Handlers.Set(protocol, h)
	if changed {
		for _, s := range n.peers.Sessions() {
			s.HandlersChanged()
		}
		n.announceChange()
	}
}
