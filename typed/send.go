package typed

// A value goes to its peer's outlet, a private channel that ends with its connection.
// The first value of each type is preceded by a definition, as a one-way message, which
// the peer handles before anything later. A new outlet starts afresh.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/typed/internal/frame"
)

const (
	// An outlet unused for this long is closed, so that its connection can be too.
	idleTime = time.Minute
	// Larger buffers are not pooled.
	maxPooled = 64 << 10
	// Past this many peers, only the node's Flush tells of lost messages.
	maxDoubts = 16384
)

type outlet struct {
	peer    peer.ID
	channel *missive.Channel
	idle    *time.Timer
	// Calls are counted under the protocol's lock as they begin, and then as they end.
	begun, ended atomic.Uint64

	defining chan struct{} // a lock that a context can give up on
	count    int
	types    sync.Map // *entry to *sentType
}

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

// use returns the peer's outlet, whose ended the caller must add to. Messages that
// the last one left in doubt are an error, once, if report is set.
func (p *Protocol) use(ctx context.Context, to missive.Addr, report bool) (*outlet, error) {
	for opened := false; ; opened = true {
		p.mu.RLock()
		o, closed := p.outlets[to.ID()], p.closed
		doubted := report && p.doubts[to.ID()] != nil
		if o != nil && !doubted {
			o.begun.Add(1)
		}
		p.mu.RUnlock()
		if closed {
			return nil, fmt.Errorf("protocol %s is %w", p.name, missive.ErrClosed)
		}
		var ended error
		if o != nil && !doubted {
			if ended = o.channel.Err(); ended == nil {
				return o, nil
			}
			p.discard(o)
		}
		if report {
			if err := p.takeDoubt(to.ID()); err != nil {
				return nil, err
			}
		}
		if opened && ended != nil {
			return nil, ended
		}
		if err := p.open(ctx, to); err != nil {
			return nil, err
		}
	}
}

func (p *Protocol) open(ctx context.Context, to missive.Addr) error {
	channel, err := p.node.OpenChannel(ctx, to, p.name, p.config.Options...)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.outlets[to.ID()] != nil {
		return channel.Close()
	}
	o := &outlet{peer: to.ID(), channel: channel, defining: make(chan struct{}, 1)}
	var seen uint64
	o.idle = time.AfterFunc(idleTime, func() { p.checkIdle(o, &seen) })
	p.outlets[o.peer] = o
	return nil
}

// checkIdle retires an outlet that has begun no call since seen.
func (p *Protocol) checkIdle(o *outlet, seen *uint64) {
	idle := func() bool { return o.begun.Load() == *seen && o.ended.Load() == *seen }
	drained := !p.numbered
	if idle() && p.numbered {
		// An empty request is answered once the peer has handled all before it, which
		// the next outlet could otherwise overtake.
		_, err := o.channel.Request(context.Background(), nil)
		drained = err == nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.outlets[o.peer] != o:
	case idle() && (drained || o.channel.Err() != nil):
		p.retire(o)
	default:
		*seen = o.begun.Load()
		o.idle.Reset(idleTime)
	}
}

// discard retires an outlet that has ended.
func (p *Protocol) discard(o *outlet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outlets[o.peer] == o {
		p.retire(o)
	}
}

func (p *Protocol) retire(o *outlet) {
	if doubt, ok := errors.AsType[*missive.DeliveryError](o.channel.Err()); ok && len(p.doubts) < maxDoubts {
		p.doubts[o.peer] = doubt
	}
	delete(p.outlets, o.peer)
	o.idle.Stop()
	o.channel.Close()
}

func (p *Protocol) takeDoubt(id peer.ID) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.doubts, id)
	return p.doubts[id]
}

// define tells the peer of a type, unless it has been told.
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
	if *buffer, err = e.value.encode(header, value); err != nil {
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
	if _, err = e.prepare(ctx, o, buffer, value); err == nil {
		err = o.channel.Send(ctx, *buffer)
	}
	if err != nil && o.channel.Err() != nil {
		e.protocol.discard(o)
		return cmp.Or(e.protocol.takeDoubt(o.peer), err)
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
