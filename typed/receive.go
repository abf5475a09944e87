package typed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/typed/internal/frame"
)

// definitions are the types that a peer has defined on one channel. They live in that
// channel's context, and end with it.
type definitions struct {
	mu        sync.RWMutex
	types     []receivedType
	seen      map[string]receivedType // by the name and description that came with a value
	described int                     // bytes
}

// definitionsOf returns those of m's channel.
func definitionsOf(m *missive.Message) *definitions {
	d, ok := defined.Get(m.Context())
	if !ok {
		d = new(definitions)
		defined.Set(m.Context().Parent(), d)
	}
	return d
}

// add counts a type against the channel's limits. It needs the lock.
func (d *definitions) add(codec Codec, name, description []byte) (receivedType, error) {
	if len(d.types)+len(d.seen) == maxTypes || len(name) > maxName || d.described+len(description) > maxDescription {
		return receivedType{}, fmt.Errorf("type %.64q: %w: a channel holds %d types, described in %d bytes", name, missive.ErrLimit, maxTypes, maxDescription)
	}
	description = bytes.Clone(description)
	d.described += len(description)
	return receivedType{string(name), sync.OnceValues(func() (decoder, error) { return codec.Decoder(description) })}, nil
}

// defined is shared by all protocols, for a channel can outlive the one that first served it.
var defined = message.NewKey[*definitions]("typed definitions")

type receivedType struct {
	name string
	// decoder is first called for a value that has a handler.
	decoder func() (decoder, error)
}

// receive is the node's handler for the protocol.
func (p *Protocol) receive(ctx context.Context, m *missive.Message) error {
	if len(m.Data()) == 0 { // see checkIdle
		return nil
	}
	kind, number, data, err := frame.Cut(m.Data())
	var t receivedType
	switch {
	case err != nil:
	case kind == frame.Define:
		err = p.define(m, number, data)
		if err == nil {
			return nil
		}
	case kind == frame.Value || kind == frame.Asking:
		t, err = lookUp(m, number)
	case kind == frame.Whole:
		t, data, err = p.cutType(m, data)
	case kind == frame.Named:
		var name []byte
		name, data, err = frame.CutText(data)
		t = receivedType{string(name), func() (decoder, error) { return p.config.Codec.Decoder(nil) }}
	}
	if err != nil {
		return p.reject(m, &p.stats.Malformed, fmt.Errorf("%s: %w", p.name, err))
	}
	return p.deliver(ctx, m, t, data, kind == frame.Asking || kind == frame.Whole && m.IsRequest())
}

// cutDefinition splits a name and a description from what is left of a frame.
func cutDefinition(data []byte) (name, description, rest []byte, err error) {
	name, rest, err = frame.CutText(data)
	if err == nil {
		description, rest, err = frame.CutText(rest)
	}
	return name, description, rest, err
}

func (p *Protocol) define(m *missive.Message, number uint64, data []byte) error {
	name, description, _, err := cutDefinition(data)
	if err != nil {
		return err
	}
	d := definitionsOf(m)
	d.mu.Lock()
	defer d.mu.Unlock()
	if number != uint64(len(d.types)) {
		return fmt.Errorf("%w: type %.64q is defined out of turn", frame.ErrMalformed, name)
	}
	t, err := d.add(p.config.Codec, name, description)
	if err == nil {
		d.types = append(d.types, t)
	}
	return err
}

// cutType splits a value from the definition that it carries, which is compiled once for the channel.
func (p *Protocol) cutType(m *missive.Message, data []byte) (t receivedType, value []byte, err error) {
	name, description, value, err := cutDefinition(data)
	if err != nil {
		return t, nil, err
	}
	d, definition := definitionsOf(m), data[:len(data)-len(value)]
	d.mu.Lock()
	defer d.mu.Unlock()
	if t, ok := d.seen[string(definition)]; ok {
		return t, value, nil
	}
	t, err = d.add(p.config.Codec, name, description)
	if err != nil {
		return t, nil, err
	}
	if d.seen == nil {
		d.seen = map[string]receivedType{}
	}
	d.seen[string(definition)] = t
	return t, value, nil
}

func lookUp(m *missive.Message, number uint64) (receivedType, error) {
	if d, ok := defined.Get(m.Context()); ok {
		d.mu.RLock()
		defer d.mu.RUnlock()
		if number < uint64(len(d.types)) {
			return d.types[number], nil
		}
	}
	return receivedType{}, fmt.Errorf("%w: type %d has not been defined", frame.ErrMalformed, number)
}

func (p *Protocol) deliver(ctx context.Context, m *missive.Message, t receivedType, data []byte, describe bool) error {
	p.mu.RLock()
	e := p.types[t.name]
	p.mu.RUnlock()
	var h *handler
	if e != nil {
		h = e.handler.Load()
	}
	if h == nil {
		p.countUnknown(t.name)
		return answer(m, frame.Append(nil, frame.Unknown, 0))
	}
	value := h.empty()
	decode, err := t.decoder()
	if err == nil {
		err = decode(data, value)
	}
	if err == nil && describe && e.reply == nil {
		err = errors.New("a request came for a one-way message")
	}
	if err != nil {
		refusal := fmt.Appendf(frame.Append(nil, frame.Incompatible, 0), "%.512s", err)
		return errors.Join(answer(m, refusal), p.reject(m, &p.stats.Incompatible, e.incompatible(err.Error())))
	}
	reply, err := h.run(ctx, m.Peer(), value)
	if err != nil || e.reply == nil {
		return err
	}
	return e.sendReply(m, reply, describe)
}

func (e *entry) sendReply(m *missive.Message, reply any, describe bool) (err error) {
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	header := frame.Append((*buffer)[:0], frame.Reply, 0)
	if describe {
		header = frame.Append(header[:0], frame.Described, 0, e.reply.description)
	}
	*buffer, err = e.reply.encode(header, reply)
	if err != nil {
		return e.explain(err)
	}
	return answer(m, *buffer)
}

// answer replies, if anybody waits.
func answer(m *missive.Message, data []byte) error {
	if err := m.Reply(data); !errors.Is(err, missive.ErrNoReply) {
		return err
	}
	return nil
}

func (p *Protocol) countUnknown(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, counted := p.stats.Unknown[name]; !counted && (len(p.stats.Unknown) >= maxTypes || len(name) > maxName) {
		name = ""
	}
	p.stats.Unknown[name]++
}

// reject counts and reports a message that cannot be decoded, and returns err.
func (p *Protocol) reject(m *missive.Message, count *uint64, err error) error {
	p.mu.Lock()
	*count++
	p.mu.Unlock()
	if p.config.OnError != nil {
		p.config.OnError(m.Peer(), err)
	}
	return err
}
