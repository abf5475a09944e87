package stack

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// TLSFloor is the hand tuning on bare crypto/tls, with no multiplexer: about
// the least that an encrypted, reliable stack on TCP can cost.
type TLSFloor struct{}

// The first byte of a connection says what it is for.
const (
	forMessages byte = iota
	forRequests
	forStream
)

// Listen implements [Stack].
func (TLSFloor) Listen(sink *Sink) (Server, error) {
	config, err := sharedTLS()
	if err != nil {
		return Server{}, err
	}
	listener, err := tls.Listen("tcp", loopback, config)
	if err != nil {
		return Server{}, err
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
func (TLSFloor) NewClient(addr string) (io.Closer, error) { return &tlsClient{addr: addr}, nil }

type tlsClient struct {
	closers
	addr string
}

func (c *tlsClient) dial(ctx context.Context, purpose byte) (net.Conn, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", c.addr)
	if err != nil {
		return nil, err
	}
	c.add(raw.Close)
	conn := tls.Client(raw, config)
	_, err = conn.Write([]byte{purpose})
	return conn, err
}

func (c *tlsClient) Messages(ctx context.Context) (Send, error) {
	conn, err := c.dial(ctx, forMessages)
	if err != nil {
		return nil, err
	}
	return newBatcher(conn, &c.closers).send, nil
}

func (c *tlsClient) Requests(ctx context.Context) (Request, error) {
	conn, err := c.dial(ctx, forRequests)
	if err != nil {
		return nil, err
	}
	return pipelineOver(conn, &c.closers), nil
}

func (c *tlsClient) Stream(ctx context.Context) (Send, error) {
	conn, err := c.dial(ctx, forStream)
	return writeTo(conn), err
}
