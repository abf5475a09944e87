package stack

import (
	"context"
	"errors"
	"io"

	"github.com/xtaci/kcp-go/v5"
)

// KCP is kcp-go with AES-GCM, no error correction and no congestion control.
// It has no handshake: both ends are given the key.
type KCP struct{}

func kcpCipher() (kcp.BlockCrypt, error) { return kcp.NewAESGCMCrypt(make([]byte, 16)) }

// tuneKCP picks what kcp-go calls turbo mode, with large windows.
func tuneKCP(s *kcp.UDPSession) error {
	s.SetNoDelay(1, 10, 2, 1)
	s.SetWindowSize(1024, 16384)
	s.SetMtu(maxDatagram)

	// A receive window that fills stalls KCP for half a second, and a session
	// begins with a small one. So each end waits to hear that the other is ready.
	ready := make([]byte, 1)
	if _, err := s.Write(ready); err != nil {
		return err
	}
	_, err := s.Read(ready)
	return err
}

// Listen implements [Stack].
func (KCP) Listen(sink *Sink) (Server, error) {
	cipher, err := kcpCipher()
	if err != nil {
		return Server{}, err
	}
	socket, err := listenUDP()
	if err != nil {
		return Server{}, err
	}
	listener, err := kcp.ServeConn(cipher, 0, 0, socket)
	if err != nil {
		return Server{}, errors.Join(err, socket.Close())
	}
	go serve(listener.AcceptKCP, func(s *kcp.UDPSession) error {
		return errors.Join(tuneKCP(s), sink.drain(s), s.Close())
	})
	opened := closers{socket.Close, listener.Close}
	return Server{Addr: socket.LocalAddr().String(), Close: opened.Close}, nil
}

// NewClient implements [Stack].
func (KCP) NewClient(addr string) (io.Closer, error) { return &kcpClient{addr: addr}, nil }

type kcpClient struct {
	closers
	addr string
}

// Messages relies on KCP, which keeps the boundaries of writes.
func (c *kcpClient) Messages(ctx context.Context) (Send, error) { return c.Stream(ctx) }

func (c *kcpClient) Stream(context.Context) (Send, error) {
	cipher, err := kcpCipher()
	if err != nil {
		return nil, err
	}
	socket, err := listenUDP()
	if err != nil {
		return nil, err
	}
	c.add(socket.Close)
	s, err := kcp.NewConn(c.addr, cipher, 0, 0, socket)
	if err != nil {
		return nil, err
	}
	c.add(s.Close)
	return writeTo(s), tuneKCP(s)
}
