package libp2phost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
)

// A mux is a protocol.Switch whose handlers are the node's. The node negotiates for
// itself; the embedded muxer serves those who call Negotiate or Handle on a pipe of their own.
type mux struct {
	*multistream.MultistreamMuxer[protocol.ID]
	h *Host

	mu       sync.RWMutex
	matchers []matcher // replaced, never changed
}

type matcher struct {
	id      protocol.ID
	matches func(protocol.ID) bool
	handler *session.Handler
}

func newMux(h *Host) *mux {
	return &mux{MultistreamMuxer: multistream.NewMultistreamMuxer[protocol.ID](), h: h}
}

func forStreams(handler network.StreamHandler) protocol.HandlerFunc {
	return func(id protocol.ID, pipe io.ReadWriteCloser) error {
		s, ok := pipe.(network.Stream)
		if !ok {
			return fmt.Errorf("the handler of %s takes a network.Stream, not a %T", id, pipe)
		}
		handler(s)
		return nil
	}
}

func (m *mux) AddHandler(id protocol.ID, handle protocol.HandlerFunc) {
	m.set(id, nil, m.handler(handle))
	m.MultistreamMuxer.AddHandler(id, handle)
}

func (m *mux) AddHandlerWithFunc(id protocol.ID, matches func(protocol.ID) bool, handle protocol.HandlerFunc) {
	m.set(id, matches, m.handler(handle))
	m.MultistreamMuxer.AddHandlerWithFunc(id, matches, handle)
}

func (m *mux) RemoveHandler(id protocol.ID) {
	m.set(id, nil, nil)
	m.MultistreamMuxer.RemoveHandler(id)
}

// Protocols returns what identify lists, the node's own handlers included.
func (m *mux) Protocols() []protocol.ID {
	return protocol.ConvertFromStrings(m.h.bridge.Protocols())
}

func (m *mux) set(id protocol.ID, matches func(protocol.ID) bool, handler *session.Handler) {
	m.h.bridge.Handle(string(id), handler)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.matchers = slices.DeleteFunc(slices.Clone(m.matchers), func(old matcher) bool { return old.id == id })
	if matches != nil {
		m.matchers = append(m.matchers, matcher{id, matches, handler})
	}
}

func (m *mux) match(name string) *session.Handler {
	m.mu.RLock()
	matchers := m.matchers
	m.mu.RUnlock()
	for _, candidate := range matchers {
		if candidate.matches(protocol.ID(name)) {
			return candidate.handler
		}
	}
	return nil
}

// handler bridges two lifetimes. The node closes a stream when its handler returns,
// whereas go-libp2p's handlers may pass theirs on.
func (m *mux) handler(handle protocol.HandlerFunc) *session.Handler {
	serve := func(ctx context.Context, raw session.Stream) error {
		c := m.h.net.await(raw.Session())
		if c == nil {
			return errors.New("the stream's connection has ended, or has no muxer")
		}
		s, err := c.accept(raw)
		if err != nil {
			return nil //nolint:nilerr // the stream has been reset, and that counted
		}
		defer s.finish()
		s.holders.Add(1)
		go func() {
			defer s.release()
			<-c.announced
			run := func(context.Context, session.Stream) error { return handle(s.Protocol(), s) }
			err := m.h.bridge.CallHandler(ctx, &session.Handler{Stream: run}, raw)
			if err != nil { // CallHandler has logged it
				_ = s.Reset() // never fails
			}
		}()
		select {
		case <-s.finished:
			return nil
		case <-ctx.Done():
		case <-c.leaving.Done():
		}
		if cause := raw.Err(); cause != nil { // or from here on the stream would only say that it is closed
			s.failure.Store(&cause)
		}
		if ctx.Err() == nil && s.writeClosed.Load() {
			return nil
		}
		return raw.Reset() // the peer must not take what it has for the whole
	}
	return &session.Handler{Stream: serve, Demand: message.Encrypted | message.CongestionControl}
}
