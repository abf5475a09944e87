package native

// What a channel knows of the records that it has sent.

import (
	"context"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

type acks struct {
	// Records are counted from 1, and acknowledged in order; one that has expired counts as
	// acknowledged. Flush answers for those up to flushMark.
	sent, acked, flushMark uint64
	ackWaiters             wait.Cond
	lost                   *fault.DeliveryError // set once messages are in doubt

	accepted bool // the peer has answered the header
	// acceptedByReset marks a one-way offer of the peer's, whose answer was our Reset.
	acceptedByReset bool
	sentEarly       bool // the header carried a message, which Flush answers for too
	expired         bool // a record has, since the last Flush
}

// Settle implements message.Tracker.
func (c *channel) Settle(token uint64, arrived bool) {
	c.acked = token
	if !arrived {
		c.self.onExpired(token)
	}
	if token == c.sent || c.ackWaiters.Waiting() {
		c.onProgress()
	}
}

// onExpired reports the loss of a reliable one-way message. A private channel's own Flush does
// that, until the channel is closed.
func (c *channel) onExpired(uint64) {
	if !c.ours || !c.reliable() {
		return
	}
	c.expired = true
	if !c.private() || c.state == flushing {
		c.s.Env.Host.Doubt(c.s.InDoubt(c.protocol, fault.ErrExpired))
	}
}

// onHeader takes the peer's answer to a channel of ours.
func (c *channel) onHeader(header *pb.StreamHeader) {
	c.accepted = true
	c.replay = nil
	c.self.onAccepted(header)
	c.offerRoom()
	c.onProgress()
}

func (c *channel) onProgress() {
	c.ackWaiters.Reach(c.acked)
	if c.acked < c.sent {
		return
	}
	c.self.onAllAcked()
	if c.state == flushing && c.accepted {
		c.reset(pb.Reset_DONE, "", route.ErrClosed)
	}
	if c.s.State() >= session.Retiring {
		c.s.signal()
	}
}

// unackedUpTo reports whether any of the first mark records may not have arrived. A reliable one
// has only arrived once the channel is accepted too.
func (c *channel) unackedUpTo(mark uint64) bool {
	return c.acked < mark || !c.accepted && (mark > 0 || c.sentEarly) && c.reliable()
}

// hasUnacked reports whether anything of the user's is still under way.
func (c *channel) hasUnacked() bool {
	return c.err == nil && c.kind != pb.StreamHeader_CONTROL && (c.acked < c.sent || c.unackedUpTo(c.flushMark))
}

// awaitAcks waits until the first mark records have arrived or the channel has ended. It fails
// only if ctx ends first.
func (c *channel) awaitAcks(ctx context.Context, mark uint64) error {
	if c.err == nil && c.unackedUpTo(mark) {
		c.s.paths.Probe(0)
	}
	for c.err == nil && c.unackedUpTo(mark) {
		if err := c.ackWaiters.WaitFor(ctx, c.s.Conn, mark); err != nil {
			return err
		}
	}
	return nil
}

// reportDoubt tells the host, and the channel's own Flush, that messages may not have arrived.
func (c *channel) reportDoubt(cause error) {
	if c.lost == nil {
		c.self.wake() // whoever hears of this may send again, and that must not join a lost bundle
		c.lost = c.s.InDoubt(c.protocol, cause)
		c.s.Env.Host.Doubt(c.lost)
	}
}

// abandonFlush makes Flush answer for nothing that was sent so far.
func (c *channel) abandonFlush() {
	c.flushMark = 0
	c.sentEarly = false
}
