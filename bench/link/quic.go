package link

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/quic-go/quic-go"

	"github.com/missive/missive/bench/internal/selfsigned"
	"github.com/missive/missive/missivetest"
)

// The first byte of a QUIC stream, or of a KCP message, says what it is for.
const (
	forBulk byte = iota
	forMessages
	forRequest
)

// A quicFlow sends messages on one stream, and each request on a new one.
type quicFlow struct {
	client, server *quic.Transport
	conn           func() (*quic.Conn, error)
	messages       func() (*quic.Stream, error)
}

func openQUIC(ctx context.Context, from, to *missivetest.Host, r receiver) (flow, error) {
	f, listener, err := newQUICFlow(ctx, from, to, &quic.Config{MaxIncomingStreams: 1000})
	if err != nil {
		return nil, err
	}
	go serveQUIC(ctx, listener, r)
	return f, nil
}

func newQUICFlow(ctx context.Context, from, to *missivetest.Host, config *quic.Config) (*quicFlow, *quic.Listener, error) {
	security, err := selfsigned.TLS("link")
	if err != nil {
		return nil, nil, err
	}
	f := new(quicFlow)
	f.client, err = quicTransport(ctx, from)
	if err != nil {
		return nil, nil, err
	}
	f.server, err = quicTransport(ctx, to)
	if err != nil {
		return nil, nil, err
	}
	listener, err := f.server.Listen(security, config)
	if err != nil {
		return nil, nil, err
	}
	f.conn = sync.OnceValues(func() (*quic.Conn, error) { return f.client.Dial(ctx, listener.Addr(), security, config) })
	f.messages = sync.OnceValues(func() (*quic.Stream, error) { return f.open(ctx, forMessages) })
	return f, listener, nil
}

func quicTransport(ctx context.Context, h *missivetest.Host) (*quic.Transport, error) {
	socket, err := h.ListenPacket(ctx, "udp", "127.0.0.1:0")
	return &quic.Transport{Conn: unfragmented{socket}}, err
}

// unfragmented lets quic-go believe that it has forbidden fragmentation, which
// the simulated link never does. It then discovers the MTU, as on a real socket.
// Being told the MTU instead makes its pacer spin, which stops virtual time.
type unfragmented struct{ net.PacketConn }

func (unfragmented) SyscallConn() (syscall.RawConn, error) { return anyOption{}, nil }

type anyOption struct{ syscall.RawConn }

func (anyOption) Control(func(fd uintptr)) error { return nil }

func serveQUIC(ctx context.Context, listener *quic.Listener, r receiver) {
	conn, err := listener.Accept(ctx)
	for err == nil {
		var s *quic.Stream
		s, err = conn.AcceptStream(ctx)
		if err == nil {
			go func() { _ = serveQUICStream(s, r) }() // the client sees the same error
		}
	}
}

func serveQUICStream(s *quic.Stream, r receiver) error {
	buf := make([]byte, smallSize)
	if _, err := io.ReadFull(s, buf[:1]); err != nil {
		return err
	}
	switch buf[0] {
	case forBulk:
		_, err := io.Copy(r.stream, s)
		return err
	case forRequest:
		_, err := io.Copy(s, s)
		return errors.Join(err, s.Close())
	}
	for {
		if _, err := io.ReadFull(s, buf); err != nil {
			return err
		}
		r.message(buf)
	}
}

func (f *quicFlow) open(ctx context.Context, purpose byte) (*quic.Stream, error) {
	conn, err := f.conn()
	if err != nil {
		return nil, err
	}
	s, err := conn.OpenStreamSync(ctx)
	if err != nil {
		return nil, err
	}
	_, err = s.Write([]byte{purpose})
	return s, err
}

func (f *quicFlow) stream(ctx context.Context) (io.Writer, error) { return f.open(ctx, forBulk) }

func (f *quicFlow) send(_ context.Context, data []byte) error {
	s, err := f.messages()
	if err == nil {
		_, err = s.Write(data)
	}
	return err
}

func (f *quicFlow) request(ctx context.Context, data []byte) error {
	s, err := f.open(ctx, forRequest)
	if err != nil {
		return err
	}
	if _, err := s.Write(data); err != nil {
		return err
	}
	if err := s.Close(); err != nil {
		return err
	}
	reply, err := io.ReadAll(s)
	return checkEcho(data, reply, err)
}

func (f *quicFlow) Close() error {
	return errors.Join(f.client.Close(), f.server.Close(), f.client.Conn.Close(), f.server.Conn.Close())
}
