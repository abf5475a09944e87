package missivetest

import (
	"bytes"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/message"
)

// NewMessage returns a one-way message, to call a handler with in a test that has no node.
func NewMessage(from peer.ID, protocol string, data []byte) *missive.Message {
	return newMessage(from, protocol, data, nil)
}

// NewRequest is NewMessage for a request. Reply returns what the handler has answered, or nil.
func NewRequest(from peer.ID, protocol string, data []byte) (m *missive.Message, reply func() []byte) {
	r := new(recorder)
	return newMessage(from, protocol, data, r), r.recorded
}

func newMessage(from peer.ID, protocol string, data []byte, replier handler.Replier) *missive.Message {
	channel := new(message.Context)
	channel.SetPeer(from)
	m := new(handler.Message)
	m.Set(protocol, data, replier)
	m.Context().Inherit(channel)
	return (*missive.Message)(m)
}

type recorder struct {
	mu    sync.Mutex
	reply []byte // nil until there is one
}

func (r *recorder) Reply(data []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case len(data) > missive.MaxMessageSize:
		return &missive.TooLargeError{Size: len(data), Limit: missive.MaxMessageSize}
	case r.reply != nil:
		return missive.ErrNoReply
	}
	r.reply = append([]byte{}, data...)
	return nil
}

func (r *recorder) recorded() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.Clone(r.reply)
}
