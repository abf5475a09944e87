package webtransport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/quic-go/quicvarint"
	"github.com/quic-go/webtransport-go"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A conn is a QUIC connection with one session. Either ends the other.
type conn struct {
	quic    *quic.Conn
	session *webtransport.Session
	trace   *trace
	link    message.Context
	// preamble is how many bytes a stream's opener sends first, to name the session.
	preamble int64
	// negotiation carries multiselect 2. With a libp2p peer it is nil.
	negotiation io.ReadWriter
	// ended ends with the connection, and has the cause.
	ended context.Context
	end   func(cause error)
}

var (
	_ route.Muxer         = (*conn)(nil)
	_ route.DatagramMuxer = (*conn)(nil)
	_ route.MeteredMuxer  = (*conn)(nil)
	_ route.Flusher       = (*conn)(nil)
	_ route.ErrorCloser   = (*conn)(nil)
)

func (t *transport) newConn(q *quic.Conn, session *webtransport.Session, sessionID quic.StreamID) *conn {
	const streamType = 0x41
	c := &conn{quic: q, session: session, trace: q.QlogTrace().(*trace)}
	c.preamble = int64(quicvarint.Len(streamType) + quicvarint.Len(uint64(sessionID)))
	c.ended, c.end = context.WithCancelCause(context.Background())
	c.link.Inherit(&t.shared)
	c.link.SetConn(c)
	c.link.SetSource(format(q.LocalAddr()))
	c.link.SetDestination(format(q.RemoteAddr()))
	route.MuxerKey.Set(&c.link, c)
	route.LivenessKey.Set(&c.link, c.trace.liveness)
	context.AfterFunc(session.Context(), c.onSessionEnd)
	return c
}

func (c *conn) onSessionEnd() {
	closeQUIC(c.quic, nil) // its cause stays, if it has ended first
	cause := endOf(context.Cause(c.quic.Context()))
	if errors.Is(cause, route.ErrClosed) { // had we closed it, the end would have a cause already
		cause = route.ErrPeerClosed
	}
	c.end(cause)
	c.trace.forgetAll()
}

// adopt reports a connection whose peer is proven to r, and follows it to its end.
func (t *transport) adopt(c *conn, r route.Receiver) error {
	var opened sync.WaitGroup
	opened.Add(1)
	started := t.start(func() {
		defer context.AfterFunc(t.ctx, func() { _ = c.Close() })() // never fails
		r.Notify(route.Event{Kind: route.Opened, Context: &c.link})
		opened.Done()
		if c.negotiation != nil {
			c.passNegotiation(r)
		}
		<-c.ended.Done()
		r.Notify(route.Event{Kind: route.Closed, Context: &c.link, Err: context.Cause(c.ended)})
	})
	if !started {
		return route.ErrClosed
	}
	opened.Wait()
	return nil
}

// passNegotiation hands r what comes on the handshake's stream, until that ends.
func (c *conn) passNegotiation(r route.Receiver) {
	m, buf := new(message.Message), make([]byte, 1024)
	for {
		n, err := c.negotiation.Read(buf)
		if err != nil {
			return // the node gives up a negotiation that is left unfinished
		}
		m.Reset(buf[:n])
		m.Context().Inherit(&c.link)
		m.Context().SetSource(c.link.Destination())
		m.Context().SetDestination(c.link.Source())
		r.Receive(m)
	}
}

func (c *conn) Context() *message.Context { return &c.link }

func (c *conn) Close() error { return c.CloseWithError(route.ErrClosed) }

func (c *conn) CloseWithError(cause error) error {
	c.end(route.ErrClosed)
	closeQUIC(c.quic, cause)
	return nil
}

func (c *conn) RTT() time.Duration { return c.quic.ConnectionStats().SmoothedRTT }

func (c *conn) OpenStream(ctx context.Context) (route.Stream, error) {
	s, err := c.session.OpenStreamSync(ctx)
	switch {
	case err == nil:
		return c.newStream(s), nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, c.awaitEnd()
}

func (c *conn) AcceptStream() (route.Stream, error) {
	s, err := c.session.AcceptStream(context.Background())
	if err != nil {
		return nil, c.awaitEnd()
	}
	return c.newStream(s), nil
}

// Ping ends an empty stream and waits for the acknowledgement, for the library sends no ping on demand.
func (c *conn) Ping(ctx context.Context) (time.Duration, error) {
	sent := time.Now()
	s, err := c.OpenStream(ctx)
	if err != nil {
		return 0, err
	}
	_ = s.Close() // never fails
	err = s.(*stream).Flush(ctx)
	return time.Since(sent), err
}

func (c *conn) Flush(ctx context.Context) error {
	for _, sent := range c.trace.unfinished() {
		if err := c.await(ctx, sent); err != nil {
			return err
		}
	}
	return nil
}

// await waits until what was sent up to a mark has been acknowledged, or never will be.
func (c *conn) await(ctx context.Context, m mark) error {
	for progress := c.trace.pending(m); progress != nil; progress = c.trace.pending(m) {
		select {
		case <-progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.ended.Done():
			if c.trace.pending(m) != nil {
				return context.Cause(c.ended)
			}
		}
	}
	return nil
}

func (c *conn) Meter(count func(change, unread int) error) { c.trace.meter(count) }

func (c *conn) SendDatagram(data []byte) error {
	select {
	case c.trace.datagrams <- struct{}{}:
	case <-c.ended.Done():
		return context.Cause(c.ended)
	}
	err := c.session.SendDatagram(data)
	if err != nil {
		c.trace.onDatagramGone()
	}
	return err
}

func (c *conn) ReceiveDatagram(ctx context.Context) ([]byte, error) {
	return c.session.ReceiveDatagram(ctx)
}

// awaitEnd is for a call that has failed with the session, whose end follows at once.
func (c *conn) awaitEnd() error {
	<-c.ended.Done()
	return context.Cause(c.ended)
}

// explain translates the error of a stream.
func (c *conn) explain(err error) error {
	_, sessionEnded := errors.AsType[*webtransport.SessionError](err)
	_, httpFailed := errors.AsType[*http3.Error](err)
	reset, _ := errors.AsType[*webtransport.StreamError](err)
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil || err == io.EOF: //nolint:errorlint // never wrapped
		return err
	case sessionEnded || httpFailed || errors.Is(err, net.ErrClosed) || c.session.Context().Err() != nil:
		return c.awaitEnd()
	case timeout != nil && timeout.Timeout() || errors.Is(err, context.Canceled):
		return err
	case reset == nil:
		return fmt.Errorf("%w: %w", route.ErrReset, err)
	case reset.Remote:
		return errPeerReset
	}
	return route.ErrReset
}
