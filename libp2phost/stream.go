package libp2phost

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/fault"
)

var errReadClosed = also(errors.New("the stream is closed for reading"), network.ErrReset)

// A rawStream is a session's stream, or an unnamed.
type rawStream interface {
	io.ReadWriteCloser
	CloseWrite() error
	ResetWithCode(uint32) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A stream is a network.Stream.
type stream struct {
	raw      rawStream
	conn     *conn
	serial   uint64
	stat     network.Stats
	scope    network.StreamManagementScope
	protocol atomic.Pointer[protocol.ID]
	// holders keep the scope: the stream until it has finished, and its handler until that returns.
	holders    atomic.Int32
	scopeEnded atomic.Bool

	reading                 sync.Mutex
	readClosed, writeClosed atomic.Bool
	ownReset                atomic.Pointer[network.StreamError]
	failure                 atomic.Pointer[error] // set if the node has let go of a stream that the program has not
	finished                chan struct{}         // closed by Close or Reset
	finish                  func()
}

// newStream returns a stream that has yet to be given its raw one, if the resource manager has room.
func (c *conn) newStream(outbound bool) (*stream, error) {
	scope, err := c.h.config.ResourceManager.OpenStream(c.RemotePeer(), direction(outbound))
	if err != nil {
		c.h.bridge.Drop(drop.StreamLimit)
		return nil, err
	}
	s := &stream{
		conn: c, serial: serial.Add(1), scope: scope, finished: make(chan struct{}),
		stat: network.Stats{Direction: direction(outbound), Opened: time.Now()},
	}
	s.protocol.Store(new(protocol.ID))
	s.holders.Store(1)
	s.finish = sync.OnceFunc(func() {
		c.forget(s)
		s.release()
		close(s.finished)
	})
	return s, nil
}

func (s *stream) release() {
	holders := s.holders.Add(-1)
	if holders == 0 {
		s.endScope()
	}
}

// endScope is called as the stream ends and as its connection does. The first counts.
func (s *stream) endScope() {
	hadEnded := s.scopeEnded.Swap(true)
	if !hadEnded {
		s.scope.Done()
	}
}

// translate returns an error as go-libp2p's users test for it. To them, whatever
// breaks a stream is a reset.
func (s *stream) translate(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		return err
	}
	if failure := s.failure.Load(); failure != nil {
		err = *failure
	}
	if errors.Is(err, fault.ErrUnsupported) {
		return notSupported(withResetCode(err), s.Protocol())
	}
	if _, byPeer := fault.ResetCode(err); byPeer {
		return withResetCode(err)
	}
	if own := s.ownReset.Load(); own != nil {
		return own
	}
	if code, byPeer := fault.CloseCode(err); byPeer {
		return &network.ConnError{ErrorCode: network.ConnErrorCode(code), Remote: true, TransportError: err}
	}
	if code := s.conn.ownClose.Load(); code != nil {
		return &network.ConnError{ErrorCode: *code, TransportError: err}
	}
	return fmt.Errorf("%w: %w", network.ErrReset, err)
}

func (s *stream) Read(b []byte) (n int, err error) {
	if s.readClosed.Load() {
		return 0, errReadClosed
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	n, err = s.raw.Read(b)
	if r := s.conn.h.config.BandwidthReporter; r != nil && n > 0 {
		r.LogRecvMessage(int64(n))
		r.LogRecvMessageStream(int64(n), s.Protocol(), s.conn.RemotePeer())
	}
	if err != nil && s.readClosed.Load() {
		return n, errReadClosed
	}
	return n, s.translate(err)
}

func (s *stream) Write(b []byte) (int, error) {
	n, err := s.raw.Write(b)
	if r := s.conn.h.config.BandwidthReporter; r != nil && n > 0 {
		r.LogSentMessage(int64(n))
		r.LogSentMessageStream(int64(n), s.Protocol(), s.conn.RemotePeer())
	}
	return n, s.translate(err)
}

func (s *stream) CloseWrite() error {
	s.writeClosed.Store(true)
	if s.readClosed.Load() {
		return s.Close()
	}
	return s.translate(s.raw.CloseWrite())
}

// CloseRead interrupts a Read, and discards whatever else the peer writes.
func (s *stream) CloseRead() error {
	wasClosed := s.readClosed.Swap(true)
	if wasClosed {
		return nil
	}
	if s.writeClosed.Load() {
		return s.Close()
	}
	_ = s.raw.SetReadDeadline(time.Now()) // fails only once closed
	go func() {
		s.reading.Lock()
		_ = s.raw.SetReadDeadline(time.Time{})
		s.reading.Unlock()
		_, _ = io.Copy(io.Discard, s.raw) // nobody wants to know how it ends
	}()
	return nil
}

func (s *stream) SetReadDeadline(t time.Time) error {
	if s.readClosed.Load() {
		return nil
	}
	return s.raw.SetReadDeadline(t)
}

func (s *stream) SetWriteDeadline(t time.Time) error { return s.raw.SetWriteDeadline(t) }

func (s *stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *stream) Close() error {
	defer s.finish()
	s.writeClosed.Store(true)
	return s.raw.Close()
}

func (s *stream) Reset() error { return s.ResetWithError(network.StreamNoError) }

func (s *stream) ResetWithError(code network.StreamErrorCode) error {
	defer s.finish()
	s.ownReset.CompareAndSwap(nil, &network.StreamError{ErrorCode: code})
	return s.raw.ResetWithCode(uint32(code))
}

func (s *stream) ID() string { return fmt.Sprint(s.conn.id, "-", s.serial) }

func (s *stream) Protocol() protocol.ID { return *s.protocol.Load() }

func (s *stream) SetProtocol(id protocol.ID) error {
	if err := s.scope.SetProtocol(id); err != nil {
		s.conn.h.bridge.Drop(drop.StreamLimit)
		return err
	}
	s.protocol.Store(&id)
	return nil
}

func (s *stream) Stat() network.Stats {
	stat := s.stat
	stat.Limited = s.conn.isLimited()
	return stat
}

func (s *stream) Conn() network.Conn { return s.conn }

func (s *stream) Scope() network.StreamScope { return s.scope }
