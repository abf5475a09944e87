package stack

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/xtaci/kcp-go/v5"
)

// KCP is kcp-go with AES-GCM and no error correction. It has no handshake: both
// ends are given the key.
type KCP struct {
	SendWindow        int  // in packets
	CongestionControl bool // off in what kcp-go calls turbo mode
}

func kcpCipher() (kcp.BlockCrypt, error) { return kcp.NewAESGCMCrypt(make([]byte, 16)) }

// tune picks turbo mode's timers, and a large receive window.
func (k KCP) tune(s *kcp.UDPSession) error {
	noCongestionControl := 1
	if k.CongestionControl {
		noCongestionControl = 0
	}
	s.SetNoDelay(1, 10, 2, noCongestionControl)
	s.SetWindowSize(k.SendWindow, 16384)
	s.SetMtu(maxDatagram)

	// KCP's congestion window grows by the packet of acknowledgements, not by what
	// it acknowledges. With one every 10 ms, it takes minutes to fill a fast link.
	s.SetACKNoDelay(k.CongestionControl)

	// A receive window that fills stalls KCP for half a second, and a session
	// begins with a small one. So each end waits to learn that the other is ready.
	ready := make([]byte, 1)
	if _, err := s.Write(ready); err != nil {
		return err
	}
	_, err := s.Read(ready)
	return err
}

// Serve handles each session that reaches socket. The caller closes the socket,
// which ends the sessions.
func (k KCP) Serve(socket net.PacketConn, handle func(io.ReadWriter) error) error {
	cipher, err := kcpCipher()
	if err != nil {
		return err
	}
	listener, err := kcp.ServeConn(cipher, 0, 0, socket)
	if err != nil {
		return err
	}
	go serve(listener.AcceptKCP, func(s *kcp.UDPSession) error {
		return errors.Join(k.tune(s), handle(s), s.Close())
	})
	return nil
}

// Dial opens a session from socket. The caller closes both.
func (k KCP) Dial(socket net.PacketConn, addr string) (io.ReadWriteCloser, error) {
	cipher, err := kcpCipher()
	if err != nil {
		return nil, err
	}
	s, err := kcp.NewConn(addr, cipher, 0, 0, socket)
	if err != nil {
		return nil, err
	}
	if err := k.tune(s); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Listen implements [Stack].
func (k KCP) Listen(sink *Sink) (Server, error) {
	socket, err := listenUDP()
	if err != nil {
		return Server{}, err
	}
	if err := k.Serve(socket, func(s io.ReadWriter) error { return sink.drain(s) }); err != nil {
		return Server{}, errors.Join(err, socket.Close())
	}
	return Server{Addr: socket.LocalAddr().String(), Close: socket.Close}, nil
}

// NewClient implements [Stack].
func (k KCP) NewClient(addr string) (io.Closer, error) { return &kcpClient{stack: k, addr: addr}, nil }

type kcpClient struct {
	closers
	stack KCP
	addr  string
}

// Messages relies on KCP, which keeps the boundaries of writes.
func (c *kcpClient) Messages(ctx context.Context) (Send, error) { return c.Stream(ctx) }

func (c *kcpClient) Stream(context.Context) (Send, error) {
	socket, err := listenUDP()
	if err != nil {
		return nil, err
	}
	c.add(socket.Close)
	s, err := c.stack.Dial(socket, c.addr)
	if err != nil {
		return nil, err
	}
	c.add(s.Close)
	return writeTo(s), nil
}
