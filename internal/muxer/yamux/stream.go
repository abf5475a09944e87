package yamux

import (
	"cmp"
	"context"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// discardTime is how long a closed stream is watched for writes, to refuse them.
const discardTime = 10 * time.Second

// A yamuxStream is a Raw. The tap's lock guards its counts, in which the end of the
// stream is one more byte.
type yamuxStream struct {
	*yamux.Stream
	conn    *yamuxConn
	aborted context.Context
	abort   context.CancelCauseFunc

	queued, left      int64
	finLeft, finHeard bool
	closedAfterUs     bool
	released          bool
}

func (s *yamuxStream) Read(b []byte) (int, error) {
	n, err := s.Stream.Read(b)
	if n > 0 { // an error is then the window update's, and the bytes behind these are still good
		s.conn.tap.memory.read(s.StreamID(), n)
		return n, nil
	}
	return 0, streamCause(err)
}

// Write keeps each frame within a stride, for a peer reads none of one until it is whole.
func (s *yamuxStream) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		var n int
		n, err = s.Stream.Write(b[written:min(len(b), written+s.conn.tap.stride())])
		s.count(n)
		written += n
	}
	return written, streamCause(err)
}

func (s *yamuxStream) CloseWrite() error {
	err := s.Stream.CloseWrite()
	if err == nil {
		s.count(1)
	}
	return streamCause(err)
}

func (s *yamuxStream) count(n int) {
	s.conn.tap.mu.Lock()
	defer s.conn.tap.mu.Unlock()
	s.queued += int64(n)
}

// Discard answers more data with a reset, for yamux has no other way to stop a writer.
// Our own data is safe from it, since its end went first.
func (s *yamuxStream) Discard() {
	t := &s.conn.tap
	t.mu.Lock()
	finished := s.finHeard
	t.mu.Unlock()
	if !finished {
		_ = s.SetReadDeadline(time.Now().Add(discardTime)) // never fails
		if n, _ := s.Stream.Read(make([]byte, 1)); n > 0 {
			_ = s.Stream.Reset() // never fails
		}
	}
	_ = s.CloseRead() // never fails
	s.release()
}

func (s *yamuxStream) Reset(code uint32) {
	_ = s.ResetWithError(code) // never fails
	s.release()
}

func (s *yamuxStream) release() {
	t := &s.conn.tap
	t.memory.forget(s.StreamID())
	t.mu.Lock()
	defer t.mu.Unlock()
	s.released = true
	t.tidy(s)
}

func (s *yamuxStream) Flush(ctx context.Context) error {
	t := &s.conn.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	mark := s.queued
	known := func() bool { return s.closedAfterUs || s.aborted.Err() != nil }
	err := t.await(ctx, func() bool { return s.left >= mark || known() })
	if err == nil {
		err = t.roundTrip(ctx, known)
	}
	if s.closedAfterUs {
		return nil
	}
	return cmp.Or(err, context.Cause(s.aborted))
}

func (s *yamuxStream) ResetContext() context.Context { return s.aborted }
