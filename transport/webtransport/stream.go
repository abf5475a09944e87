package webtransport

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/quic-go/webtransport-go"

	"github.com/missive/missive/route"
)

// ackDelay is well over how long a peer may delay an acknowledgement.
const ackDelay = 100 * time.Millisecond

var errWriteClosed = errors.New("the stream is closed for writing")

// A stream is the library's, with the errors and the optional methods that a node looks for.
type stream struct {
	*webtransport.Stream
	conn    *conn
	state   *streamState
	writing sync.Mutex // held during a Write
}

var (
	_ route.Flusher      = (*stream)(nil)
	_ route.ResetWatcher = (*stream)(nil)
)

func (c *conn) newStream(library *webtransport.Stream) *stream {
	s := &stream{Stream: library, conn: c}
	s.state = c.trace.follow(library.StreamID(), c.preamble, s.Reset)
	return s
}

func (s *stream) Read(b []byte) (int, error) {
	n, err := s.Stream.Read(b)
	s.conn.trace.onRead(s.state, n)
	return n, s.conn.explain(err)
}

func (s *stream) Write(b []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if !s.conn.trace.onWrite(s.state, len(b)) {
		return 0, errWriteClosed
	}
	n, err := s.Stream.Write(b)
	if err != nil {
		s.conn.trace.onUnwritten(s.state, len(b)-n)
	}
	if errors.Is(err, io.EOF) { // the session's, and not a reader's
		err = s.conn.awaitEnd()
	}
	return n, s.conn.explain(err)
}

func (s *stream) CloseWrite() error {
	if !s.conn.trace.onCloseWrite(s.state) {
		return nil
	}
	finish := func() {
		defer s.writing.Unlock()
		_ = s.Stream.Close() // fails only if the peer reads no more
	}
	if s.writing.TryLock() {
		finish()
		return nil
	}
	go func() { // the end follows the Write that is under way
		s.writing.Lock()
		finish()
	}()
	return nil
}

func (s *stream) Close() error {
	s.CancelRead(0)
	s.conn.trace.release(s.state, nil)
	return s.CloseWrite()
}

// Reset sends no code, for libp2p has none on WebTransport.
func (s *stream) Reset() error {
	s.CancelRead(0)
	s.CancelWrite(0)
	s.conn.trace.release(s.state, route.ErrReset)
	return nil
}

func (s *stream) Flush(ctx context.Context) error {
	trace := s.conn.trace
	sent := trace.markOf(s.state)
	err := s.conn.await(ctx, sent)
	if err != nil || trace.lossOf(sent) == nil {
		return err
	}
	// A peer that has read all may stop the stream just before it acknowledges.
	select {
	case <-time.After(ackDelay):
		return trace.lossOf(sent)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *stream) ResetContext() context.Context { return s.state.peerReset }
