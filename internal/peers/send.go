package peers

// A message goes to its outbox's channel. When that is gone, the slow path waits for it
// to drain, finds or dials a session, and opens the next.

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// Ready returns the channel that a Send with no option would use, if that is cached, is open, and
// has no doubt to report.
func (t *Table) Ready(id peer.ID, protocol string) *session.Sender {
	o := t.cache.slot(hashOf(id, protocol)).Load()
	if o == nil || o.variant != 0 || o.doubted.Load() || o.peer != id || o.key.Protocol != protocol {
		return nil
	}
	return o.sender.Load()
}

// Send is Node.Send.
func (t *Table) Send(ctx context.Context, to peer.AddrInfo, key *session.Key, data []byte, opts session.PerMessage) error {
	var gone *session.Sender
	if o, sender := t.lookUp(to.ID, key.Protocol, &key.Terms); sender != nil && !o.doubted.Load() {
		if err := (*sender).Send(ctx, data, opts); err != session.ErrGone { //nolint:errorlint // never wrapped, and this is the hot path
			return err
		}
		gone = sender
	}
	_, err := t.slowPath(ctx, to, session.EarlyData{Key: *key}, data, opts, gone)
	return err
}

// Request is Node.Request.
func (t *Table) Request(ctx context.Context, to peer.AddrInfo, key *session.Key, data []byte, opts session.PerMessage) ([]byte, error) {
	_, sender := t.lookUp(to.ID, key.Protocol, &key.Terms)
	if sender != nil {
		if reply, err := (*sender).Request(ctx, data, opts); !errors.Is(err, session.ErrGone) {
			return reply, err
		}
	}
	return t.slowPath(ctx, to, session.EarlyData{Key: *key, IsRequest: true}, data, opts, sender)
}

// slowPath sends a message or a request when the outbox has a doubt to report, or no channel
// other than gone.
func (t *Table) slowPath(ctx context.Context, to peer.AddrInfo, m session.EarlyData, data []byte, opts session.PerMessage, gone *session.Sender) ([]byte, error) {
	if err := wire.CheckProtocol(m.Key.Protocol); err != nil {
		return nil, err
	}
	m.Offer = session.Offer{Protocol: m.Key.Protocol, Payload: data}
	if m.IsRequest {
		m.Deadline = session.DeadlineOf(ctx)
	}
	var early []session.EarlyData
	if opts.Values == (message.Values{}) { // values are for a channel's layers, which early data does not pass
		early = []session.EarlyData{m}
	}
	for {
		sender, sentEarly, err := t.channelFor(ctx, to, m, early, gone)
		var reply []byte
		switch {
		case err != nil:
			return nil, err
		case sentEarly != nil && m.IsRequest:
			return sentEarly.Await(ctx)
		case sentEarly != nil:
			return nil, nil
		case m.IsRequest:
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

// channelFor returns the channel on which to send m, or else the result of a dial that has sent
// early, which is m or nothing.
func (t *Table) channelFor(ctx context.Context, to peer.AddrInfo, m session.EarlyData, early []session.EarlyData, gone *session.Sender) (*session.Sender, *session.EarlyResult, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	if len(p.detached) > 0 {
		p.give(to.Addrs)
	}
	o := t.holdOutbox(p, m.Key)
	defer t.releaseOutbox(p, o)
	if gone != nil && o.sender.Load() == gone {
		o.replace()
	}
	// A dial that has sent a message on this channel goes first: it opens the channel, or
	// reports a doubt. One that may never connect holds up only the use of another session.
	goesFirst := func(d *dial) bool {
		return d.carries(m.Key) && (d.state == negotiating || d.state == racing0RTT && p.current() != nil)
	}
	for {
		err := t.refusal(p)
		if err == nil && o.former == nil && !m.IsRequest {
			err = t.doubts.TakeForSend(to.ID, m.Key.Protocol)
		}
		o.doubted.Store(t.doubts.FailsSend(to.ID, m.Key.Protocol))
		var results []session.EarlyResult
		switch sender := o.sender.Load(); {
		case err != nil:
		case o.former != nil:
			err = t.drain(ctx, o)
		case sender != nil:
			return sender, nil, nil
		case p.findDial(goesFirst) != nil:
			err = p.changed.Wait(ctx, &t.mu)
		case p.current() != nil:
			err = t.open(ctx, o, p.current())
		default:
			results, err = t.connect(ctx, p, target{to, anyAddress}, early)
		}
		if err != nil {
			return nil, nil, err
		}
		if results != nil {
			return nil, &results[0], nil
		}
	}
}

// drain waits, with the lock released, for what the outbox's former channel has under way.
// Nothing may overtake that. The session reports any loss as a doubt.
func (t *Table) drain(ctx context.Context, o *outbox) error {
	former := o.former
	t.mu.Unlock()
	err := (*former).Flush(ctx)
	t.mu.Lock()
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return context.Cause(ctx)
	}
	if o.former == former {
		o.former = nil
	}
	return nil
}

// open gives the outbox a channel on s, with the lock released, unless s has gone.
func (t *Table) open(ctx context.Context, o *outbox, s session.Session) error {
	t.mu.Unlock()
	sender, err := s.Sender(ctx, o.key)
	t.mu.Lock()
	if err == nil && o.former == nil {
		o.sender.CompareAndSwap(nil, new(sender))
	}
	if errors.Is(err, session.ErrGone) {
		return nil
	}
	return session.NotRun(ctx, err)
}
