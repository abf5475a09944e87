package libp2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/route"
)

const (
	// maxHeld is how much waits for the peer to accept the protocol before Write does.
	maxHeld = 64 << 10
	// closingReadTimeout is how long a read may wait once the session is closing. It is for
	// taking what has already arrived.
	closingReadTimeout = 10 * time.Millisecond
)

// A role is what a stream is for.
type role uint8

const (
	forUser    role = iota // OpenStream
	forSends               // a sender's one-way messages
	forRequest             // one request
	forHandler             // the peer opened it
)

// A substream is a session.Stream on one of the muxer's, and its own stream.Driver and
// stream.Blocker. To the muxer's stream it adds the negotiation, and the report of a loss.
type substream struct {
	session.BaseStream
	s       *Session
	raw     route.Stream
	role    role
	slot    *session.Quota // if we opened it
	sender  *sender        // for forSends
	backlog atomic.Bool    // messages wait behind a running handler
	lasting bool           // as its handler is
	watched atomic.Bool    // Done has been called

	negotiation negotiation
	guard       multistream.Guard
	held        []byte

	readDeadline, writeDeadline time.Time // the user's

	acks
}

func (s *Session) newStream(role role, protocol string) *substream {
	st := &substream{s: s, role: role}
	st.Init(s, protocol, &s.mu, st)
	return st
}

// isBackground reports whether the stream neither keeps the connection open nor is missed if
// lost. So it is with libp2p's own protocols, and until the peer has named one.
func (st *substream) isBackground() bool {
	protocol := st.ProtocolLocked()
	return protocol == "" || protocol == wire.Identify || protocol == wire.IdentifyPush || protocol == wire.Ping
}

// Done implements session.Stream. It takes the lock.
func (st *substream) Done() <-chan struct{} {
	watched := st.watched.Swap(true)
	if !watched {
		context.AfterFunc(muxer.ResetContext(st.raw), func() { st.s.locked(st.MarkDone) })
	}
	return st.BaseStream.Done()
}

// Err implements session.Stream. It takes the lock.
func (st *substream) Err() error {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	return cmp.Or(st.Cause(), st.explain(context.Cause(muxer.ResetContext(st.raw))), st.s.Err())
}

func (st *substream) TryRead(b []byte) (n int, err error) {
	if !st.IsAccepted() {
		return 0, stream.ErrWouldBlock
	}
	if st.s.State() >= session.Closing {
		st.renewDeadlines()
	}
	st.s.unlocked(func() { n, err = st.raw.Read(b) })
	if err == nil {
		return n, nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && st.s.State() >= session.Closing && (st.readDeadline.IsZero() || time.Until(st.readDeadline) > 0) {
		err = route.ErrClosed // the deadline was closingReadTimeout
	}
	return n, st.explain(err)
}

func (st *substream) TryWrite(b []byte) (n int, err error) {
	if len(b) == 0 {
		return 0, nil
	}
	if st.negotiation == proposed {
		if safe := st.guard.Safe(b); safe > 0 {
			b = b[:safe]
		} else {
			st.advance(holding)
		}
	}
	switch {
	case st.negotiation == releasing || len(st.held) >= maxHeld:
		return 0, stream.ErrWouldBlock
	case st.negotiation == holding:
		n = min(len(b), maxHeld-len(st.held))
		st.held = append(st.held, b[:n]...)
	default:
		st.s.unlocked(func() { n, err = st.raw.Write(b) })
		st.guard.Wrote(b[:n])
	}
	st.onWritten(n)
	return n, st.explain(err)
}

func (st *substream) OnCloseWrite() (err error) {
	st.holdEarlyEnd()
	if st.negotiation.holdsBytes() || st.role == forSends { // a sender cannot release the lock here
		st.passEnd()
		return nil
	}
	st.s.unlocked(func() { err = st.raw.CloseWrite() })
	return st.explain(err)
}

func (st *substream) OnClose(stream.State) {
	st.holdEarlyEnd()
	if st.written > 0 && st.lost == nil {
		st.expectAck(1)
	}
	st.passEnd()
}

// passEnd passes on a Close or CloseWrite, as far as the negotiation allows: held bytes go
// before our end, and the answer is read before we stop reading.
func (st *substream) passEnd() {
	switch {
	case st.Cause() != nil || st.negotiation.holdsBytes():
	case st.State() == stream.Closed && st.negotiation == agreed:
		_ = st.raw.Close() // a failure shows in its flush
	case st.State() != stream.Open:
		go func() { _ = st.raw.CloseWrite() }() // likewise
	}
	st.cleanUp()
}

func (st *substream) OnReset(code uint32) {
	st.flushMark = 0 // we have given up on it ourselves
	cause := context.Cause(muxer.ResetContext(st.raw))
	if _, byPeer := fault.ResetCode(cause); !byPeer { // or that came first, and is what calls report
		cause = fault.ErrReset
	}
	st.abortWithCode(cause, code)
}

// abort resets the stream, and makes cause the result of every call.
func (st *substream) abort(cause error) { st.abortWithCode(cause, 0) }

func (st *substream) abortWithCode(cause error, code uint32) {
	if st.Cause() == nil {
		st.Fail(cause)
		muxer.Reset(st.raw, code)
	}
	st.lose(st.Cause()) // also if hangUp has failed it: no answer to its proposal will come
}

// cleanUp forgets a stream that is over.
func (st *substream) cleanUp() {
	s := st.s
	over := st.Cause() != nil || st.State() == stream.Closed && st.negotiation == agreed
	if _, known := s.streams[st]; !known || !over || st.query != noQuery {
		return
	}
	delete(s.streams, st)
	if st.role == forHandler {
		s.Incoming--
	} else {
		st.slot.Free()
	}
	s.Changed.Broadcast()
}

// PassReadDeadline keeps the deadline from the muxer while the negotiation reads.
func (st *substream) PassReadDeadline(t time.Time) error {
	st.readDeadline = t
	if !st.IsAccepted() {
		return nil
	}
	if st.s.State() == session.Closing && st.s.InterruptsReads(st.lasting) && (st.role == forUser || st.role == forHandler) {
		t = wait.Earliest(t, time.Now().Add(closingReadTimeout))
	}
	_ = st.raw.SetReadDeadline(t) // the next read reports a failure
	return nil
}

// PassWriteDeadline keeps the deadline from the muxer while there are held bytes, which Write has accepted.
func (st *substream) PassWriteDeadline(t time.Time) error {
	st.writeDeadline = t
	if st.negotiation.holdsBytes() {
		t = time.Time{}
	}
	_ = st.raw.SetWriteDeadline(t) // the next write reports a failure
	return nil
}

// renewDeadlines follows a change of the negotiation's state, or of the session's.
func (st *substream) renewDeadlines() {
	_ = st.PassReadDeadline(st.readDeadline) // neither fails
	_ = st.PassWriteDeadline(st.writeDeadline)
}

// explain turns the muxer's result into the stream's.
func (st *substream) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case st.Cause() != nil:
		return st.Cause()
	case errors.Is(err, fault.ErrUnsupported): // "na", or the reset that may overtake it
		refusal := fmt.Errorf("%w %s", fault.ErrUnsupported, st.ProtocolLocked())
		if code, byPeer := fault.ResetCode(err); byPeer {
			return fault.AsReset(refusal, code)
		}
		return refusal
	case errors.Is(err, route.ErrClosed) && st.s.Err() != nil:
		return st.s.Err()
	}
	return err
}
