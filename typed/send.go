package typed

// The first value of each type on an outlet is preceded by a definition, as a one-way
// message, which the peer handles before anything later. A new outlet starts afresh.

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/typed/internal/frame"
)

// Larger buffers are not pooled.
const maxPooled = 64 << 10

// A sentType is a type that has been defined on an outlet.
type sentType struct {
	number int
	reply  atomic.Pointer[decoder] // once the peer has described it
}

type decoder = func(data []byte, value any) error

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte) {
	if cap(*buffer) <= maxPooled {
		buffers.Put(buffer)
	}
}

// define sends a type's definition to the peer, unless that has been done.
func (o *outlet) define(ctx context.Context, e *entry) (*sentType, error) {
	if t, ok := o.types.Load(e); ok {
		return t.(*sentType), nil
	}
	select {
	case o.defining <- struct{}{}:
		defer func() { <-o.defining }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t, ok := o.types.Load(e); ok {
		return t.(*sentType), nil
	}
	t := &sentType{number: o.count}
	if e.travelsWhole() {
		if err := e.protocol.checkTakesWhole(e.waiting(ctx), o.peer); err != nil {
			return nil, e.explain(err)
		}
	}
	if e.protocol.numbered {
		if err := o.channel.Send(ctx, frame.Append(nil, frame.Define, t.number, []byte(e.name), e.value.description)); err != nil {
			return nil, err
		}
	}
	o.count++
	o.types.Store(e, t)
	return t, nil
}

// waiting returns the context with which a call of the type waits for its peer.
func (e *entry) waiting(ctx context.Context) context.Context {
	if e.protocol.noWait && e.reply == nil && ctx.Err() == nil {
		return session.NoWait
	}
	return ctx
}

// checkTakesWhole refuses a peer that would skip messages which carry their descriptions.
func (p *Protocol) checkTakesWhole(ctx context.Context, id peer.ID) error {
	for _, s := range hostbridge.Of(p.node).Sessions(id) {
		isOld, err := true, error(nil)
		if versioned, ok := s.(session.Versioned); ok {
			isOld, err = versioned.IsFirstRelease(ctx)
		}
		if err != nil {
			return err
		}
		if isOld {
			return fmt.Errorf("%w: its version takes this codec only in reliable, ordered messages with no lifetime", missive.ErrGuarantees)
		}
	}
	return nil
}

// prepare puts a value's frame in buffer.
func (e *entry) prepare(ctx context.Context, o *outlet, buffer *[]byte, value any) (*sentType, error) {
	t, err := o.define(ctx, e)
	if err != nil {
		return nil, err
	}
	header := (*buffer)[:0]
	switch {
	case e.travelsWhole():
		header = frame.Append(header, frame.Whole, 0, []byte(e.name), e.value.description)
	case !e.protocol.numbered:
		header = frame.Append(header, frame.Named, 0, []byte(e.name))
	case e.reply != nil && t.reply.Load() == nil:
		header = frame.Append(header, frame.Asking, t.number)
	default:
		header = frame.Append(header, frame.Value, t.number)
	}
	*buffer, err = e.value.encode(header, value)
	if err != nil {
		return nil, e.explain(err)
	}
	return t, nil
}

func (e *entry) send(ctx context.Context, to missive.Addr, value any) error {
	key := outletKey{peer: to.ID()}
	if e.protocol.latest {
		key.only = e
	}
	o, err := e.protocol.use(e.waiting(ctx), to, key, true)
	if err != nil {
		return err
	}
	defer o.ended.Add(1)
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	_, err = e.prepare(ctx, o, buffer, value)
	if err == nil {
		err = o.channel.Send(ctx, *buffer)
	}
	if err != nil && o.channel.Err() != nil {
		e.protocol.discard(o)
		return cmp.Or(e.protocol.takeDeliveryError(o.peer), err)
	}
	return err
}

func (e *entry) request(ctx context.Context, to missive.Addr, value, reply any) error {
	o, err := e.protocol.use(ctx, to, outletKey{peer: to.ID()}, false)
	if err != nil {
		return err
	}
	defer o.ended.Add(1)
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	t, err := e.prepare(ctx, o, buffer, value)
	if err != nil {
		return err
	}
	data, err := o.channel.Request(ctx, *buffer)
	if err != nil {
		return err
	}
	return e.readReply(t, data, reply)
}

func (e *entry) readReply(t *sentType, data []byte, reply any) error {
	kind, _, data, err := frame.Cut(data)
	var description []byte
	if err == nil && kind == frame.Described {
		description, data, err = frame.CutText(data)
	}
	switch {
	case err != nil:
		return e.explain(err)
	case kind == frame.Unknown:
		return fmt.Errorf("%s: %w %q: the peer has no handler for it", e.protocol.name, ErrUnknownType, e.name)
	case kind == frame.Incompatible:
		return e.incompatible(string(data))
	case kind != frame.Reply && kind != frame.Described || len(description) > maxDescription:
		return e.explain(frame.ErrMalformed)
	}
	if t.reply.Load() == nil {
		decode, err := e.protocol.config.Codec.Decoder(description)
		if err != nil {
			return e.incompatible("its reply: " + err.Error())
		}
		t.reply.Store(&decode)
	}
	if err := (*t.reply.Load())(data, reply); err != nil {
		return e.incompatible("its reply: " + err.Error())
	}
	return nil
}
