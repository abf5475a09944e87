package libp2p

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/base/netaddr"
	basestream "github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/route"
)

const (
	// maxHeld is how much waits for the peer to accept the protocol before Write does.
	maxHeld = 64 << 10
	// lastCall is how long a read may wait once the session is closing. It is for
	// taking what has already arrived.
	lastCall = 10 * time.Millisecond
)

// A role is what a stream is for.
type role int

const (
	forUser    role = iota // OpenStream
	forSends               // a sender's one-way messages
	forRequest             // one request
	forHandler             // the peer opened it
)

// A stream is a session.Stream. Its exported methods take the session's lock.
type stream struct {
	s        *Session
	raw      route.Stream
	role     role
	place    *session.Quota // if we opened it
	protocol string
	builtin  bool // it neither holds the connection open nor is missed if lost
	changed  wait.Cond
	backlog  atomic.Bool // messages wait behind a running handler

	accepted bool
	guard    multistream.Guard
	holding  bool // later bytes must follow held
	held     []byte

	readBy, writeBy deadline
	writing         bool // a Write is under way, and others wait their turn
	ended, closed   bool // by CloseWrite or Close; by Close
	err             error

	settlement
}

type deadline struct {
	wait.Deadline
	at time.Time
}

func (st *stream) name(protocol string) {
	st.protocol = protocol
	st.builtin = protocol == wire.Identify || protocol == wire.IdentifyPush || protocol == wire.Ping
	st.s.active = st.s.active || !st.builtin
}

// check says why a call cannot go on, whichever way it goes.
func (st *stream) check(by *deadline) error {
	switch {
	case st.closed:
		return net.ErrClosed
	case st.err != nil:
		return st.err
	case by.Passed():
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (st *stream) wait() { _ = st.changed.Wait(context.Background(), &st.s.mu) } // never cancelled

// lastCalled reports whether reads are to stop waiting for the peer.
func (st *stream) lastCalled() bool {
	return st.s.closing && (st.role == forUser || st.role == forHandler)
}

// applyDeadlines gives the muxer the user's deadlines, but for a direction that the
// negotiation is using.
func (st *stream) applyDeadlines() {
	var read, write time.Time
	if st.accepted {
		read = st.readBy.at
		if st.lastCalled() {
			read = wait.Earliest(read, time.Now().Add(lastCall))
		}
	}
	if !st.holding {
		write = st.writeBy.at
	}
	_, _ = st.raw.SetReadDeadline(read), st.raw.SetWriteDeadline(write) // the next call reports a failure
}

func (st *stream) Read(b []byte) (n int, err error) {
	s := st.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for err = st.check(&st.readBy); err == nil && !st.accepted; err = st.check(&st.readBy) {
		st.wait()
	}
	if err != nil {
		return 0, err
	}
	if st.lastCalled() {
		st.applyDeadlines()
	}
	s.unlocked(func() { n, err = st.raw.Read(b) })
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded) && !st.readBy.Passed():
		if st.lastCalled() {
			err = route.ErrClosed
		}
	}
	return n, st.explain(err)
}

func (st *stream) Write(b []byte) (n int, err error) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	return st.write(b)
}

func (st *stream) write(b []byte) (n int, err error) {
	for mine := false; ; {
		switch err := st.check(&st.writeBy); {
		case err != nil:
			return n, err
		case st.ended:
			return n, basestream.ErrWriteClosed
		case n == len(b):
			return n, nil
		case !mine && !st.writing:
			mine, st.writing = true, true
			defer st.endWrite()
		case !mine || st.holding && (st.accepted || len(st.held) >= maxHeld):
			st.wait()
		default:
			k, err := st.put(b[n:])
			n += k
			if err != nil || n == len(b) {
				return n, err
			}
		}
	}
}

// put writes, or holds back, the first part of b.
func (st *stream) put(b []byte) (n int, err error) {
	if !st.accepted && !st.holding {
		if safe := st.guard.Safe(b); safe > 0 {
			b = b[:safe]
		} else {
			st.holding = true
			st.applyDeadlines()
		}
	}
	if st.holding {
		n = min(len(b), maxHeld-len(st.held))
		st.held = append(st.held, b[:n]...)
	} else {
		st.s.unlocked(func() { n, err = st.raw.Write(b) })
		if err != nil {
			err = st.explain(err)
		}
		st.guard.Wrote(b[:n])
	}
	st.wrote(n)
	return n, err
}

func (st *stream) endWrite() {
	st.writing = false
	st.changed.Broadcast()
}

func (st *stream) CloseWrite() (err error) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if st.ended || st.err != nil {
		return st.err
	}
	st.ended = true
	st.changed.Broadcast()
	if st.holding {
		return nil
	}
	st.s.unlocked(func() { err = st.raw.CloseWrite() })
	if err != nil {
		return st.explain(err)
	}
	return nil
}

func (st *stream) Close() error {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.close()
	return nil
}

func (st *stream) close() {
	if st.closed {
		return
	}
	st.closed, st.ended = true, true
	st.readBy.Stop()
	st.writeBy.Stop()
	st.wroteEnd()
	st.conclude()
}

// conclude passes on a close, as far as the negotiation allows: held bytes go before
// our end, and the answer is read before we stop reading.
func (st *stream) conclude() {
	switch {
	case st.err != nil || st.holding:
	case st.closed && st.accepted:
		_ = st.raw.Close() // never fails
	case st.ended:
		go func() { _ = st.raw.CloseWrite() }() // settling reports a failure
	}
	st.changed.Broadcast()
	st.tidy()
}

func (st *stream) Reset() error {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.vouched = 0 // we have given up on it ourselves
	st.fail(fault.ErrReset)
	return nil
}

// fail resets the stream, and makes cause the result of every call.
func (st *stream) fail(cause error) {
	if st.err != nil {
		return
	}
	st.err = cause
	_ = st.raw.Reset() // never fails
	st.readBy.Stop()
	st.writeBy.Stop()
	st.lose(cause)
}

// tidy forgets a stream that is over.
func (st *stream) tidy() {
	s := st.s
	if _, known := s.streams[st]; !known || st.settling || st.err == nil && (!st.closed || !st.accepted || st.holding) {
		return
	}
	delete(s.streams, st)
	if st.role == forHandler {
		s.accepted--
	} else {
		st.place.Free()
	}
	s.changed.Broadcast()
}

func (st *stream) Accepted(ctx context.Context) (string, error) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if err := st.s.await(ctx, &st.changed, func() bool { return st.accepted || st.err != nil }); err != nil {
		return "", err
	}
	if !st.accepted {
		return "", st.err
	}
	return st.protocol, nil
}

func (st *stream) Protocol() string {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	return st.protocol
}

func (st *stream) Session() session.Session { return st.s }

func (st *stream) SetDeadline(t time.Time) error { return st.set(t, &st.readBy, &st.writeBy) }

func (st *stream) SetReadDeadline(t time.Time) error { return st.set(t, &st.readBy) }

func (st *stream) SetWriteDeadline(t time.Time) error { return st.set(t, &st.writeBy) }

func (st *stream) set(t time.Time, deadlines ...*deadline) error {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	if st.closed {
		return net.ErrClosed
	}
	for _, d := range deadlines {
		d.at = t
		d.Set(t, &st.s.mu, &st.changed)
	}
	st.applyDeadlines()
	return nil
}

func (st *stream) LocalAddr() net.Addr { return netaddr.Of(st.s.identity.Local) }

func (st *stream) RemoteAddr() net.Addr { return netaddr.Of(st.s.identity.Remote) }
