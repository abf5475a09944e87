package libp2p

// Learning what has arrived. Libp2p acknowledges nothing, so the muxer is asked soon
// after each write, whether or not anybody flushes. Otherwise all that was ever sent
// would be in doubt when the connection ends.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// queryDelay lets one query cover a run of writes.
const queryDelay = 20 * time.Millisecond

// queryState is when the muxer will next be asked what has arrived on a stream. A task runs
// queryLoop in every state but noQuery.
//
//	noQuery ──────write─────▶ queryLater ──hurry──▶ queryNow
//	        ◀──acked or lost──           ◀──asked──
type queryState uint8

const (
	noQuery    queryState = iota
	queryLater            // after queryDelay
	queryNow              // as soon as the last query has its answer
)

// acks counts a stream's bytes, in which its Close is one more.
type acks struct {
	written, acked int64
	flushMark      int64 // the loss of a byte before this must be reported
	query          queryState
	lost           error // why no more will be acknowledged
}

// onWritten counts bytes that the stream has taken.
func (st *substream) onWritten(n int) {
	if st.role == forUser && st.ProtocolLocked() == wire.Ping { // which is how a relay's connection is kept
		st.s.Touch()
	}
	switch {
	case n == 0 || st.role == forRequest || st.role != forSends && st.isBackground():
	case st.role == forHandler:
		st.s.replied = true
	case st.lost != nil:
		st.reportLoss()
	default:
		st.expectAck(n)
		st.flushMark = st.written
	}
}

func (st *substream) expectAck(n int) {
	st.written += int64(n)
	if st.query == noQuery {
		st.query = queryLater
		st.s.spawn(st.queryLoop)
	}
}

// hurry skips the delay before the next query, if one is to come.
func (st *substream) hurry() {
	if st.query == queryLater {
		st.query = queryNow
		st.WakeWriters()
	}
}

func (st *substream) queryLoop() {
	// await cannot fail but by ctx, which here only bounds a delay.
	await := func(ctx context.Context, done func() bool) {
		_ = st.Await(ctx, func() bool { return done() || st.lost != nil })
	}
	for st.isUnacked(st.written) {
		delay, cancel := context.WithTimeout(context.Background(), queryDelay)
		await(delay, func() bool { return st.query == queryNow || st.State() != stream.Open })
		cancel()
		await(context.Background(), func() bool { return !st.negotiation.holdsBytes() })
		mark := st.written
		st.query = queryLater
		var err error
		st.s.unlocked(func() { err = muxer.Flush(context.Background(), st.raw) })
		await(context.Background(), st.IsAccepted) // a refusal explains more than a reset does
		if err != nil {
			st.lose(st.explain(err))
		} else if st.lost == nil {
			st.acked = mark
			st.WakeWriters()
			st.s.Changed.Broadcast()
		}
	}
	st.query = noQuery
	st.cleanUp()
}

// lose gives up on what has not arrived.
func (st *substream) lose(cause error) {
	if st.lost == nil {
		st.lost = cause
		if st.acked < st.flushMark {
			st.reportLoss()
		}
	}
	st.WakeWriters()
	st.s.Changed.Broadcast()
	st.cleanUp()
}

func (st *substream) reportLoss() {
	switch refused := errors.Is(st.lost, fault.ErrReset) || errors.Is(st.lost, fault.ErrUnsupported); {
	case st.sender != nil:
		st.sender.lose(st.lost)
	case st.State() == stream.Closed || !refused: // a stream that is still open reports a refusal itself
		st.s.Env.Host.Doubt(st.s.InDoubt(st.ProtocolLocked(), st.lost))
	}
}

// isUnacked reports whether some byte before mark is neither acknowledged nor lost.
func (a *acks) isUnacked(mark int64) bool { return a.acked < mark && a.lost == nil }

// awaitAck waits until the bytes before mark are acknowledged or lost.
func (st *substream) awaitAck(ctx context.Context, mark int64) error {
	if st.isUnacked(mark) {
		st.hurry()
	}
	return st.Await(ctx, func() bool { return !st.isUnacked(mark) })
}

// hasUnacked reports whether anything that we sent has yet to arrive.
func (s *Session) hasUnacked() bool {
	for st := range s.streams {
		if st.isUnacked(st.flushMark) {
			return true
		}
	}
	for c := range s.senders {
		if c.state == writing || c.state == draining {
			return true
		}
	}
	return false
}

// Flush implements session.Session.
func (s *Session) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	messages, bytes := map[*sender]uint64{}, map[*substream]int64{}
	for c := range s.senders {
		messages[c] = c.accepted
	}
	for st := range s.streams {
		st.hurry()
		if st.role == forUser && st.isUnacked(st.flushMark) {
			bytes[st] = st.flushMark
		}
	}
	var errs []error
	for c, mark := range messages {
		if err := c.awaitAck(ctx, mark); err != nil {
			errs = append(errs, s.InDoubt(c.key.Protocol, err))
		}
	}
	for st, mark := range bytes {
		if err := st.awaitAck(ctx, mark); err != nil {
			errs = append(errs, s.InDoubt(st.ProtocolLocked(), err))
		}
	}
	return errors.Join(append(errs, s.flushReplies(ctx))...)
}

// flushReplies waits for what handlers wrote. It fails only if ctx ends: a peer that
// leaves has given up on the answers to its own streams.
func (s *Session) flushReplies(ctx context.Context) (err error) {
	if !s.replied || s.Err() != nil {
		return nil
	}
	s.replied = false
	s.unlocked(func() { err = s.muxer.(route.Flusher).Flush(ctx) })
	if err == nil || ctx.Err() == nil {
		return nil
	}
	s.replied = true
	return fmt.Errorf("replies to %s may not have arrived: %w", s.Identity().Peer, err)
}
