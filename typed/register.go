package typed

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// An entry is a registered type, without its type parameters.
type entry struct {
	protocol *Protocol
	name     string
	value    encoder
	reply    *encoder // nil for a one-way message
	handler  atomic.Pointer[handler]
}

type encoder struct {
	description []byte
	encode      func(dst []byte, value any) ([]byte, error)
}

type handler struct {
	empty func() any
	run   func(ctx context.Context, from peer.ID, value any) (reply any, err error)
}

// A Message is a registered type of one-way message.
type Message[T any] struct{ e *entry }

// Register adds a one-way message to p. Peers know the type by name alone, so its Go
// name may change. Register panics if the name is taken, is not 1 to 255 bytes long,
// or the codec cannot encode T.
func Register[T any](p *Protocol, name string) *Message[T] {
	return &Message[T]{p.register(&entry{name: name, value: encoderOf[T](p, name)})}
}

// Send is [missive.Node.Send] for a value. A protocol's messages to one peer keep
// their order whatever their types.
func (m *Message[T]) Send(ctx context.Context, to missive.Addr, value *T) error {
	if value == nil {
		return m.e.explain(errNil)
	}
	return m.e.send(ctx, to, value)
}

// Handle serves the type, in place of any earlier handler. Nil removes it. The
// handler may keep the value.
func (m *Message[T]) Handle(h func(ctx context.Context, from peer.ID, value *T) error) {
	if h == nil {
		m.e.handler.Store(nil)
		return
	}
	m.e.handler.Store(&handler{empty[T], func(ctx context.Context, from peer.ID, value any) (any, error) {
		return nil, h(ctx, from, value.(*T))
	}})
	m.e.protocol.serve()
}

// A Request is a registered type of request, T, with the type of its reply, R.
type Request[T, R any] struct{ e *entry }

// RegisterRequest is [Register] for a request and its reply.
func RegisterRequest[T, R any](p *Protocol, name string) *Request[T, R] {
	return &Request[T, R]{p.register(&entry{name: name, value: encoderOf[T](p, name), reply: new(encoderOf[R](p, name))})}
}

// Request is [missive.Node.Request] for a value. It starts after the protocol's
// earlier one-way messages to that peer.
func (r *Request[T, R]) Request(ctx context.Context, to missive.Addr, value *T) (*R, error) {
	if value == nil {
		return nil, r.e.explain(errNil)
	}
	reply := new(R)
	if err := r.e.request(ctx, to, value, reply); err != nil {
		return nil, err
	}
	return reply, nil
}

// Handle serves the type, in place of any earlier handler. Nil removes it. A nil reply
// is sent as a zero one.
func (r *Request[T, R]) Handle(h func(ctx context.Context, from peer.ID, value *T) (*R, error)) {
	if h == nil {
		r.e.handler.Store(nil)
		return
	}
	r.e.handler.Store(&handler{empty[T], func(ctx context.Context, from peer.ID, value any) (any, error) {
		reply, err := h(ctx, from, value.(*T))
		if reply == nil {
			reply = new(R)
		}
		return reply, err
	}})
	r.e.protocol.serve()
}

var errNil = errors.New("the value is nil")

func empty[T any]() any { return new(T) }

func encoderOf[T any](p *Protocol, name string) encoder {
	description, encode, err := p.config.Codec.Encoder(new(T))
	if reflect.TypeFor[T]().Kind() == reflect.Pointer {
		err = errors.New("register the struct, not a pointer to it")
	}
	if err != nil {
		panic(fmt.Sprintf("typed: cannot register %v as %q: %v", reflect.TypeFor[T](), name, err))
	}
	return encoder{description, encode}
}

func (p *Protocol) register(e *entry) *entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case e.name == "" || len(e.name) > maxName:
		panic(fmt.Sprintf("typed: type %.64q: a name is 1 to %d bytes", e.name, maxName))
	case p.types[e.name] != nil:
		panic(fmt.Sprintf("typed: %s already has a type %q", p.name, e.name))
	case len(p.types) == maxTypes || p.described+len(e.value.description) > maxDescription:
		panic(fmt.Sprintf("typed: type %q: a protocol holds %d types, described in %d bytes", e.name, maxTypes, maxDescription))
	}
	p.described += len(e.value.description)
	e.protocol = p
	p.types[e.name] = e
	return e
}

// travelsWhole reports whether each of the type's messages carries its description.
func (e *entry) travelsWhole() bool {
	return !e.protocol.numbered && (len(e.value.description) > 0 || e.reply != nil && len(e.reply.description) > 0)
}

func (e *entry) explain(err error) error {
	return fmt.Errorf("%s: type %q: %w", e.protocol.name, e.name, err)
}

// incompatible quotes the cause, which may hold a peer's text.
func (e *entry) incompatible(cause string) error {
	return fmt.Errorf("%s: %w %q: %.512q", e.protocol.name, ErrIncompatible, e.name, cause)
}
