// Package yamux is the /yamux/1.0.0 stream multiplexer: go-yamux, behind route.Muxer.
//
// The library does not say what has arrived or what it buffers, and takes a slow link for a
// dead one. So it runs on a tap, which follows its frames and sends pings of its own.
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
	"github.com/missive/missive/internal/socket/keepalive"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const (
	never = 100 * 365 * 24 * time.Hour
	// maxPingInterval is well within the 30 s after which go-libp2p asks if we are there.
	maxPingInterval = 10 * time.Second
	// goAwayTimeout is how long a close's code waits behind a frame that the peer does not take.
	goAwayTimeout = time.Second
)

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

// New runs yamux on carrier, which it then owns, and whose signs of life are in liveness.
// The muxer and its streams have all the optional methods that a libp2p session uses.
func New(carrier net.Conn, liveness *route.Liveness, initiator bool, limits Limits) (route.Muxer, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard // every failure also comes back as an error
	config.ReadBufSize = 0        // the carrier is in memory
	config.MaxIncomingStreams = uint32(cmp.Or(limits.Streams, 1024))
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = never
	t := &tap{Conn: carrier, liveness: liveness, memory: newMemory(limits), streams: map[uint32]*stream{}}
	t.in.onBody = t.onBody
	t.pings = pings{next: stretch{began: time.Now()}, stride: minStride}
	start := yamux.Server
	if initiator {
		start = yamux.Client
	}
	session, err := start(t, config, t.memory.newWindow)
	if err != nil {
		return nil, errors.Join(err, carrier.Close())
	}
	c := &conn{t, session}
	go c.run(cmp.Or(limits.Timeout, 20*time.Second))
	return c, nil
}

type conn struct {
	tap     *tap
	session *yamux.Session
}

// run keeps the session alive while the peer answers, and cleans up after it.
func (c *conn) run(timeout time.Duration) {
	t := c.tap
	keepAlive := keepalive.Schedule{Liveness: t.liveness, Interval: min(timeout/2, maxPingInterval), Timeout: timeout, Always: true}
	for !c.session.IsClosed() {
		var tick <-chan time.Time
		switch ping, next, err := keepAlive.Tick(time.Now()); {
		case err != nil:
			t.timedOut.Store(true)
			_ = t.SetDeadline(time.Now()) // the library's reader and writer report it
		case ping:
			t.mu.Lock()
			t.requestPing()
			t.mu.Unlock()
			fallthrough
		default:
			tick = time.After(time.Until(next))
		}
		select {
		case <-tick:
		case <-c.session.CloseChan():
		}
	}
	t.memory.Close()
	_, err := c.session.OpenStream(context.Background()) // the only way to learn the cause
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = connCause(err)
	t.changed.Broadcast()
}

// connCause translates the library's reason for a session's end.
func connCause(err error) error {
	goAway, isGoAway := errors.AsType[*yamux.GoAwayError](err)
	switch {
	case isGoAway && goAway.Remote:
		return fault.PeerClosed(uint64(goAway.ErrorCode))
	case isGoAway || errors.Is(err, net.ErrClosed):
		return route.ErrClosed
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, yamux.ErrConnectionWriteTimeout):
		return route.ErrTimeout
	}
	return muxer.EndCause(fmt.Errorf("yamux: %w", err))
}

// streamCause is connCause for a call on a stream.
func streamCause(err error) error {
	reset, isReset := errors.AsType[*yamux.StreamError](err)
	switch {
	case err == nil || err == io.EOF: //nolint:errorlint // a wrapped EOF is the connection's
		return err
	case isReset && reset.Remote:
		return fault.PeerReset(uint64(reset.ErrorCode))
	case isReset:
		return fault.ErrReset
	case err == yamux.ErrStreamReset: //nolint:errorlint // wrapped, it is the connection's end
		return fault.AsReset(fault.ErrReset, 0) // on a data frame, as rust-libp2p sends it
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	}
	return connCause(err)
}

func (c *conn) OpenStream(ctx context.Context) (route.Stream, error) {
	s, err := c.session.OpenStream(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.tap.adopt(s, err)
}

func (c *conn) AcceptStream() (route.Stream, error) { return c.tap.adopt(c.session.AcceptStream()) }

func (c *conn) RTT() time.Duration { return c.session.RTT() }

func (c *conn) CloseWithError(cause error) error {
	giveUp := time.AfterFunc(goAwayTimeout, func() { _ = c.tap.Conn.Close() }) // the library closes it too, and reports nothing
	defer giveUp.Stop()
	return c.session.CloseWithError(fault.CloseCodeFor(cause))
}

func (c *conn) Close() error {
	err := c.session.Close()
	if c.tap.timedOut.Load() {
		return c.tap.Conn.Close()
	}
	return err
}
