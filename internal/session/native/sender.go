package native

import (
	"cmp"
	"context"
	"errors"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/route"
)

// A sender is the end of a message channel that opened it. One-way messages and
// requests go out in one sequence; only replies come back, and they are handed to
// their callers as they arrive.
type sender struct {
	channel
	requests
	burst     burst
	bundling  bool // it has a bundle
	inBurst   bool // a one-way message has been sent since the last pull
	lastUse   uint64
	resetMark uint64 // of the control message with which we reset the channel
}

// senderHandle is a sender as a session.Sender. Its methods take the lock.
type senderHandle struct{ c *sender }

// check says why the channel takes no more records, or is nil. A private one outlasts its
// session's retirement. While the session has no path, callers of a shared one wait for that
// elsewhere, for the peer may turn out to have restarted.
func (c *sender) check() error {
	switch state := c.s.State(); {
	case c.s.paths.Current() == nil && !c.private():
		return session.ErrGone
	case c.state == open && (state < session.Retiring || state == session.Retiring && c.private()):
		return nil
	case !c.private():
		return session.ErrGone
	case c.lost != nil:
		return c.lost
	}
	return cmp.Or(c.err, route.ErrClosed)
}

func (h senderHandle) Err() error {
	h.c.s.Conn.Lock()
	defer h.c.s.Conn.Unlock()
	return h.c.check()
}

// awaitRoom waits until a record may be pushed. After nil, offerRoom must follow.
func (c *sender) awaitRoom(ctx context.Context) error {
	for {
		if err := c.check(); err != nil {
			return err
		}
		if c.terms.Datagrams {
			if err := c.s.checkDatagrams(); err != nil {
				return err
			}
		}
		c.sendBundle()
		if c.hasRoom() && len(c.cancels) < maxUnsentCancels {
			c.lastUse = c.s.Touch()
			return nil
		}
		if err := c.room.Wait(ctx, c.s.Conn); err != nil {
			return err
		}
	}
}

// send sends a one-way message in a new record.
func (c *sender) send(ctx context.Context, data []byte, opts session.PerMessage) error {
	c.s.Conn.Lock()
	defer c.s.Conn.Unlock()
	if opts.Lifetime > 0 {
		if err := c.s.awaitEarlyFeatures(ctx); err != nil {
			return err
		}
	}
	if err := c.awaitRoom(ctx); err != nil {
		return err
	}
	defer c.offerRoom()
	if c.terms.Latest {
		c.packer.DropWaiting()
	}
	if c.inBurst && len(data) <= record.MaxBundled && c.mayBundle(opts) {
		c.burst.begin(data, c.recordSize(bundleSize))
		c.bundling = true
		c.sent++ // so that whoever waits for the channel waits for the bundle
		c.hop.Wake()
	} else if err := c.push(record.OneWay, 0, data, opts); err != nil {
		return err
	}
	c.flushMark = c.sent
	c.inBurst = true
	return nil
}

// Pull implements route.Puller.
func (c *sender) Pull() {
	c.inBurst = false
	c.sendBundle()
	c.offerRoom()
}

func (h senderHandle) Flush(ctx context.Context) error {
	c := h.c
	c.s.Conn.Lock()
	defer c.s.Conn.Unlock()
	mark := c.flushMark
	var err error
	if !c.private() {
		// A successor must not overtake requests either. Nor the header, which would then be
		// taken for the successor's successor, and end it.
		mark = c.sent
		err = c.ackWaiters.Until(ctx, c.s.Conn, func() bool { return c.err != nil || c.accepted })
	}
	if err == nil {
		err = c.awaitAcks(ctx, mark)
	}
	switch {
	case err != nil:
		return c.s.InDoubt(c.protocol, err)
	case c.lost != nil:
		return c.lost
	case c.expired:
		c.expired = false
		return c.s.InDoubt(c.protocol, fault.ErrExpired)
	}
	return nil
}

func (h senderHandle) Close() {
	h.c.s.Conn.Lock()
	defer h.c.s.Conn.Unlock()
	h.c.finish()
}

func (c *sender) onReset(r *pb.Reset) {
	reopened := c.backtrack(r, session.Offer{Protocol: c.protocol})
	if reopened {
		return
	}
	cause := c.resetError(r)
	// What reached the peer's node was acknowledged there, and then refused.
	// That may be after we have closed the channel.
	refused := c.err == nil || errors.Is(c.err, route.ErrClosed) && r.GetReason() != pb.Reset_DONE
	if refused && r.GetReason() != pb.Reset_ABORTED && (c.flushMark > 0 || c.sentEarly) {
		c.reportDoubt(cause)
	}
	c.end(cause)
	if c.s.evicted[c.key()] == c {
		delete(c.s.evicted, c.key())
	}
	c.release()
	c.s.MakeRoom()
}

func (c *sender) key() session.Key { return session.Key{Protocol: c.protocol, Terms: c.terms} }

func (c *sender) onEnded() {
	c.bundling = false
	unsent := c.burst.take()
	unsent.Free()
	c.failCalls(c.err)
	s := c.s
	if s.senders[c.key()] != c {
		return
	}
	delete(s.senders, c.key())
	s.Env.Host.Ended(s.Identity().Peer, c.key(), senderHandle{c})
	if c.state == resetSent && s.control != nil {
		if s.evicted == nil {
			s.evicted = map[session.Key]*sender{}
		}
		s.evicted[c.key()] = c
		c.resetMark = s.control.sent
	}
}

func (c *sender) busy() bool { return c.hasUnacked() || c.calls.Len() > 0 || c.private() }
