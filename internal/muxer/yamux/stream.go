package yamux

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/route"
)

// discardTimeout is how long a closed stream is watched for writes, to refuse them.
const discardTimeout = 10 * time.Second

// A finState is which FINs have passed the tap, and in which order:
//
//	noFin ──ours──▶ finSent ──the peer's──▶ finAnswered
//	  └──the peer's──▶ finReceived
type finState uint8

const (
	noFin finState = iota
	finSent
	finReceived
	finAnswered // the peer is taken to have finished with all that we sent
)

// A stream is a muxer.LibraryStream. The tap's lock guards its state.
type stream struct {
	*yamux.Stream
	tap       *tap
	resetCtx  context.Context
	markReset context.CancelCauseFunc

	queued, sent int64 // bytes given to the library, and seen by the tap; the FIN counts as one
	fin          finState
	released     bool
	head         head

	read int64 // bytes; only the reader uses it
}

func (t *tap) adopt(lib *yamux.Stream, err error) (route.Stream, error) {
	if err != nil {
		return nil, connCause(err)
	}
	s := &stream{Stream: lib, tap: t}
	s.resetCtx, s.markReset = context.WithCancelCause(context.Background())
	t.memory.Open(uint64(s.StreamID()))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams[s.StreamID()] = s
	s.head.isKept = s.StreamID() > t.lastMissed[s.StreamID()%2]
	return muxer.Adapt(s), nil
}

func (s *stream) Read(b []byte) (int, error) {
	n, err := s.Stream.Read(b)
	if n > 0 { // an error is then the window update's, and the bytes behind these are still good
		s.tap.memory.Read(uint64(s.StreamID()), n)
	} else if errors.Is(err, yamux.ErrStreamReset) {
		n = s.readHead(b)
	}
	if n == 0 {
		return 0, streamCause(err)
	}
	s.read += int64(n)
	return n, nil
}

// Write keeps each frame within a stride, because a peer reads none of one until it is whole.
func (s *stream) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		var n int
		n, err = s.Stream.Write(b[written:min(len(b), written+s.tap.stride())])
		s.addQueued(n)
		written += n
	}
	return written, streamCause(err)
}

func (s *stream) CloseWrite() error {
	err := s.Stream.CloseWrite()
	if err == nil {
		s.addQueued(1)
	}
	return streamCause(err)
}

func (s *stream) addQueued(n int) {
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	s.queued += int64(n)
}

// Discard answers more data with a reset, because yamux has no other way to stop a writer.
// That cannot destroy our own data, whose FIN went first.
func (s *stream) Discard() {
	s.tap.mu.Lock()
	mayWrite := s.fin < finReceived
	s.tap.mu.Unlock()
	if mayWrite {
		_ = s.SetReadDeadline(time.Now().Add(discardTimeout)) // never fails
		if n, _ := s.Stream.Read(make([]byte, 1)); n > 0 {
			_ = s.Stream.Reset() // never fails
		}
	}
	_ = s.CloseRead() // never fails
	s.release()
}

func (s *stream) Reset(code uint32) {
	_ = s.ResetWithError(code) // never fails
	s.release()
}

func (s *stream) release() {
	s.tap.memory.Forget(uint64(s.StreamID()))
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	s.released = true
	s.tap.cleanUp(s)
}

func (s *stream) Flush(ctx context.Context) error {
	t := s.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	mark := s.queued
	decided := func() bool { return s.fin == finAnswered || s.resetCtx.Err() != nil }
	err := t.await(ctx, func() bool { return s.sent >= mark || decided() })
	if err == nil {
		err = t.roundTrip(ctx, decided)
	}
	if s.fin == finAnswered {
		return nil
	}
	return cmp.Or(err, context.Cause(s.resetCtx))
}

func (s *stream) ResetContext() context.Context { return s.resetCtx }
