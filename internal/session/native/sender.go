package native

import (
	"context"
	"errors"
	"fmt"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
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
	lastUse  uint64

	nested    int // requests that handlers of the peer's requests are making
	replies   uint64
	reminding bool

	mayMiss    queue.Ring[sentCall] // the unsettled requests, where those can expire or be dropped
	cancels    []uint64             // the numbers of requests whose cancellations are yet to be sent
	cancelling bool                 // the session knows of those
	resetMark  uint64               // of the control message with which we ended the channel
}

type sentCall struct{ number, token uint64 }

type call struct {
	number uint64
	from   *served
	done   chan struct{}
	reply  []byte
	err    error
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
		c.sendBundle()
		if c.hasRoom() && len(c.cancels) < maxUnsentCancels {
			c.s.uses++
			c.lastUse = c.s.uses
			return nil
		}
		if err := c.room.Wait(ctx, c.s.conn); err != nil {
			return err
		}
	}
}

func (h senderHandle) Send(ctx context.Context, data []byte, opts session.PerMessage) error {
	c := h.c
	c.s.conn.Lock()
	var err error
	if c.finishing || c.s.retiring || !c.addToBundle(data) {
		err = c.send(ctx, data, opts)
	}
	c.s.conn.Unlock()
	return err
}

// send sends a one-way message in a new record.
func (c *sender) send(ctx context.Context, data []byte, opts session.PerMessage) error {
	if err := c.admit(ctx); err != nil {
		return err
	}
	defer c.offerRoom()
	if c.inBurst && len(data) <= maxBundled && c.mayBundle() {
		c.openBundle()
		c.addToBundle(data)
	} else if err := c.push(oneWay, 0, data, opts.Lifetime); err != nil {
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

func (h senderHandle) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	c := h.c
	from := servedOf(ctx)
	c.s.conn.Lock()
	c.countCall(from, 1)
	err := c.admit(ctx)
	if err == nil {
		err = c.push(request, c.nextCall, data, opts.Lifetime)
		c.offerRoom()
	}
	if err != nil {
		c.countCall(from, -1)
		c.s.conn.Unlock()
		return nil, err
	}
	pending := c.newCall(from)
	c.s.conn.Unlock()
	return c.awaitReply(ctx, pending)
}

// newCall registers the request that was sent last.
func (c *sender) newCall(from *served) *call {
	pending, ok := c.s.calls.Get().(*call)
	if !ok {
		pending = &call{done: make(chan struct{}, 1)}
	}
	pending.number, pending.from = c.nextCall, from
	if c.terms.Expiring || !c.terms.Require.Has(message.Reliable) {
		c.forgetSettled(c.settled)
		c.mayMiss.Push(sentCall{pending.number, c.sent})
	}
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
			c.cancel(pending.number)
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
	c.countCall(pending.from, -1)
	pending.reply, pending.err, pending.from = reply, err, nil
	pending.done <- struct{}{}
	if c.calls.count == 0 {
		c.caughtUp()
	}
	if c.s.retiring {
		c.s.stir()
	}
}

// caughtUp gives the channel's place to whoever waits for one.
func (c *sender) caughtUp() {
	if c.s.wantsRoom() && c.idle() {
		c.evict()
	}
}

// forgetSettled drops the requests up to token from mayMiss.
func (c *sender) forgetSettled(token uint64) {
	for c.mayMiss.Len() > 0 && c.mayMiss.At(0).token <= token {
		c.mayMiss.Drop()
	}
}

// failCall fails the request with this token, and reports whether it was a request's.
func (c *sender) failCall(token uint64) bool {
	c.forgetSettled(token - 1)
	if c.mayMiss.Len() == 0 || c.mayMiss.At(0).token != token {
		return false
	}
	if pending := c.calls.get(c.mayMiss.Pop().number); pending != nil {
		c.cancel(pending.number) // a copy may have arrived
		c.complete(pending, nil, fmt.Errorf("the request %w", fault.ErrExpired))
	}
	return true
}

func (c *sender) Up(m *message.Message) error {
	c.replies++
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
		c.complete(pending, nil, fault.Failure(string(data[:min(len(data), fault.MaxText)])))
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
		return c.doubt(fault.ErrExpired)
	}
	return nil
}

func (h senderHandle) Close() {
	c := h.c
	c.s.conn.Lock()
	defer c.s.conn.Unlock()
	c.finishing = true
	c.wakeAll()
	c.progress()
}

func (c *sender) reset(r *pb.Reset) {
	if r.GetReason() == pb.Reset_LAYER && c.err == nil && c.backtrack(session.Offer{Protocol: c.protocol}, r.GetDetail()) {
		return
	}
	cause := c.refusal(r)
	// What reached the peer's node was acknowledged there, and then refused.
	// That may be after we have closed the channel.
	refused := c.err == nil || errors.Is(c.err, route.ErrClosed) && r.GetReason() != pb.Reset_DONE
	if refused && r.GetReason() != pb.Reset_ABORTED && (c.vouched > 0 || c.led) {
		c.report(cause)
	}
	c.end(cause)
	if c.s.evicted[c.key()] == c {
		delete(c.s.evicted, c.key())
	}
	c.release()
	(*channelOwner)(c.s).MakeRoom()
}

func (c *sender) key() session.Key { return session.Key{Protocol: c.protocol, Terms: c.terms} }

func (c *sender) ended() {
	c.dropBundle()
	for pending := range c.calls.all() {
		c.complete(pending, nil, c.err)
	}
	s := c.s
	if s.senders[c.key()] != c {
		return
	}
	delete(s.senders, c.key())
	s.env.Host.Ended(s.identity.Peer, c.key(), senderHandle{c})
	if c.saidReset && s.control != nil {
		if s.evicted == nil {
			s.evicted = map[session.Key]*sender{}
		}
		s.evicted[c.key()], c.resetMark = c, s.control.sent
	}
}

func (c *sender) busy() bool {
	return c.owes() || c.calls.count > 0 || c.kind == pb.StreamHeader_PRIVATE_MESSAGES
}
