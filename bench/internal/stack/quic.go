package stack

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/quic-go/quic-go"
)

// QUICDatagrams is quic-go's unreliable datagrams, one for each message.
type QUICDatagrams struct{}

var datagramConfig = &quic.Config{EnableDatagrams: true}

// Listen implements [Stack].
func (QUICDatagrams) Listen(sink *Sink) (Server, error) {
	config, err := sharedTLS()
	if err != nil {
		return Server{}, err
	}
	socket, err := listenUDP()
	if err != nil {
		return Server{}, err
	}
	transport := &quic.Transport{Conn: socket}
	opened := closers{socket.Close, transport.Close}
	listener, err := transport.Listen(config, datagramConfig)
	if err != nil {
		return Server{}, errors.Join(err, opened.Close())
	}
	var mu sync.Mutex
	var sends []Send
	go serve(func() (*quic.Conn, error) { return listener.Accept(context.Background()) }, func(conn *quic.Conn) error {
		mu.Lock()
		sends = append(sends, conn.SendDatagram)
		mu.Unlock()
		return countDatagrams(conn, sink)
	})
	return Server{Addr: listener.Addr().String(), Close: opened.Close, Subscribers: func() []Send {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(sends)
	}}, nil
}

func countDatagrams(conn *quic.Conn, sink *Sink) error {
	for {
		data, err := conn.ReceiveDatagram(context.Background())
		if err != nil {
			return err
		}
		sink.Count(data)
	}
}

// NewClient implements [Stack].
func (QUICDatagrams) NewClient(addr string) (io.Closer, error) {
	server, err := net.ResolveUDPAddr("udp", addr)
	if err != nil {
		return nil, err
	}
	socket, err := listenUDP()
	if err != nil {
		return nil, err
	}
	transport := &quic.Transport{Conn: socket}
	return &quicClient{closers{socket.Close, transport.Close}, transport, server}, nil
}

type quicClient struct {
	closers
	transport *quic.Transport
	server    net.Addr
}

func (c *quicClient) dial(ctx context.Context) (*quic.Conn, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	return c.transport.Dial(ctx, c.server, config, datagramConfig)
}

func (c *quicClient) Subscribe(ctx context.Context, sink *Sink) error {
	conn, err := c.dial(ctx)
	if err == nil {
		go func() { _ = countDatagrams(conn, sink) }() // an early end shows in the count
	}
	return err
}

func (c *quicClient) Messages(ctx context.Context) (Send, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	return conn.SendDatagram, nil
}
