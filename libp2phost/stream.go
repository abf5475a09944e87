package libp2phost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

var errReadClosed = errors.New("the stream is closed for reading")

// NewStream opens a stream for the first of the protocols that the peer serves, and
// dials as Connect does if need be. It waits for the peer's choice unless identify has
// shown what that will be, or has yet to answer and there is nothing to choose.
func (h *Host) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	if len(protocols) == 0 {
		return nil, errNoProtocol
	}
	for _, p := range protocols {
		if err := wire.CheckProtocol(string(p)); err != nil {
			return nil, err
		}
	}
	for {
		c, err := h.connect(ctx, id)
		if err != nil {
			return nil, err
		}
		raw, err := c.open(ctx, protocols)
		switch {
		case err == nil:
			return newStream(c, raw, true), nil
		case errors.Is(err, fault.ErrUnsupported):
			return nil, notSupported(err, protocols...)
		case !errors.Is(err, session.ErrGone):
			return nil, err
		}
	}
}

func notSupported(err error, protocols ...protocol.ID) error {
	return fmt.Errorf("%w: %w", multistream.ErrNotSupported[protocol.ID]{Protos: protocols}, err)
}

func (c *conn) open(ctx context.Context, protocols []protocol.ID) (raw session.Stream, err error) {
	terms := session.Terms{Require: session.Default}
	info := c.info.Load()
	for _, p := range protocols {
		if info == nil && len(protocols) == 1 || info != nil && slices.Contains(info.Protocols, string(p)) {
			return c.session.OpenStream(ctx, session.Offer{Protocol: string(p)}, terms)
		}
	}
	for some := range slices.Chunk(protocols, hostbridge.ProtocolsPerOffer) {
		offer := session.Offer{Protocol: string(some[0])}
		for _, p := range some[1:] {
			offer.Alternatives = append(offer.Alternatives, session.Offer{Protocol: string(p)})
		}
		raw, err = c.session.OpenStream(ctx, offer, terms)
		if err == nil {
			_, err = raw.Accepted(ctx)
			if err == nil {
				return raw, nil
			}
			err = errors.Join(err, raw.Reset())
		}
		if !errors.Is(err, fault.ErrUnsupported) {
			break
		}
	}
	return nil, err
}

// A stream is a network.Stream.
type stream struct {
	session.Stream
	conn     *conn
	serial   uint64
	stat     network.Stats
	protocol atomic.Pointer[protocol.ID]

	reading                 sync.Mutex
	readClosed, writeClosed atomic.Bool
	finished                chan struct{} // closed by Close or Reset
	finish                  func()
}

func newStream(c *conn, raw session.Stream, outbound bool) *stream {
	s := &stream{
		Stream: raw, conn: c, serial: serial.Add(1), finished: make(chan struct{}),
		stat: network.Stats{Direction: direction(outbound), Opened: time.Now()},
	}
	s.protocol.Store(new(protocol.ID(raw.Protocol())))
	s.finish = sync.OnceFunc(func() {
		c.track(s, false)
		close(s.finished)
	})
	c.track(s, true)
	return s
}

// translate returns an error as go-libp2p's users test for it. To them, whatever
// breaks a stream is a reset.
func (s *stream) translate(err error) error {
	switch {
	case err == nil || errors.Is(err, os.ErrDeadlineExceeded) || err == io.EOF: //nolint:errorlint // a wrapped EOF is a broken connection
		return err
	case errors.Is(err, fault.ErrUnsupported):
		return notSupported(err, s.Protocol())
	case errors.Is(err, fault.ErrReset):
		return network.ErrReset
	}
	return fmt.Errorf("%w: %w", network.ErrReset, err)
}

func (s *stream) Read(b []byte) (n int, err error) {
	if s.readClosed.Load() {
		return 0, errReadClosed
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	n, err = s.Stream.Read(b)
	if err != nil && s.readClosed.Load() {
		return n, errReadClosed
	}
	return n, s.translate(err)
}

func (s *stream) Write(b []byte) (int, error) {
	n, err := s.Stream.Write(b)
	return n, s.translate(err)
}

func (s *stream) CloseWrite() error {
	s.writeClosed.Store(true)
	if s.readClosed.Load() {
		return s.Close()
	}
	return s.translate(s.Stream.CloseWrite())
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
	_ = s.Stream.SetReadDeadline(time.Now()) // fails only once closed
	go func() {
		s.reading.Lock()
		_ = s.Stream.SetReadDeadline(time.Time{})
		s.reading.Unlock()
		_, _ = io.Copy(io.Discard, s.Stream) // nobody wants to know how it ends
	}()
	return nil
}

func (s *stream) SetReadDeadline(t time.Time) error {
	if s.readClosed.Load() {
		return nil
	}
	return s.Stream.SetReadDeadline(t)
}

func (s *stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *stream) Close() error {
	defer s.finish()
	s.writeClosed.Store(true)
	return s.Stream.Close()
}

func (s *stream) Reset() error {
	defer s.finish()
	return s.Stream.Reset()
}

func (s *stream) ResetWithError(network.StreamErrorCode) error { return s.Reset() }

func (s *stream) ID() string { return fmt.Sprint(s.conn.id, "-", s.serial) }

func (s *stream) Protocol() protocol.ID { return *s.protocol.Load() }

func (s *stream) SetProtocol(id protocol.ID) error {
	s.protocol.Store(&id)
	return nil
}

func (s *stream) Stat() network.Stats {
	stat := s.stat
	stat.Limited = s.conn.isRelayed()
	return stat
}

func (s *stream) Conn() network.Conn { return s.conn }

func (*stream) Scope() network.StreamScope { return &network.NullScope{} }
