package typed

// The first value of each type on an outlet is preceded by a definition, as a one-way
// message, which the peer handles before anything later. A new outlet starts afresh.

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/missive/missive"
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
	if e.protocol.numbered {
		if err := o.channel.Send(ctx, frame.Append(nil, frame.Define, t.number, []byte(e.name), e.value.description)); err != nil {
			return nil, err
		}
	}
	o.count++
	o.types.Store(e, t)
	return t, nil
}

// prepare puts a value's frame in buffer.
func (e *entry) prepare(ctx context.Context, o *outlet, buffer *[]byte, value any) (*sentType, error) {
	t, err := o.define(ctx, e)
	if err != nil {
		return nil, err
	}
	header := (*buffer)[:0]
	switch {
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
	o, err := e.protocol.use(ctx, to, true)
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
	o, err := e.protocol.use(ctx, to, false)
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
