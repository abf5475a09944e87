// Package yamux is the /yamux/1.0.0 stream multiplexer: go-yamux, behind route.Muxer.
package yamux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const never = 100 * 365 * 24 * time.Hour

// Limits bound a yamux connection. A zero field means the node's default.
type Limits struct {
	// Streams is how many the peer may have open, each with a window of 256 KiB.
	Streams int
	// Account pays for what waits to be read, and for the windows' growth. It may be nil if
	// every stream is read without pause.
	Account *budget.Account
	// Shed, if set, is asked to free memory before the connection is closed for lack of it,
	// and reports whether it will. It must not block.
	Shed func() bool
	// Timeout is how long the peer may be silent, despite pings.
	Timeout time.Duration
}

// New runs yamux on conn, which it then owns, and whose signs of life p records.
func New(conn net.Conn, p *route.Liveness, initiator bool, l Limits) (route.Muxer, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard // every failure also comes back as an error
	config.ReadBufSize = 0        // conn is in memory
	config.MaxIncomingStreams = uint32(cmp.Or(l.Streams, 1024))
	// The library would take a slow link for a dead one.
	config.EnableKeepAlive, config.ConnectionWriteTimeout = false, never
	m := &yamuxConn{tap: tap{Conn: conn, liveness: p, streams: map[uint32]*yamuxStream{}}}
	m.tap.pings = pings{next: stretch{began: time.Now()}, stride: minStride}
	m.tap.memory.init(l.Account, l.Shed)
	start := yamux.Server
	if initiator {
		start = yamux.Client
	}
	var err error
	m.session, err = start(&m.tap, config, m.tap.memory.newWindow)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		m.keepAlive(cmp.Or(l.Timeout, 20*time.Second))
		m.watch()
	}()
	return m, nil
}

type yamuxConn struct {
	tap     tap
	session *yamux.Session
}

// watch tells those who wait on the tap that the session has ended.
func (m *yamuxConn) watch() {
	<-m.session.CloseChan()
	m.tap.memory.close()
	_, err := m.session.OpenStream(context.Background()) // the only way to learn the cause
	m.tap.mu.Lock()
	defer m.tap.mu.Unlock()
	m.tap.err = connCause(err)
	m.tap.changed.Broadcast()
}

// connCause puts the library's reason for a session's end in our terms.
func connCause(err error) error {
	goAway, isGoAway := errors.AsType[*yamux.GoAwayError](err)
	switch {
	case isGoAway && goAway.Remote:
		return muxer.PeerClosed(uint64(goAway.ErrorCode))
	case isGoAway || errors.Is(err, net.ErrClosed):
		return route.ErrClosed
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return route.ErrPeerClosed
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, yamux.ErrConnectionWriteTimeout):
		return route.ErrTimeout
	}
	return fmt.Errorf("yamux: %w", err)
}

// streamCause is connCause for a call on a stream.
func streamCause(err error) error {
	reset, isReset := errors.AsType[*yamux.StreamError](err)
	switch {
	case err == nil || err == io.EOF: //nolint:errorlint // a wrapped EOF is the connection's
		return err
	case isReset && reset.Remote:
		return muxer.PeerReset(uint64(reset.ErrorCode))
	case isReset || err == yamux.ErrStreamReset: //nolint:errorlint // wrapped, it is the connection's end
		return fault.ErrReset
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	}
	return connCause(err)
}

func (m *yamuxConn) OpenStream(ctx context.Context) (route.Stream, error) {
	s, err := m.session.OpenStream(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return m.adopt(s, err)
}

func (m *yamuxConn) AcceptStream() (route.Stream, error) { return m.adopt(m.session.AcceptStream()) }

func (m *yamuxConn) adopt(stream *yamux.Stream, err error) (route.Stream, error) {
	if err != nil {
		return nil, connCause(err)
	}
	s := &yamuxStream{Stream: stream, conn: m}
	m.tap.memory.open(s.StreamID())
	s.aborted, s.abort = context.WithCancelCause(context.Background())
	m.tap.mu.Lock()
	defer m.tap.mu.Unlock()
	m.tap.streams[s.StreamID()] = s
	return muxer.Wrap(s), nil
}

func (m *yamuxConn) Flush(ctx context.Context) error {
	t := &m.tap
	t.mu.Lock()
	defer t.mu.Unlock()
	marks := map[*yamuxStream]int64{}
	for _, s := range t.streams {
		marks[s] = s.queued
	}
	for s, mark := range marks {
		if err := t.await(ctx, func() bool { return s.left >= mark }); err != nil {
			return err
		}
	}
	return t.roundTrip(ctx, func() bool { return false })
}

func (m *yamuxConn) RTT() time.Duration { return m.session.RTT() }

func (m *yamuxConn) CloseWithError(cause error) error {
	return m.session.CloseWithError(muxer.CloseCode(cause))
}

func (m *yamuxConn) Close() error {
	err := m.session.Close()
	if m.tap.silent.Load() {
		return m.tap.Conn.Close()
	}
	return err
}
