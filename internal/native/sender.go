package native

import (
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/drop"
	"github.com/missive/missive/internal/pb"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A sender is the end of a message channel that opened it. One-way messages and
// requests go out in one sequence; only replies come back, and they are handed to
// their callers as they arrive.
type sender struct {
	channel
	calls    numbered[call]
	nextCall uint64
	bundle   []byte // the last record, while more may be added to it
	inBurst  bool   // a one-way message has been sent since the last pull
}

type call struct {
	number, token uint64
	done          chan struct{}
	reply         []byte
	err           error
}

// senderHandle is a sender as the node sees it. Its methods take the lock.
type senderHandle struct{ c *sender }

// over says why the channel takes no more records, or is nil.
func (c *sender) over() error {
	switch private := c.kind == pb.StreamHeader_PRIVATE_MESSAGES; {
	case c.err == nil && !c.finishing && (!c.s.retiring || private && !c.s.closing):
		return nil
	case !private:
		return session.ErrGone
	case c.lost != nil:
		return c.lost
	case c.err != nil:
		return c.err
	}
	return route.ErrClosed
}

func (h senderHandle) Err() error {
	h.c.s.conn.Lock()
	defer h.c.s.conn.Unlock()
	return h.c.over()
}

// admit waits until a record may be pushed.
func (c *sender) admit(ctx context.Context) error {
	for {
		if err := c.over(); err != nil {
			return err
		}
		if c.sendBundle(); c.hasRoom() {
			return nil
		}
		if err := c.changed.Wait(ctx, c.s.conn); err != nil {
			return err
		}
	}
}

func (h senderHandle) Send(ctx context.Context, data []byte, lifetime time.Duration) error {
	c := h.c
	c.s.conn.Lock()
	var err error
	if c.finishing || c.s.retiring || !c.addToBundle(data) {
		err = c.send(ctx, data, lifetime)
	}
	c.s.conn.Unlock()
	return err
}

// send sends a one-way message in a new record.
func (c *sender) send(ctx context.Context, data []byte, lifetime time.Duration) error {
	if err := c.admit(ctx); err != nil {
		return err
	}
	if c.inBurst && len(data) <= maxBundled && c.mayBundle() {
		c.openBundle()
		c.addToBundle(data)
	} else if err := c.push(oneWay, 0, data, lifetime); err != nil {
		return err
	}
	c.vouched, c.inBurst = c.sent, true
	return nil
}

// Pull implements route.Puller.
func (c *sender) Pull() {
	c.inBurst = false
	c.sendBundle()
	c.channel.Pull()
}

func (h senderHandle) Request(ctx context.Context, data []byte, lifetime time.Duration) ([]byte, error) {
	c := h.c
	c.s.conn.Lock()
	err := c.admit(ctx)
	if err == nil {
		err = c.push(request, c.nextCall, data, lifetime)
	}
	if err != nil {
		c.s.conn.Unlock()
		return nil, err
	}
	pending := c.newCall()
	c.s.conn.Unlock()
	return c.awaitReply(ctx, pending)
}

// newCall registers the request that was sent last.
func (c *sender) newCall() *call {
	pending, ok := c.s.calls.Get().(*call)
	if !ok {
		pending = &call{done: make(chan struct{}, 1)}
	}
	pending.number, pending.token = c.nextCall, c.sent
	c.calls.add(pending.number, pending)
	c.nextCall++
	return pending
}

// awaitReply is called without the lock.
func (c *sender) awaitReply(ctx context.Context, pending *call) ([]byte, error) {
	select {
	case <-pending.done:
	case <-ctx.Done():
		c.s.conn.Lock()
		if c.calls.get(pending.number) == pending {
			c.s.tell(&pb.Control{Kind: &pb.Control_Cancel{Cancel: &pb.Cancel{Channel: new(uint64(c.id)), Request: new(pending.number)}}})
			c.complete(pending, nil, context.Cause(ctx))
		}
		c.s.conn.Unlock()
		<-pending.done
	}
	data, err := pending.reply, pending.err
	pending.reply, pending.err = nil, nil
	c.s.calls.Put(pending)
	return data, err
}

func (c *sender) complete(pending *call, reply []byte, err error) {
	c.calls.remove(pending.number)
	pending.reply, pending.err = reply, err
	pending.done <- struct{}{}
	if c.s.retiring {
		c.s.stir()
	}
}

// failCall fails the request with this token, and reports whether there was one.
func (c *sender) failCall(token uint64) bool {
	for pending := range c.calls.all() {
		if pending.token == token {
			c.complete(pending, nil, fmt.Errorf("the request %w", session.ErrExpired))
			return true
		}
	}
	return false
}

func (c *sender) Up(m *message.Message) error {
	kind, number, data, err := c.readRecord(m.Data())
	switch pending := c.calls.get(number); {
	case err != nil:
		return err
	case kind != reply && kind != failure:
		return c.skip()
	case pending == nil: // it was cancelled
		c.hop.Drop(drop.Stale)
	case kind == reply:
		kept := make([]byte, len(data)) // quicker than bytes.Clone, which goes through append
		copy(kept, data)
		c.complete(pending, kept, nil)
	default:
		c.complete(pending, nil, &session.RemoteError{Message: string(data[:min(len(data), session.MaxText)])})
	}
	return nil
}

func (h senderHandle) Flush(ctx context.Context) error {
	c := h.c
	c.s.conn.Lock()
	defer c.s.conn.Unlock()
	mark := c.vouched
	if c.kind == pb.StreamHeader_MESSAGES { // a successor must not overtake requests either
		mark = c.sent
		// Nor the header, which would then be taken for the successor's successor.
		for c.err == nil && !c.accepted && c.terms.Require.Has(message.Reliable) {
			if err := c.changed.Wait(ctx, c.s.conn); err != nil {
				return c.doubt(err)
			}
		}
	}
	if err := c.await(ctx, mark); err != nil {
		return c.doubt(err)
	}
	if c.lost != nil {
		return c.lost
	}
	if c.expired {
		c.expired = false
		return c.doubt(session.ErrExpired)
	}
	return nil
}

func (h senderHandle) Close() {
	c := h.c
	c.s.conn.Lock()
	defer c.s.conn.Unlock()
	c.finishing = true
	c.changed.Broadcast()
	c.progress()
}

func (c *sender) reset(r *pb.Reset) {
	if r.GetReason() == pb.Reset_LAYER && c.err == nil && c.backtrack(session.Offer{Protocol: c.protocol}, r.GetDetail()) {
		return
	}
	cause := c.refusal(r)
	// What reached the peer's node was acknowledged there, and then refused.
	if c.err == nil && r.GetReason() != pb.Reset_ABORTED && (c.vouched > 0 || c.led) {
		c.report(cause)
	}
	c.end(cause)
	c.release()
}

func (c *sender) ended() {
	c.dropBundle()
	for pending := range c.calls.all() {
		c.complete(pending, nil, c.err)
	}
	if key := (session.Key{Protocol: c.protocol, Terms: c.terms}); c.s.senders[key] == c {
		delete(c.s.senders, key)
	}
}

func (c *sender) busy() bool {
	return c.owes() || c.calls.count > 0 || c.kind == pb.StreamHeader_PRIVATE_MESSAGES
}
