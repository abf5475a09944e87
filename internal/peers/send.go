package peers

// A message goes to its outbox's channel. When that is gone, the slow path waits for it
// to drain, finds or dials a session, and opens the next.

import (
	"bytes"
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// A Target is a peer, and the addresses that the caller gave for it.
type Target struct {
	ID    peer.ID
	Addrs []ma.Multiaddr
	// Only says to dial no other address, learned or found.
	Only bool
}

// Send is Node.Send.
func (t *Table) Send(ctx context.Context, to Target, key *session.Key, data []byte, opts session.PerMessage) error {
	var gone *session.Sender
	if o, sender := t.quick(to.ID, key); sender != nil && !o.doubted.Load() {
		if err := (*sender).Send(ctx, data, opts); err != session.ErrGone { //nolint:errorlint // never wrapped, and this is the hot path
			return err
		}
		gone = sender
	}
	_, err := t.slowly(ctx, to, &session.EarlyData{Key: *key}, data, opts, gone)
	return err
}

// Request is Node.Request.
func (t *Table) Request(ctx context.Context, to Target, key *session.Key, data []byte, opts session.PerMessage) ([]byte, error) {
	_, sender := t.quick(to.ID, key)
	if sender != nil {
		if reply, err := (*sender).Request(ctx, data, opts); !errors.Is(err, session.ErrGone) {
			return reply, err
		}
	}
	return t.slowly(ctx, to, &session.EarlyData{Key: *key, IsRequest: true}, data, opts, sender)
}

// slowly sends a message or a request when the outbox has no channel, or only gone.
func (t *Table) slowly(ctx context.Context, to Target, f *session.EarlyData, data []byte, opts session.PerMessage, gone *session.Sender) ([]byte, error) {
	if err := wire.CheckProtocol(f.Key.Protocol); err != nil {
		return nil, err
	}
	f.Offer = session.Offer{Protocol: f.Key.Protocol, Payload: data}
	var firsts []*session.EarlyData
	if native.FitsHandshake(f) && opts.Values == (message.Values{}) { // early data passes no layer of a channel
		f.Offer.Payload, firsts = bytes.Clone(data), []*session.EarlyData{f}
	}
	for {
		sender, err := t.channel(ctx, to, f, firsts, gone)
		var reply []byte
		switch {
		case err != nil:
			return nil, err
		case f.Sent && f.IsRequest:
			return f.Await(ctx)
		case f.Sent:
			return nil, nil
		case f.IsRequest:
			reply, err = (*sender).Request(ctx, data, opts)
		default:
			err = (*sender).Send(ctx, data, opts)
		}
		if !errors.Is(err, session.ErrGone) {
			return reply, err
		}
		gone = sender
	}
}

// channel returns the outbox's channel, unless f leaves with a handshake.
func (t *Table) channel(ctx context.Context, to Target, f *session.EarlyData, firsts []*session.EarlyData, gone *session.Sender) (*session.Sender, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	o := t.holdOutbox(p, f.Key)
	defer t.releaseOutbox(p, o)
	if gone != nil && o.sender.Load() == gone {
		o.replace()
	}
	for {
		if err := t.refusal(p); err != nil {
			return nil, err
		}
		if o.former != nil {
			if err := t.drain(ctx, o); err != nil {
				return nil, err
			}
			continue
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
		var err error
		switch d, s := p.leader(f.Key), p.current(); {
		// A message that has left with a dial has its channel, or will be in doubt.
		case d != nil && (d.won || s != nil):
			err = p.changed.Wait(ctx, &t.mu)
		case s != nil:
			err = t.open(ctx, o, s)
		default:
			_, err = t.connect(ctx, p, to, firsts)
		}
		if err != nil || f.Sent {
			return nil, err
		}
	}
}

// drain waits, with the lock let go, for what the outbox's former channel has under way.
// Nothing may overtake that. Losses come back as doubts.
func (t *Table) drain(ctx context.Context, o *outbox) error {
	former := o.former
	t.mu.Unlock()
	err := (*former).Flush(ctx)
	t.mu.Lock()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if o.former == former {
		o.former = nil
	}
	return nil
}

// open gives the outbox a channel on s, with the lock let go, unless s has gone.
func (t *Table) open(ctx context.Context, o *outbox, s session.Session) error {
	t.mu.Unlock()
	sender, err := s.Sender(ctx, o.key.Key)
	t.mu.Lock()
	if err == nil && o.former == nil {
		o.sender.CompareAndSwap(nil, new(sender))
	}
	if errors.Is(err, session.ErrGone) {
		return nil
	}
	return err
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
func (t *Table) Use(ctx context.Context, to Target, firsts []*session.EarlyData, do func(session.Session) error) error {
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
