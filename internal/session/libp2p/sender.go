package libp2p

// One-way messages wait in a sender's queue, from which a goroutine writes them in
// batches to one long-lived stream. Each request has a stream of its own.

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxQueued   = 512 << 10 // bytes, before Send waits or drops the oldest
	messageCost = 32        // what a message counts towards that, besides its bytes
	maxBatch    = 64 << 10
	// A request up to this size is copied, to leave in one write with its proposal.
	maxInline = 4 << 10
)

// senderState is where a sender is in its life. Close, a loss, eviction and the session's
// retirement all finish it.
//
//	  idle ◀──queue empty── writing
//	   │   ─────Send──────▶    │
//	 finish                  finish
//	   ▼                       ▼
//	finished ◀──queue empty── draining
type senderState uint8

const (
	idle     senderState = iota
	writing              // a task runs writeLoop
	draining             // it still does, and new messages are refused
	finished             // the session forgets it once nothing is unacknowledged
)

// A sender is a session.Sender.
type sender struct {
	s       *Session
	key     session.Key
	private bool
	state   senderState
	changed wait.Cond
	lastUse uint64

	frames   []byte
	queue    []queued // one for each of the frames
	accepted uint64   // messages; all but those in the queue or being written are done
	done     uint64
	inWrite  int // bytes being written

	stream     *substream // the latest
	peerClosed bool       // that stream, so the next write needs another

	expired bool // a message has, since the last Flush
	lost    *fault.DeliveryError
}

type queued struct {
	size    int
	expires time.Time
}

func (c *sender) reliable() bool { return c.key.Require.Has(message.Reliable) }

func (c *sender) hasStream() bool { return c.stream != nil && !c.peerClosed }

func (c *sender) hasUnacked() bool { return c.stream != nil && c.stream.isUnacked(c.stream.flushMark) }

// refusal says why the sender takes no more.
func (c *sender) refusal() error {
	switch {
	case c.state < draining && c.s.Err() == nil:
		return nil
	case !c.private:
		return session.ErrGone
	case c.lost != nil:
		return c.lost
	}
	return cmp.Or(c.s.Err(), route.ErrClosed)
}

func (c *sender) Err() error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.refusal()
}

func (c *sender) Send(ctx context.Context, data []byte, opts session.PerMessage) error {
	s := c.s
	var expires time.Time
	if opts.Lifetime > 0 || !c.reliable() {
		expires = time.Now().Add(cmp.Or(opts.Lifetime, wire.MaxUnreliableWait))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.key.Latest && len(c.queue) > 0 && c.refusal() == nil {
		c.take(1)
		s.Env.Router.Drop(drop.Superseded)
	}
	for c.refusal() == nil && len(c.frames)+len(c.queue)*messageCost >= maxQueued {
		if !c.reliable() {
			c.take(1)
			s.Env.Router.Drop(drop.QueueFull)
		} else if err := c.changed.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	if err := c.refusal(); err != nil {
		return err
	}
	before := len(c.frames)
	c.frames = prefix.Append(c.frames, data)
	c.queue = append(c.queue, queued{len(c.frames) - before, expires})
	c.accepted++
	c.lastUse = s.Touch()
	if c.state == idle {
		c.state = writing
		s.spawn(c.writeLoop)
	}
	return nil
}

// take removes n messages from the queue, and returns their frames.
func (c *sender) take(n int) []byte {
	size := 0
	for _, q := range c.queue[:n] {
		size += q.size
	}
	taken := c.frames[:size]
	c.frames, c.queue = c.frames[size:], c.queue[n:]
	if len(c.queue) == 0 {
		c.frames, c.queue = nil, nil
	}
	c.changed.Broadcast()
	return taken
}

// nextBatch takes the next messages that have not expired.
func (c *sender) nextBatch() []byte {
	now := time.Now()
	stale := func(q queued) bool { return !q.expires.IsZero() && !q.expires.After(now) }
	for len(c.queue) > 0 && stale(c.queue[0]) {
		c.take(1)
		c.s.Env.Router.Drop(drop.Expired)
		if c.key.Expiring {
			c.expired = true
			c.s.Env.Host.Doubt(c.s.InDoubt(c.key.Protocol, fault.ErrExpired))
		}
	}
	n := 0
	for size := 0; n < len(c.queue) && size < maxBatch && !stale(c.queue[n]); n++ {
		size += c.queue[n].size
	}
	return c.take(n)
}

func (c *sender) writeLoop() {
	for len(c.queue) > 0 {
		batch := c.nextBatch()
		through := c.accepted - uint64(len(c.queue))
		c.inWrite = len(batch)
		if err := c.write(batch); err != nil {
			c.lose(err)
		}
		c.inWrite = 0
		c.done = through
		c.changed.Broadcast()
	}
	c.done = c.accepted
	if c.state == writing {
		c.state = idle
	} else {
		c.state = finished
	}
	c.cleanUp()
}

// write puts frames on the stream, or on a new one if the peer has closed that.
func (c *sender) write(frames []byte) error {
	if len(frames) == 0 {
		return nil
	}
	if c.hasStream() {
		n, err := c.stream.WriteLocked(frames)
		if n > 0 || !errors.Is(err, fault.ErrReset) {
			return err
		}
		c.peerClosed = true
	}
	if old := c.stream; old != nil { // nothing may overtake it
		old.closeAndAwaitAck()
	}
	if c.lost != nil {
		return c.lost.Err
	}
	st, err := c.s.openStream(context.Background(), session.Offer{Protocol: c.key.Protocol}, forSends)
	if err != nil {
		return cmp.Or(c.s.Err(), err)
	}
	st.sender = c
	c.stream, c.peerClosed = st, false
	c.s.spawn(func() { c.readUntilClosed(st) })
	_, err = st.WriteLocked(frames)
	return err
}

// readUntilClosed waits for the peer to close the stream, and drops what it sends before that.
func (c *sender) readUntilClosed(st *substream) {
	c.s.unlocked(func() {
		if n, _ := io.Copy(io.Discard, st); n > 0 { // queryLoop finds out about a failure
			c.s.Env.Router.Drop(drop.UnwantedReply)
		}
		// A write under way may finish, if the peer has closed only its own direction.
		_ = st.SetWriteDeadline(time.Now().Add(c.s.node.peerTimeout)) // fails if there can be none
	})
	if c.stream == st {
		c.peerClosed = true
	}
	st.AwaitWrite()
	st.closeAndAwaitAck()
	c.cleanUp()
}

func (st *substream) closeAndAwaitAck() {
	st.CloseLocked()
	_ = st.awaitAck(context.Background(), st.flushMark) // never cancelled
}

// lose finishes the sender, and gives up on what it has not delivered.
func (c *sender) lose(cause error) {
	if c.lost == nil && (c.reliable() || errors.Is(cause, fault.ErrUnsupported)) {
		c.lost = c.s.InDoubt(c.key.Protocol, cause)
		c.s.Env.Host.Doubt(c.lost)
	}
	c.take(len(c.queue))
	c.finish()
}

func (c *sender) Close() { c.s.locked(c.finish) }

// finish refuses more messages, and ends the stream after those in the queue.
func (c *sender) finish() {
	if c.state == idle {
		c.state = finished
	}
	c.state = max(c.state, draining)
	if c.s.shared[c.key] == c {
		delete(c.s.shared, c.key)
	}
	c.cleanUp()
}

// cleanUp ends a finished sender's stream, and has the session forget it when it may.
func (c *sender) cleanUp() {
	c.changed.Broadcast()
	if c.state != finished {
		return
	}
	if c.stream != nil {
		_ = c.stream.CloseWriteLocked() // a failure has been reported as a loss
	}
	if !c.hasUnacked() {
		delete(c.s.senders, c)
		c.s.Changed.Broadcast()
		if !c.private {
			c.s.Env.Host.Ended(c.s.Identity().Peer, c.key, c)
		}
	}
}

// awaitAck waits until the first mark messages are acknowledged or lost.
func (c *sender) awaitAck(ctx context.Context, mark uint64) error {
	if err := c.changed.Until(ctx, &c.s.mu, func() bool { return c.done >= mark }); err != nil || c.stream == nil {
		return err
	}
	return c.stream.awaitAck(ctx, c.stream.flushMark)
}

func (c *sender) Flush(ctx context.Context) error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	switch err := c.awaitAck(ctx, c.accepted); {
	case err != nil:
		return c.s.InDoubt(c.key.Protocol, err)
	case c.lost != nil:
		return c.lost
	case c.expired:
		c.expired = false
		return c.s.InDoubt(c.key.Protocol, fault.ErrExpired)
	}
	return nil
}

func (c *sender) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	offer := session.Offer{Protocol: c.key.Protocol, Payload: binary.AppendUvarint(nil, uint64(len(data)))}
	if len(data) <= maxInline {
		offer.Payload = append(offer.Payload, data...)
		data = nil
	}
	c.s.locked(func() { c.s.CountCall(1) })
	defer c.s.locked(func() { c.s.CountCall(-1) })
	st, err := c.openRequest(ctx, offer, opts.Lifetime)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = st.Reset() })() // never fails
	// The reply says how these went, and may come even if they fail.
	_, _ = st.Write(data)
	_ = st.CloseWrite()
	switch reply, err := prefix.Read(st, c.key.MaxSize()); {
	case err == nil:
		return reply, st.Close()
	case errors.Is(err, io.EOF): // the handler returned without a reply
		return []byte{}, st.Close()
	default:
		_ = st.Reset() // never fails
		return nil, cmp.Or(context.Cause(ctx), err)
	}
}

// openRequest opens a request's stream, once earlier messages have arrived. It takes the lock.
func (c *sender) openRequest(ctx context.Context, offer session.Offer, lifetime time.Duration) (*substream, error) {
	if lifetime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, lifetime, fmt.Errorf("the request %w", fault.ErrExpired))
		defer cancel()
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	if c.key.Require.Has(message.Reliable | message.Ordered) {
		if err := c.awaitAck(ctx, c.accepted); err != nil {
			return nil, err
		}
	}
	if err := c.refusal(); err != nil {
		return nil, err
	}
	c.lastUse = c.s.Touch()
	st, err := c.s.openStream(ctx, offer, forRequest)
	if errors.Is(err, session.ErrGone) {
		err = c.refusal()
	}
	return st, err
}
