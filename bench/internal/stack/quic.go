package stack

import (
	"context"
	"errors"
	"io"
	"net"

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
	ctx := context.Background()
	go serve(func() (*quic.Conn, error) { return listener.Accept(ctx) }, func(conn *quic.Conn) error {
		for {
			data, err := conn.ReceiveDatagram(ctx)
			if err != nil {
				return err
			}
			sink.Count(data)
		}
	})
	return Server{Addr: listener.Addr().String(), Close: opened.Close}, nil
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

func (c *quicClient) Messages(ctx context.Context) (Send, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	conn, err := c.transport.Dial(ctx, c.server, config, datagramConfig)
	if err != nil {
		return nil, err
	}
	return conn.SendDatagram, nil
}
