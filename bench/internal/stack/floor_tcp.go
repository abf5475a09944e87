package stack

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// TCPFloor is the hand tuning on the kernel's TCP, with no multiplexer. With crypto/tls
// it is about the least that an encrypted, reliable stack on TCP can cost.
type TCPFloor struct {
	Host Host
	TLS  bool
}

// The first byte of a connection says what it is for.
const (
	forMessages byte = iota
	forRequests
	forStream
)

// Listen implements [Stack].
func (f TCPFloor) Listen(sink *Sink) (Server, error) {
	config, err := sharedTLS()
	if err != nil {
		return Server{}, err
	}
	listener, err := net.Listen("tcp", f.Host.ip()+":0")
	if err != nil {
		return Server{}, err
	}
	if f.TLS {
		listener = tls.NewListener(listener, config)
	}
	go serve(listener.Accept, func(conn net.Conn) error {
		var purpose [1]byte
		_, err := io.ReadFull(conn, purpose[:])
		switch {
		case err != nil:
		case purpose[0] == forMessages:
			err = readFrames(conn, sink.Count)
		case purpose[0] == forRequests:
			err = echoFrames(conn)
		default:
			err = sink.drain(conn)
		}
		return errors.Join(err, conn.Close())
	})
	return Server{Addr: listener.Addr().String(), Close: listener.Close}, nil
}

// NewClient implements [Stack].
func (f TCPFloor) NewClient(addr string) (io.Closer, error) {
	return &tcpClient{addr: addr, tls: f.TLS}, nil
}

type tcpClient struct {
	closers
	addr string
	tls  bool
}

func (c *tcpClient) dial(ctx context.Context, purpose byte) (net.Conn, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.addr)
	if err != nil {
		return nil, err
	}
	c.add(conn.Close)
	if c.tls {
		conn = tls.Client(conn, config)
	}
	_, err = conn.Write([]byte{purpose})
	return conn, err
}

func (c *tcpClient) Messages(ctx context.Context) (Send, error) {
	conn, err := c.dial(ctx, forMessages)
	if err != nil {
		return nil, err
	}
	return newBatcher(conn, &c.closers).send, nil
}

func (c *tcpClient) Requests(ctx context.Context) (Request, error) {
	conn, err := c.dial(ctx, forRequests)
	if err != nil {
		return nil, err
	}
	return pipelineOver(conn, &c.closers), nil
}

func (c *tcpClient) Stream(ctx context.Context) (Send, error) {
	conn, err := c.dial(ctx, forStream)
	return writeTo(conn), err
}
