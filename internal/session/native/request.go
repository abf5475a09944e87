package native

// Making requests, and taking their replies.

import (
	"context"
	"fmt"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/numbered"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
)

// requests is a sender's requests that are under way.
type requests struct {
	calls     numbered.Table[call]
	nextCall  uint64
	mayExpire queue.Ring[sentCall] // those not yet acknowledged, if they can expire or be dropped

	cancels    []uint64 // the numbers of those whose cancellations are yet to be sent
	cancelling bool     // the sender is in its session's queue for that

	watch watch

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
}

func (h senderHandle) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	c := h.c
	from := servedOf(ctx)
	c.s.Conn.Lock()
	c.countCall(from, 1)
	err := c.awaitRoom(ctx)
	if err == nil {
		err = c.push(record.Request, c.nextCall, data, opts)
		c.offerRoom()
	}
	if err != nil {
		c.countCall(from, -1)
		c.s.Conn.Unlock()
		return nil, err
	}
	pending := c.newCall(from)
	c.watchIfShared(ctx, pending)
	watched := pending.watched != nil
	c.s.Conn.Unlock()
	if watched || ctx.Done() == nil {
		<-pending.done
		return c.takeReply(pending)
	}
	return c.awaitReply(ctx, pending)
}

// newCall registers the request that was sent last.
func (c *sender) newCall(from *served) *call {
	pending, ok := c.s.callPool.Get().(*call)
	if !ok {
		pending = &call{done: make(chan struct{}, 1)}
	}
	pending.number, pending.from = c.nextCall, from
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
	return c.takeReply(pending)
}

func (c *sender) takeReply(pending *call) ([]byte, error) {
	reply, err := pending.reply, pending.err
	pending.reply, pending.err, pending.from = nil, nil, nil
	c.s.callPool.Put(pending)
	return reply, err
}

func (c *sender) complete(pending *call, reply []byte, err error) {
	c.calls.Remove(pending.number)
	c.watch.forget(pending)
	c.countCall(pending.from, -1)
	pending.reply, pending.err = reply, err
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
	case kind != record.Reply && kind != record.Failure:
		return c.skipRecord()
	case pending == nil: // it was cancelled
		c.hop.Drop(drop.Stale)
	case kind == record.Reply:
		c.complete(pending, queue.Append(make([]byte, 0, len(data)), data), nil)
	default:
		c.complete(pending, nil, fault.Failure(string(data[:min(len(data), fault.MaxText)])))
	}
	return nil
}
