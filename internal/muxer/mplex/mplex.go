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
	"net"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer"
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
	sentBody = 8 << 10 // small, because the peer reads none of a frame until its record is whole
)

// New runs mplex on conn, which it then owns. More than limit streams from the peer
// end the connection.
func New(conn net.Conn, limit int) route.Muxer {
	m := &session{conn: conn, limit: limit, streams: map[key]*mplexStream{}, accepted: make(chan *mplexStream)}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	go func() { m.fail(muxer.EndCause(m.read())) }()
	return m
}

// A key names a stream. Each end numbers those that it opens.
type key struct {
	number uint64
	ours   bool
}

type session struct {
	conn     net.Conn
	limit    int
	ctx      context.Context
	cancel   context.CancelCauseFunc
	accepted chan *mplexStream
	writing  wait.Mutex

	mu      sync.Mutex // guards the streams too
	streams map[key]*mplexStream
	next    uint64
	theirs  int // how many of the streams the peer opened
}

func (m *session) read() error {
	in := bufio.NewReaderSize(m.conn, 16<<10)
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
		if err := m.onFrame(key{header >> 3, flag&1 == 1}, flag, in, int(size)); err != nil {
			return err
		}
	}
}

// onFrame takes a frame, whose body is the next size bytes of in.
func (m *session) onFrame(k key, flag uint64, in *bufio.Reader, size int) error {
	m.mu.Lock()
	s := m.streams[k]
	m.mu.Unlock()
	switch {
	case flag == open:
		if err := m.accept(k); err != nil {
			return err
		}
	case s == nil:
	case flag <= data+1:
		return s.onData(in, size)
	case flag <= end+1:
		s.onEnd()
	default:
		s.onReset()
	}
	_, err := in.Discard(size)
	return err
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

func (m *session) add(k key) (*mplexStream, error) {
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
	s := &mplexStream{session: m, key: k}
	s.Init(&m.mu, s)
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
	defer m.mu.Unlock()
	m.cancel(cause)
	for _, s := range m.streams {
		s.Fail(cause)
	}
	m.streams = nil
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
