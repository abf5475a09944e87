package libp2p

// Learning what has arrived. Libp2p acknowledges nothing, so the muxer is asked soon
// after each write, whether or not anybody flushes. Otherwise all that was ever sent
// would be in doubt when the connection ends.

import (
	"context"
	"errors"
	"time"

	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

// settleDelay lets one question cover a run of writes.
const settleDelay = 20 * time.Millisecond

// A settlement counts a stream's bytes, in which its end is one more.
type settlement struct {
	written, arrived int64
	vouched          int64 // those whose loss must be reported
	settling         bool
	urgent           bool
	lost             error
	sender           *sender // is told of a loss, if the stream has one
}

// wrote counts bytes that the stream has taken.
func (st *stream) wrote(n int) {
	if st.role == forUser && st.protocol == wire.Ping { // which is how a relay's connection is kept
		st.s.active = true
	}
	switch {
	case st.builtin && st.role != forSends || n == 0 || st.role == forRequest:
	case st.role == forHandler:
		st.s.replied = true
	case st.lost != nil:
		st.report()
	default:
		st.written += int64(n)
		st.vouched = st.written
		st.startSettling()
	}
}

func (st *stream) wroteEnd() {
	if st.written > 0 && st.lost == nil {
		st.written++
		st.startSettling()
	}
}

func (st *stream) startSettling() {
	if !st.settling {
		st.settling = true
		st.s.start(&st.s.sending, st.settle)
	}
}

// hurry asks for the next settlement now.
func (st *stream) hurry() {
	st.urgent = st.settling
	st.changed.Broadcast()
}

func (st *stream) settle() {
	s := st.s
	for st.arrived < st.written && st.lost == nil {
		soon, cancel := context.WithTimeout(context.Background(), settleDelay)
		_ = s.await(soon, &st.changed, func() bool { return st.urgent || st.ended || st.lost != nil }) // either way, it is time
		cancel()
		for st.holding && st.lost == nil {
			st.wait()
		}
		mark := st.written
		st.urgent = false
		var err error
		s.unlocked(func() { err = muxer.Flush(context.Background(), st.raw) })
		for !st.accepted && st.lost == nil { // a refusal explains more than a reset does
			st.wait()
		}
		if err != nil {
			st.lose(st.explain(err))
		} else if st.lost == nil {
			st.arrived = mark
		}
		st.changed.Broadcast()
		s.changed.Broadcast()
	}
	st.settling = false
	st.tidy()
}

// lose gives up on what has not arrived.
func (st *stream) lose(cause error) {
	if st.lost == nil {
		st.lost = cause
		if st.arrived < st.vouched {
			st.report()
		}
	}
	st.changed.Broadcast()
	st.s.changed.Broadcast()
	st.tidy()
}

func (st *stream) report() {
	switch refused := errors.Is(st.lost, fault.ErrReset) || errors.Is(st.lost, fault.ErrUnsupported); {
	case st.sender != nil:
		st.sender.lose(st.lost)
	case st.closed || !refused: // a stream that is still open reports a refusal itself
		st.s.Env.Host.Doubt(st.s.doubt(st.protocol, st.lost))
	}
}

// owes reports whether the fate of the bytes up to mark is still open.
func (st *stream) owes(mark int64) bool { return st.arrived < mark && st.lost == nil }

func (st *stream) await(ctx context.Context, mark int64) error {
	if st.owes(mark) {
		st.hurry()
	}
	return st.s.await(ctx, &st.changed, func() bool { return !st.owes(mark) })
}
