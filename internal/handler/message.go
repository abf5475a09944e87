package handler

import (
	"bytes"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
)

// A Message is what a handler borrows. See missive.Message, which is the same type
// with other methods, and so has no exported field.
type Message struct {
	data     []byte
	protocol string
	ctx      message.Context
	replier  Replier
}

// A Replier answers one request.
type Replier interface{ Reply(data []byte) error }

// Set fills in the message. The replier is nil for a one-way message.
func (m *Message) Set(protocol string, data []byte, replier Replier) {
	m.protocol, m.data, m.replier = protocol, data, replier
}

// SetData replaces the bytes alone.
func (m *Message) SetData(data []byte) { m.data = data }

// Data returns the bytes.
func (m *Message) Data() []byte { return m.data }

// Protocol returns the protocol's name.
func (m *Message) Protocol() string { return m.protocol }

// Context returns the message's own context.
func (m *Message) Context() *message.Context { return &m.ctx }

// IsRequest reports whether Reply can be called.
func (m *Message) IsRequest() bool { return m.replier != nil }

// Clone returns a one-way message that has its own copy of the bytes.
func (m *Message) Clone() *Message {
	clone := &Message{data: bytes.Clone(m.data), protocol: m.protocol}
	clone.ctx.Inherit(m.ctx.Parent())
	clone.ctx.SetValues(m.ctx.Values())
	clone.ctx.SetPeer(m.ctx.Peer())
	clone.ctx.SetSource(m.ctx.Source())
	clone.ctx.SetDestination(m.ctx.Destination())
	return clone
}

// Reply answers a request.
func (m *Message) Reply(data []byte) error {
	if m.replier == nil {
		return fault.ErrNoReply
	}
	return m.replier.Reply(data)
}
