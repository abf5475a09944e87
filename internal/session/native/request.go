package native

// Making requests, and taking their replies.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/numbered"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// requests is a sender's requests that are under way.
type requests struct {
	calls     numbered.Table[call]
	nextCall  uint64
	mayExpire queue.Ring[sentCall] // those not yet acknowledged, if they can expire or be dropped

	cancels    []uint64 // the numbers of those whose cancellations are yet to be sent
	cancelling bool     // the sender is in its session's queue for that

	watch watch
	// headerDeadline is what the header has said of request 0, when it was too soon for a timed record.
	headerDeadline time.Time

	nested       int // those that handlers of the peer's requests are making
	replies      uint64
	blockedTimer bool // is running
}

type sentCall struct{ number, token uint64 }

type call struct {
	number  uint64
	from    *served         // whose handler makes it, or nil
	watched context.Context // its context, if the sender's watch has that
	done    chan struct{}
	reply   []byte
	err     error
	// The handler has our deadline too, and what it returns on giving up may be quicker than our
	// timer. So an outcome that is late does not count.
	deadline time.Time
	late     bool
}

func (h senderHandle) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	c := h.c
	from, deadline := servedOf(ctx), session.DeadlineOf(ctx)
	opts.Timeout = timeUntil(deadline) // the clock is slow to read under the lock
	c.s.Conn.Lock()
	c.countCall(from, 1)
	if err := c.sendRequest(ctx, deadline, data, opts); err != nil {
		c.countCall(from, -1)
		c.s.Conn.Unlock()
		if errors.Is(err, route.ErrClosed) { // by us, so there is no point in repeating it
			return nil, err
		}
		return nil, session.NotRun(ctx, err)
	}
	pending := c.newCall(from, deadline)
	c.watchIfShared(ctx, pending)
	watched := pending.watched != nil
	c.s.Conn.Unlock()
	if watched || ctx.Done() == nil {
		<-pending.done
		return c.takeReply(ctx, pending)
	}
	return c.awaitReply(ctx, pending)
}

func (c *sender) sendRequest(ctx context.Context, deadline time.Time, data []byte, opts session.PerMessage) error {
	inHeader := c.nextCall == 0 && deadline.Equal(c.headerDeadline)
	mayWait := !c.s.knowsEarlyFeatures || !c.hasRoom()
	if mayWait && (opts.Timeout > 0 && !inHeader || opts.Lifetime > 0) {
		if err := c.s.awaitEarlyFeatures(ctx); err != nil {
			return err
		}
	}
	if err := c.awaitRoom(ctx); err != nil {
		return err
	}
	defer c.offerRoom()
	if c.nextCall == 0 && !c.headerDeadline.IsZero() && !inHeader { // that was another caller's
		c.nextCall++
	}
	if mayWait {
		opts.Timeout = timeUntil(deadline)
	}
	return c.push(record.Request, c.nextCall, data, opts)
}

// timeUntil returns a deadline as a timeout, which is zero only if there is none.
func timeUntil(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return 0
	}
	return max(time.Until(deadline), 1)
}

// newCall registers the request that was sent last.
func (c *sender) newCall(from *served, deadline time.Time) *call {
	pending, ok := c.s.callPool.Get().(*call)
	if !ok {
		pending = &call{done: make(chan struct{}, 1)}
	}
	pending.number, pending.from, pending.deadline = c.nextCall, from, deadline
	if c.terms.Expiring || !c.reliable() {
		c.forgetAcked(c.acked)
		c.mayExpire.Push(sentCall{pending.number, c.sent})
	}
	c.calls.Add(pending.number, pending)
	c.nextCall++
	return pending
}

// awaitReply is called without the lock.
func (c *sender) awaitReply(ctx context.Context, pending *call) ([]byte, error) {
	select {
	case <-pending.done:
	case <-ctx.Done():
		c.s.Conn.Lock()
		if c.calls.Get(pending.number) == pending {
			c.cancel(pending, context.Cause(ctx))
		}
		c.s.Conn.Unlock()
		<-pending.done
	}
	return c.takeReply(ctx, pending)
}

func (c *sender) takeReply(ctx context.Context, pending *call) ([]byte, error) {
	reply, err, late := pending.reply, pending.err, pending.late
	pending.reply, pending.err, pending.from = nil, nil, nil
	c.s.callPool.Put(pending)
	if late {
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}
	return reply, err
}

// failCalls fails the requests that wait. Those that the peer is known never to have run say so.
func (c *sender) failCalls(cause error) {
	if c.s.refused || c.s.peerSealed && c.reliable() { // or the reply may have been lost
		cause = fault.NotRun(cause)
	}
	for pending := range c.calls.All() {
		c.complete(pending, nil, cause)
	}
}

func (c *sender) complete(pending *call, reply []byte, err error) {
	c.calls.Remove(pending.number)
	c.watch.forget(pending)
	c.countCall(pending.from, -1)
	pending.reply, pending.err = reply, err
	pending.late = c.hasPassed(pending.deadline)
	pending.done <- struct{}{}
	if c.calls.Len() == 0 {
		c.onAllAcked()
	}
	if c.s.State() >= session.Retiring {
		c.s.signal()
	}
}

// forgetAcked drops the requests up to token from mayExpire.
func (c *sender) forgetAcked(token uint64) {
	for c.mayExpire.Len() > 0 && c.mayExpire.At(0).token <= token {
		c.mayExpire.Drop()
	}
}

// onExpired fails the record's request, if it was one.
func (c *sender) onExpired(token uint64) {
	c.forgetAcked(token - 1)
	if c.mayExpire.Len() == 0 || c.mayExpire.At(0).token != token {
		c.channel.onExpired(token)
		return
	}
	number := c.mayExpire.Pop().number
	if pending := c.calls.Get(number); pending != nil {
		c.cancel(pending, fmt.Errorf("the request %w", fault.ErrExpired)) // a copy may have arrived
	}
}

func (c *sender) Up(m *message.Message) error {
	c.replies++
	kind, number, data, err := c.parse(m.Data())
	switch pending := c.calls.Get(number); {
	case err != nil:
		return err
	case !record.IsAnswer(kind):
		return c.skipRecord()
	case pending == nil: // it was cancelled
		c.hop.Drop(drop.Stale)
	case kind == record.Reply:
		c.complete(pending, queue.Append(make([]byte, 0, len(data)), data), nil)
	default:
		code, text, err := record.CutCode(kind, data)
		if err != nil {
			return err
		}
		c.complete(pending, nil, fault.Failure(string(text[:min(len(text), fault.MaxText)]), fault.Code(code)))
	}
	return nil
}
