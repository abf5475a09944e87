// Package mplex is the /mplex/6.7.0 stream multiplexer. It has no flow control: a
// stream that is not read holds up all the others.
//
// A frame is a uvarint of the stream's number times eight plus a flag, then a
// uvarint length, then the body.
package mplex

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// The flags that a stream's acceptor sends. Its opener sends each plus one.
const (
	open  = 0
	data  = 1
	end   = 3
	reset = 5
)

const (
	maxBody  = 1 << 20
	sentBody = 8 << 10 // small, for the peer reads none of a frame until its record is whole
)

// New runs mplex on conn, which it then owns. More than limit streams from the peer
// end the connection.
func New(conn net.Conn, limit int) route.Muxer {
	m := &session{conn: conn, limit: limit, streams: map[key]*stream{}, accepted: make(chan *stream)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	go func() { m.fail(muxer.EndCause(m.read())) }()
	return m
}

type key struct {
	number uint64
	ours   bool
}

type session struct {
	conn     net.Conn
	limit    int
	ctx      context.Context
	cancel   context.CancelCauseFunc
	accepted chan *stream
	writing  wait.Turn

	mu      sync.Mutex
	streams map[key]*stream
	next    uint64
	theirs  int
}

func (m *session) read() error {
	in, buf := bufio.NewReader(m.conn), make([]byte, 16<<10)
	for {
		header, err := binary.ReadUvarint(in)
		if err != nil {
			return err
		}
		size, err := binary.ReadUvarint(in)
		if err != nil {
			return err
		}
		flag := header & 7
		if size > maxBody || flag == 7 {
			return fmt.Errorf("%w: an mplex frame of %d bytes with flag %d", route.ErrMalformed, size, flag)
		}
		body := io.LimitReader(in, int64(size))
		k := key{header >> 3, flag&1 == 1}
		m.mu.Lock()
		s := m.streams[k]
		m.mu.Unlock()
		switch {
		case flag == open:
			err = m.accept(k)
		case s == nil:
		case flag <= data+1:
			_, _ = io.CopyBuffer(s.feed, body, buf) // fails if the stream has closed, and the rest is then skipped
		case flag <= end+1:
			err = s.feed.Close()
		default:
			s.abort(muxer.PeerReset(0))
		}
		if _, skipping := io.Copy(io.Discard, body); err != nil || skipping != nil {
			return errors.Join(err, skipping)
		}
	}
}

func (m *session) accept(k key) error {
	s, err := m.add(k)
	if err != nil {
		return err
	}
	select {
	case m.accepted <- s:
		return nil
	case <-m.ctx.Done():
		return context.Cause(m.ctx)
	}
}

func (m *session) add(k key) (*stream, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.ctx.Err() != nil:
		return nil, context.Cause(m.ctx)
	case k.ours:
		k.number = m.next
		m.next++
	case m.streams[k] != nil:
		return nil, fmt.Errorf("%w: an mplex stream opened twice", route.ErrMalformed)
	case m.theirs == m.limit:
		return nil, fmt.Errorf("%w: %d mplex streams", route.ErrLimit, m.limit)
	default:
		m.theirs++
	}
	s := &stream{muxer: m, key: k}
	s.in, s.feed = net.Pipe()
	m.streams[k] = s
	return s, nil
}

func (m *session) write(number, flag uint64, body []byte) error {
	frame := binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 16+len(body)), number<<3|flag), uint64(len(body)))
	m.writing.Lock()
	defer m.writing.Unlock()
	_, err := m.conn.Write(append(frame, body...))
	return err
}

func (m *session) fail(cause error) {
	m.mu.Lock()
	m.cancel(cause)
	all := m.streams
	m.streams = nil
	m.mu.Unlock()
	for _, s := range all {
		s.abort(cause)
	}
}

func (m *session) OpenStream(context.Context) (route.Stream, error) {
	s, err := m.add(key{ours: true})
	if err != nil {
		return nil, err
	}
	return s, m.write(s.key.number, open, nil)
}

func (m *session) AcceptStream() (route.Stream, error) {
	select {
	case s := <-m.accepted:
		return s, nil
	case <-m.ctx.Done():
		return nil, context.Cause(m.ctx)
	}
}

func (*session) Ping(context.Context) (time.Duration, error) { return 0, errors.ErrUnsupported }

func (*session) RTT() time.Duration { return 0 }

func (m *session) Close() error {
	m.fail(route.ErrClosed)
	return m.conn.Close()
}

type stream struct {
	muxer    *session
	key      key
	in, feed net.Conn // a pipe from the connection's reader
	err      atomic.Pointer[error]
	ended    atomic.Bool // our direction
}

func (s *stream) send(flag uint64, body []byte) error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	if s.key.ours {
		flag++
	}
	return s.muxer.write(s.key.number, flag, body)
}

func (s *stream) abort(cause error) {
	s.err.CompareAndSwap(nil, &cause)
	_ = s.in.Close() // a pipe's Close never fails
	m := s.muxer
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams[s.key] == s {
		delete(m.streams, s.key)
		if !s.key.ours {
			m.theirs--
		}
	}
}

func (s *stream) Read(b []byte) (int, error) {
	n, err := s.in.Read(b)
	if cause := s.err.Load(); err != nil && cause != nil {
		err = *cause
	}
	return n, err
}

func (s *stream) Write(b []byte) (n int, err error) {
	for body := range slices.Chunk(b, sentBody) {
		if err := s.send(data, body); err != nil {
			return n, err
		}
		n += len(body)
	}
	return n, nil
}

func (s *stream) CloseWrite() error {
	if s.ended.Swap(true) {
		return nil
	}
	return s.send(end, nil)
}

func (s *stream) Close() error {
	defer s.abort(net.ErrClosed)
	return s.CloseWrite()
}

func (s *stream) Reset() error {
	defer s.abort(fault.ErrReset)
	return s.send(reset, nil)
}

func (s *stream) SetReadDeadline(t time.Time) error { return s.in.SetReadDeadline(t) }

// Streams share one writer, so none can have a deadline for writing.

func (*stream) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

func (*stream) SetDeadline(time.Time) error { return os.ErrNoDeadline }
