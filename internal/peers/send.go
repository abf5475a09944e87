package peers

// An outbox is where the messages to one peer, on one protocol and terms, go. It
// holds the channel that takes them now. When that is gone, the slow path waits for
// it to drain, finds or dials a session, and opens the next.

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/native"
	"github.com/missive/missive/internal/session"
)

// A Target is a peer, and the addresses that the caller gave for it.
type Target struct {
	ID    peer.ID
	Addrs []ma.Multiaddr
	// Only says to dial no other address, learned or found.
	Only bool
}

type outboxKey struct {
	peer peer.ID
	session.Key
}

type outbox struct {
	key    outboxKey
	sender atomic.Pointer[session.Sender]
	// doubted is set while the next Send has something to report.
	doubted atomic.Bool
}

// quick returns the outbox's channel, if it has one.
func (t *Table) quick(id peer.ID, key *session.Key) (*outbox, *session.Sender) {
	o := t.latest.Load()
	if o == nil || o.key.peer != id || o.key.Protocol != key.Protocol || o.key.Terms != key.Terms {
		t.mu.RLock()
		o = t.outboxes[outboxKey{id, *key}]
		t.mu.RUnlock()
		if o == nil {
			return nil, nil
		}
		t.latest.Store(o)
	}
	return o, o.sender.Load()
}

// Send is Node.Send.
func (t *Table) Send(ctx context.Context, to Target, key *session.Key, data []byte, lifetime time.Duration) error {
	var gone *session.Sender
	if o, sender := t.quick(to.ID, key); sender != nil && !o.doubted.Load() {
		if err := (*sender).Send(ctx, data, lifetime); err != session.ErrGone { //nolint:errorlint // never wrapped, and this is the hot path
			return err
		}
		gone = sender
	}
	_, err := t.slowly(ctx, to, &session.First{Key: *key}, data, lifetime, gone)
	return err
}

// Request is Node.Request.
func (t *Table) Request(ctx context.Context, to Target, key *session.Key, data []byte, lifetime time.Duration) ([]byte, error) {
	_, sender := t.quick(to.ID, key)
	if sender != nil {
		if reply, err := (*sender).Request(ctx, data, lifetime); !errors.Is(err, session.ErrGone) {
			return reply, err
		}
	}
	return t.slowly(ctx, to, &session.First{Key: *key, IsRequest: true}, data, lifetime, sender)
}

// slowly sends a message or a request when the outbox has no channel, or only gone.
func (t *Table) slowly(ctx context.Context, to Target, f *session.First, data []byte, lifetime time.Duration, gone *session.Sender) ([]byte, error) {
	if err := session.CheckProtocol(f.Key.Protocol); err != nil {
		return nil, err
	}
	f.Offer = session.Offer{Protocol: f.Key.Protocol, Payload: data}
	var firsts []*session.First
	if native.CanLead(f) {
		f.Offer.Payload, firsts = bytes.Clone(data), []*session.First{f}
	}
	for {
		sender, err := t.channel(ctx, to, f, firsts, gone)
		var reply []byte
		switch {
		case err != nil:
			return nil, err
		case f.Await != nil:
			return f.Await(ctx)
		case f.Sender != nil:
			return nil, nil
		case f.IsRequest:
			reply, err = (*sender).Request(ctx, data, lifetime)
		default:
			err = (*sender).Send(ctx, data, lifetime)
		}
		if !errors.Is(err, session.ErrGone) {
			return reply, err
		}
		gone = sender
	}
}

// channel returns the outbox's channel. If f.Sender is then set, f has left with the handshake.
func (t *Table) channel(ctx context.Context, to Target, f *session.First, firsts []*session.First, gone *session.Sender) (*session.Sender, error) {
	if gone != nil {
		// Nothing may overtake what it still has under way. Losses come back as doubts.
		if err := (*gone).Flush(ctx); err != nil && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	o := t.outbox(p, f.Key)
	o.sender.CompareAndSwap(gone, nil)
	for {
		if err := t.refusal(p); err != nil {
			return nil, err
		}
		if !f.IsRequest {
			if err := t.doubts.forSend(to.ID, f.Key.Protocol); err != nil {
				return nil, err
			}
		}
		o.doubted.Store(t.doubts.pending(to.ID, f.Key.Protocol))
		if sender := o.sender.Load(); sender != nil {
			return sender, nil
		}
		s, err := t.connect(ctx, p, to, firsts)
		if err != nil {
			return nil, err
		}
		if f.Sender != nil {
			return t.follow(ctx, o, f.Sender)
		}
		// The peer would take a second channel for the successor of the first, and abort that.
		if p.leading(f.Key) {
			if err := p.changed.Wait(ctx, &t.mu); err != nil {
				return nil, err
			}
			continue
		} else if o.sender.Load() != nil {
			continue
		}
		t.mu.Unlock()
		sender, err := s.Sender(ctx, f.Key)
		t.mu.Lock()
		if err == nil {
			o.sender.CompareAndSwap(nil, new(sender))
		} else if !errors.Is(err, session.ErrGone) {
			return nil, err
		}
	}
}

// follow makes later messages come after one that left with a handshake.
func (t *Table) follow(ctx context.Context, o *outbox, sender session.Sender) (*session.Sender, error) {
	if !o.sender.CompareAndSwap(nil, &sender) && *o.sender.Load() != sender {
		t.mu.Unlock()
		defer t.mu.Lock()
		_ = sender.Flush(ctx) // the message is on its way; a loss comes back as a doubt
	}
	return &sender, nil
}

func (t *Table) outbox(p *record, key session.Key) *outbox {
	o := t.outboxes[outboxKey{p.id, key}]
	if o == nil {
		o = &outbox{key: outboxKey{p.id, key}}
		t.outboxes[o.key], p.outboxes = o, append(p.outboxes, o)
	}
	t.latest.Store(o)
	return o
}

// hold keeps a peer's record until release.
func (t *Table) hold(id peer.ID) *record {
	p := t.record(id)
	p.users++
	return p
}

func (t *Table) release(p *record) {
	p.users--
	t.prune(p)
}

// Use calls do with a session to the peer, again if that turns out to be gone.
// Firsts may leave with the handshake.
func (t *Table) Use(ctx context.Context, to Target, firsts []*session.First, do func(session.Session) error) error {
	for {
		t.mu.Lock()
		p := t.hold(to.ID)
		s, err := t.connect(ctx, p, to, firsts)
		t.release(p)
		t.mu.Unlock()
		if err != nil {
			return err
		}
		if err := do(s); !errors.Is(err, session.ErrGone) {
			return err
		}
		firsts = nil
	}
}
