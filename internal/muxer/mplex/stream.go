package mplex

import (
	"bufio"
	"io"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/wire/fault"
)

// An mplexStream is a stream.Conn and its driver. Streams share one writer, so a deadline or
// Close stops a Write only between frames.
type mplexStream struct {
	stream.Conn
	session *session
	key     key

	unread      []byte // lent by the connection's reader, which waits until it is empty
	receivedEnd bool
}

// onData lends the next size bytes of in to Read. It skips them if nobody will read.
func (s *mplexStream) onData(in *bufio.Reader, size int) error {
	for size > 0 {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		piece, _ := in.Peek(min(size, in.Buffered()))
		s.session.mu.Lock()
		s.unread = piece
		s.WakeReaders()
		_ = s.Await(s.session.ctx, func() bool { return len(s.unread) == 0 || s.receivedEnd || s.State() >= stream.Failed }) // the next read reports the session's end
		s.unread = nil
		s.session.mu.Unlock()
		_, _ = in.Discard(len(piece))
		size -= len(piece)
	}
	return nil
}

func (s *mplexStream) onEnd() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.receivedEnd = true
	s.WakeReaders()
}

func (s *mplexStream) onReset() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.Fail(fault.PeerReset(0))
	s.forget()
}

func (s *mplexStream) TryRead(b []byte) (int, error) {
	switch {
	case s.receivedEnd:
		return 0, io.EOF
	case len(s.unread) == 0:
		return 0, stream.ErrWouldBlock
	}
	n := copy(b, s.unread)
	s.unread = s.unread[n:]
	s.WakeWriters() // which is what onData waits on
	return n, nil
}

func (s *mplexStream) TryWrite(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	body := b[:min(len(b), sentBody)]
	if err := s.send(data, body); err != nil {
		return 0, err
	}
	return len(body), nil
}

// send writes a frame, and releases the lock meanwhile.
func (s *mplexStream) send(flag uint64, body []byte) error {
	if s.key.ours {
		flag++
	}
	s.session.mu.Unlock()
	defer s.session.mu.Lock()
	return s.session.write(s.key.number, flag, body)
}

func (s *mplexStream) OnCloseWrite() error {
	s.AwaitWrite()
	return s.send(end, nil)
}

func (s *mplexStream) OnClose(from stream.State) {
	switch from {
	case stream.Open:
		go s.sendLast(end)
	case stream.WriteClosed:
		s.forget()
	default: // whatever failed it has seen to that
	}
}

func (s *mplexStream) OnReset(uint32) {
	if s.State() < stream.Failed {
		go s.sendLast(reset)
	}
	s.Fail(fault.ErrReset)
}

// sendLast sends the stream's last frame. Until then the stream counts against the limit, so a
// peer that does not read cannot pile up goroutines.
func (s *mplexStream) sendLast(flag uint64) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.AwaitWrite()
	_ = s.send(flag, nil) // the reader reports the connection's end
	s.forget()
}

func (s *mplexStream) forget() {
	m := s.session
	if m.streams[s.key] != s {
		return
	}
	delete(m.streams, s.key)
	if !s.key.ours {
		m.theirs--
	}
}
