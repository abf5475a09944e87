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
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxQueued   = 512 << 10 // bytes, before Send waits or drops the oldest
	messageCost = 32
	maxBatch    = 64 << 10
	// A request up to this size is copied, to leave in one write with its proposal.
	maxInline = 4 << 10
)

// A sender is a session.Sender. Its exported methods take the session's lock.
type sender struct {
	s       *Session
	key     session.Key
	private bool
	changed wait.Cond
	lastUse uint64

	frames   []byte
	queue    []queued
	accepted uint64 // messages; all but those in the queue or being written are done
	done     uint64
	pumping  bool
	stream   *stream // the latest
	usable   bool    // the peer has not closed it

	finishing bool
	expired   bool
	lost      *fault.DeliveryError
}

type queued struct {
	size    int
	expires time.Time
}

// Sender implements session.Session.
func (s *Session) Sender(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.newSender(ctx, key, false)
}

// Private implements session.Session.
func (s *Session) Private(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.newSender(ctx, key, true)
}

func (s *Session) newSender(ctx context.Context, key session.Key, private bool) (session.Sender, error) {
	if err := s.check(key.Terms); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitSenderRoom(ctx, key, private); err != nil {
		return nil, err
	}
	switch c := s.shared[key]; {
	case s.err != nil || s.retiring:
		return nil, session.ErrGone
	case c != nil && !private:
		return c, nil
	}
	c := &sender{s: s, key: key, private: private}
	c.use()
	s.senders[c] = struct{}{}
	if !private {
		s.shared[key] = c
	}
	return c, nil
}

func (c *sender) use() {
	c.s.uses++
	c.lastUse = c.s.uses
}

func (c *sender) reliable() bool { return c.key.Require.Has(message.Reliable) }

// refusal says why the sender takes no more.
func (c *sender) refusal() error {
	switch {
	case c.s.err == nil && !c.finishing:
		return nil
	case !c.private:
		return session.ErrGone
	case c.lost != nil:
		return c.lost
	case c.s.err != nil:
		return c.s.err
	}
	return route.ErrClosed
}

func (c *sender) Err() error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.refusal()
}

func (c *sender) full() bool { return len(c.frames)+len(c.queue)*messageCost >= maxQueued }

func (c *sender) Send(ctx context.Context, data []byte, opts session.PerMessage) error {
	s := c.s
	var expires time.Time
	if opts.Lifetime > 0 {
		expires = time.Now().Add(opts.Lifetime)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if err := c.refusal(); err != nil {
			return err
		}
		if !c.full() {
			break
		}
		if !c.reliable() {
			c.take(1)
			s.Env.Router.Drop(drop.QueueFull)
		} else if err := c.changed.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	before := len(c.frames)
	c.frames = prefix.Append(c.frames, data)
	c.queue = append(c.queue, queued{len(c.frames) - before, expires})
	c.accepted++
	c.use()
	s.active = true
	if !c.pumping {
		c.pumping = true
		s.start(&s.sending, c.pump)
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

// batch takes the next messages that have not expired.
func (c *sender) batch() []byte {
	now := time.Now()
	stale := func(q queued) bool { return c.key.Expiring && !q.expires.After(now) }
	for len(c.queue) > 0 && stale(c.queue[0]) {
		c.take(1)
		c.expired = true
		c.s.Env.Router.Drop(drop.Expired)
		c.s.Env.Host.Doubt(c.s.doubt(c.key.Protocol, fault.ErrExpired))
	}
	n := 0
	for size := 0; n < len(c.queue) && size < maxBatch && !stale(c.queue[n]); n++ {
		size += c.queue[n].size
	}
	return c.take(n)
}

func (c *sender) pump() {
	for len(c.queue) > 0 {
		batch := c.batch()
		through := c.accepted - uint64(len(c.queue))
		if err := c.write(batch); err != nil {
			c.lose(err)
		}
		c.done = through
		c.changed.Broadcast()
	}
	c.pumping, c.done = false, c.accepted
	c.tidy()
}

// write puts frames on the stream, or on a new one if the peer has closed that.
func (c *sender) write(frames []byte) error {
	for len(frames) > 0 {
		fresh := !c.usable
		if fresh {
			if err := c.reopen(); err != nil {
				return err
			}
		}
		n, err := c.stream.write(frames)
		if fresh || n > 0 || !errors.Is(err, fault.ErrReset) {
			return err
		}
		c.usable = false
	}
	return nil
}

func (c *sender) reopen() error {
	if old := c.stream; old != nil { // nothing may overtake it
		old.close()
		_ = old.await(context.Background(), old.vouched) // never cancelled
	}
	if c.lost != nil {
		return c.lost.Err
	}
	st, err := c.s.openStream(context.Background(), session.Offer{Protocol: c.key.Protocol}, forSends)
	if err != nil {
		return cmp.Or(c.s.err, err)
	}
	st.sender, c.stream, c.usable = c, st, true
	c.s.start(&c.s.sending, func() { c.listen(st) })
	return nil
}

// listen waits for the peer to close the stream. Nobody waits for what it says first.
func (c *sender) listen(st *stream) {
	c.s.unlocked(func() {
		if n, _ := io.Copy(io.Discard, st); n > 0 { // settling finds out about a failure
			c.s.Env.Router.Drop(drop.UnwantedReply)
		}
		// A write under way may finish, if the peer has closed only its own direction.
		_ = st.SetWriteDeadline(time.Now().Add(c.s.PeerTimeout)) // fails if there can be none
	})
	if c.stream == st {
		c.usable = false
	}
	for st.writing {
		st.wait()
	}
	st.close()
	_ = st.await(context.Background(), st.vouched) // never cancelled
	c.tidy()
}

// lose ends the sender, and what it has not delivered.
func (c *sender) lose(cause error) {
	if c.lost == nil && (c.reliable() || errors.Is(cause, fault.ErrUnsupported)) {
		c.lost = c.s.doubt(c.key.Protocol, cause)
		c.s.Env.Host.Doubt(c.lost)
	}
	c.take(len(c.queue))
	c.finish()
}

// finish refuses more messages, and ends the stream after those in the queue.
func (c *sender) finish() {
	c.finishing = true
	if c.s.shared[c.key] == c {
		delete(c.s.shared, c.key)
	}
	c.tidy()
}

func (c *sender) tidy() {
	c.changed.Broadcast()
	if !c.finishing || c.pumping {
		return
	}
	st := c.stream
	if st != nil && !st.ended {
		st.ended = true
		st.conclude()
	}
	if st == nil || !st.owes(st.vouched) {
		delete(c.s.senders, c)
		c.s.changed.Broadcast()
		if !c.private {
			c.s.Env.Host.Ended(c.s.identity.Peer, c.key, c)
		}
	}
}

// await waits for the fate of the first mark messages.
func (c *sender) await(ctx context.Context, mark uint64) error {
	if err := c.s.await(ctx, &c.changed, func() bool { return c.done >= mark }); err != nil || c.stream == nil {
		return err
	}
	return c.stream.await(ctx, c.stream.vouched)
}

func (c *sender) Flush(ctx context.Context) error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	switch err := c.await(ctx, c.accepted); {
	case err != nil:
		return c.s.doubt(c.key.Protocol, err)
	case c.lost != nil:
		return c.lost
	case c.expired:
		c.expired = false
		return c.s.doubt(c.key.Protocol, fault.ErrExpired)
	}
	return nil
}

func (c *sender) Close() {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.finish()
}

func (c *sender) Request(ctx context.Context, data []byte, opts session.PerMessage) ([]byte, error) {
	offer, rest := session.Offer{Protocol: c.key.Protocol}, data
	offer.Payload = binary.AppendUvarint(nil, uint64(len(data)))
	if len(data) <= maxInline {
		offer.Payload, rest = append(offer.Payload, data...), nil
	}
	c.s.countCall(1)
	defer c.s.countCall(-1)
	st, err := c.beginRequest(ctx, offer, opts)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = st.Reset() })() // never fails
	// The reply says how these went, and may come even if they fail.
	_, _ = st.Write(rest)
	_ = st.CloseWrite()
	reply, err := prefix.Read(st, c.key.MaxSize())
	if errors.Is(err, io.EOF) { // the handler returned without a reply
		reply, err = []byte{}, nil
	}
	if err == nil {
		return reply, st.Close()
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	_ = st.Reset() // never fails
	return nil, err
}

// countCall counts a request of ours, as evidence of a deadlock.
func (s *Session) countCall(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calling += n
	s.Env.Calls.Add(int64(n))
}

// beginRequest opens a request's stream, once earlier messages have arrived.
func (c *sender) beginRequest(ctx context.Context, offer session.Offer, opts session.PerMessage) (*stream, error) {
	if opts.Lifetime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, opts.Lifetime, fmt.Errorf("the request %w", fault.ErrExpired))
		defer cancel()
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	if c.key.Require.Has(message.Reliable | message.Ordered) {
		if err := c.await(ctx, c.accepted); err != nil {
			return nil, err
		}
	}
	if err := c.refusal(); err != nil {
		return nil, err
	}
	c.use()
	st, err := c.s.openStream(ctx, offer, forRequest)
	if errors.Is(err, session.ErrGone) {
		err = c.refusal()
	}
	return st, err
}
