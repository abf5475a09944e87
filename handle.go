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
// Its ctx has a request's deadline, and ends when the caller gives up or the node closes.
type Handler func(ctx context.Context, m *Message) error

// A StreamHandler serves one stream. Its ctx ends if the stream is cut short, or the node closes. A
// caller who has sent everything and closed does not end it; [Stream.Done] tells of that.
type StreamHandler = func(ctx context.Context, s *Stream) error

// A Message is a one-way message or a request, as its handler sees it.
type Message handler.Message

// Data returns the bytes. To keep them, copy them or call [Message.Clone].
func (m *Message) Data() []byte { return m.inner().Data() }

// Peer returns who sent the message, as the connection has authenticated it.
func (m *Message) Peer() peer.ID { return m.Context().Peer() }

// Protocol returns the protocol that the message was sent on.
func (m *Message) Protocol() string { return m.inner().Protocol() }

// Context returns how the message travelled, with the typed keys that this node's transport
// and layers set on it. It inherits from its channel's context, which can hold state that
// lasts as long as the channel, and that from its connection's.
func (m *Message) Context() *message.Context { return m.inner().Context() }

// IsRequest reports whether the sender waits for a reply. A stock libp2p peer does not say, so
// all its messages count as requests.
func (m *Message) IsRequest() bool { return m.inner().IsRequest() }

// Clone returns a copy that can be kept after the handler has returned. The copy cannot be answered.
func (m *Message) Clone() *Message { return (*Message)(m.inner().Clone()) }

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
		if n.wrap != nil {
			serve = n.wrap(serve)
		}
		h = &session.Handler{Message: func(ctx context.Context, m *handler.Message) error {
			return serve(ctx, (*Message)(m))
		}}
	}
	n.register(protocol, h, options)
}

// HandleStream is Handle for streams. Each runs on its own goroutine. When the
// handler returns the stream is closed, or reset with its error.
func (n *Node) HandleStream(protocol string, serve StreamHandler, options ...HandleOption) {
	var h *session.Handler
	if serve != nil {
		h = n.wrapped(streamHandler(serve))
	}
	n.register(protocol, h, options)
}

func streamHandler(serve StreamHandler) *session.Handler {
	return &session.Handler{Lasting: true, Stream: func(ctx context.Context, s session.Stream) error {
		return serve(ctx, &Stream{s})
	}}
}

// wrapped returns h, which may be nil, with [Config.WrapStreamHandler] applied.
func (n *Node) wrapped(h *session.Handler) *session.Handler {
	if h == nil || h.Stream == nil || n.wrapStream == nil {
		return h
	}
	wrapped := *h
	wrapped.Stream = streamHandler(n.wrapStream(func(ctx context.Context, s *Stream) error { return h.Stream(ctx, s.s) })).Stream
	return &wrapped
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
