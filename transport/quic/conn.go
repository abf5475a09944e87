package quic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/socket/certificate"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// codeViolation is libp2p's code for closing on a peer that breaks the protocol.
const codeViolation = 0x1003

// badCertificate begins the reason for closing on a dialer's certificate. The cause may follow.
const badCertificate = "bad certificate"

// certificateAlerts are TLS's bad_certificate, certificate_expired and certificate_unknown,
// as QUIC's codes (RFC 9001, 4.8).
var certificateAlerts = []quic.TransportErrorCode{0x100 + 42, 0x100 + 45, 0x100 + 46}

type conn struct {
	quic    *quic.Conn
	tracker *tracker
	ctx     message.Context
	remote  atomic.Pointer[formatted] // kept, because it is asked for with each message
	// first carries multiselect 2. It is set, or left nil, before firstKnown closes.
	first      *quic.Stream
	firstKnown chan struct{}
}

type formatted struct {
	addr      net.Addr
	multiaddr ma.Multiaddr
}

var (
	_ route.Muxer         = (*conn)(nil)
	_ route.MeteredMuxer  = (*conn)(nil)
	_ route.Flusher       = (*conn)(nil)
	_ route.ErrorCloser   = (*conn)(nil)
	_ route.DatagramMuxer = (*conn)(nil)
	_ netaddr.Roamer      = (*conn)(nil)
)

func newConn(q *quic.Conn, check *certificate.Check, shared *message.Context) (*conn, error) {
	id, security, err := check.Peer(q.ConnectionState().TLS)
	if err != nil {
		return nil, fmt.Errorf("quic handshake: %w", err)
	}
	c := &conn{quic: q, tracker: q.QlogTrace().(*tracker), firstKnown: make(chan struct{})}
	security.RTT = c.RTT()
	c.ctx.Inherit(shared)
	c.ctx.SetConn(c)
	c.ctx.SetPeer(id)
	c.ctx.SetSource(format(q.LocalAddr()))
	c.ctx.SetDestination(c.CurrentRemote())
	route.SecurityKey.Set(&c.ctx, security)
	route.MuxerKey.Set(&c.ctx, c)
	route.LivenessKey.Set(&c.ctx, c.tracker.liveness)
	return c, nil
}

// cause translates the library's errors.
func cause(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // never wrapped
		return err
	}
	reset, isReset := errors.AsType[*quic.StreamError](err)
	closed, isClosed := errors.AsType[*quic.ApplicationError](err)
	broken, isBroken := errors.AsType[*quic.TransportError](err)
	_, restarted := errors.AsType[*quic.StatelessResetError](err)
	_, idle := errors.AsType[*quic.IdleTimeoutError](err)
	_, slow := errors.AsType[*quic.HandshakeTimeoutError](err)
	switch {
	case isReset && reset.Remote:
		return fault.PeerReset(uint64(reset.ErrorCode))
	case isReset:
		return fault.ErrReset
	case isClosed && closed.Remote && closed.ErrorCode == codeViolation && strings.HasPrefix(closed.ErrorMessage, badCertificate):
		return fmt.Errorf("%w: %w (%s)", route.ErrPeerClosed, certificate.ErrRefused, fault.Printable(closed.ErrorMessage))
	case isBroken && broken.Remote && slices.Contains(certificateAlerts, broken.ErrorCode):
		return fmt.Errorf("%w: %w", route.ErrPeerClosed, certificate.ErrRefused)
	case isClosed && closed.Remote:
		return fault.PeerClosed(uint64(closed.ErrorCode))
	case isClosed || errors.Is(err, quic.ErrTransportClosed):
		return route.ErrClosed
	case isBroken && broken.Remote && broken.ErrorCode == quic.ConnectionRefused:
		return fault.ErrFull
	case isBroken && broken.Remote:
		return fmt.Errorf("%w: %s", route.ErrPeerClosed, fault.Printable(broken.Error()))
	case restarted:
		return fmt.Errorf("%w: it has restarted", route.ErrPeerClosed)
	case idle || slow:
		return route.ErrTimeout
	case errors.Is(err, os.ErrDeadlineExceeded):
		return os.ErrDeadlineExceeded
	}
	return err
}

func (c *conn) Context() *message.Context { return &c.ctx }

// CurrentRemote implements netaddr.Roamer. The library changes it once it has validated a new address.
func (c *conn) CurrentRemote() ma.Multiaddr {
	last, addr := c.remote.Load(), c.quic.RemoteAddr()
	if last == nil || last.addr != addr {
		last = &formatted{addr, format(addr)}
		c.remote.Store(last)
	}
	return last.multiaddr
}

func (c *conn) Close() error { return c.quic.CloseWithError(0, "") }

func (c *conn) CloseWithError(cause error) error {
	return c.quic.CloseWithError(quic.ApplicationErrorCode(fault.CloseCodeFor(cause)), "")
}

func (c *conn) Meter(count func(change, unread int) error) { c.tracker.unread.Meter(count) }

func (c *conn) RTT() time.Duration { return c.quic.ConnectionStats().SmoothedRTT }

func (c *conn) OpenStream(ctx context.Context) (route.Stream, error) {
	<-c.firstKnown // the first stream is taken first
	s, err := c.quic.OpenStreamSync(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.adopt(s, err)
}

func (c *conn) AcceptStream() (route.Stream, error) {
	<-c.firstKnown
	return c.adopt(c.quic.AcceptStream(context.Background()))
}

func (c *conn) adopt(s *quic.Stream, err error) (route.Stream, error) {
	if err != nil {
		return nil, cause(err)
	}
	state := c.tracker.open(s.StreamID(), func(cause error) { cancelStream(s, fault.ResetCodeFor(cause)) })
	return muxer.Adapt(&stream{Stream: s, conn: c, state: state}), nil
}

func cancelStream(s *quic.Stream, code uint32) {
	s.CancelWrite(quic.StreamErrorCode(code))
	s.CancelRead(quic.StreamErrorCode(code))
}

// Ping ends an empty stream and waits for the acknowledgement, because the library sends
// no ping on demand.
func (c *conn) Ping(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	s, err := c.OpenStream(ctx)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	err = s.CloseWrite()
	if err == nil {
		err = muxer.Flush(ctx, s)
	}
	if errors.Is(err, fault.ErrReset) { // an answer too
		err = nil
	}
	return time.Since(start), err
}

func (c *conn) Flush(ctx context.Context) error { return c.tracker.flush(ctx) }

func (c *conn) SendDatagram(data []byte) error {
	c.tracker.admitDatagram()
	err := c.quic.SendDatagram(data)
	if err != nil {
		c.tracker.withdrawDatagram()
	}
	if tooLarge, ok := errors.AsType[*quic.DatagramTooLargeError](err); ok {
		return &message.TooLargeError{Size: len(data), Limit: int(tooLarge.MaxDatagramPayloadSize)}
	}
	return cause(err)
}

func (c *conn) ReceiveDatagram(ctx context.Context) ([]byte, error) {
	data, err := c.quic.ReceiveDatagram(ctx)
	return data, cause(err)
}

// A stream is a muxer.LibraryStream.
type stream struct {
	*quic.Stream
	conn  *conn
	state *streamState
}

func (s *stream) Read(b []byte) (int, error) {
	n, err := s.Stream.Read(b)
	s.conn.tracker.unread.Read(uint64(s.StreamID()), n)
	return n, cause(err)
}

func (s *stream) Write(b []byte) (int, error) {
	n, err := s.Stream.Write(b)
	s.conn.tracker.wrote(s.state, n)
	return n, cause(err)
}

func (s *stream) CloseWrite() error {
	if s.Close() == nil { // otherwise the peer has stopped reading, and has no use for it
		s.conn.tracker.wroteEnd(s.state)
	}
	return nil
}

func (s *stream) Discard() {
	s.CancelRead(0)
	s.conn.tracker.release(s.state, false)
}

func (s *stream) Reset(code uint32) {
	cancelStream(s.Stream, code)
	s.conn.tracker.release(s.state, true)
}

func (s *stream) Flush(ctx context.Context) error { return s.conn.tracker.flushOne(ctx, s.state) }

func (s *stream) ResetContext() context.Context { return s.state.resetCtx }
