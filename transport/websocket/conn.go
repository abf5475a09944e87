package websocket

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"

	"github.com/missive/missive/route"
)

// A socket is a TCP connection that records its own signs of life, as a netconn.Framed must.
type socket struct {
	net.Conn
	liveness *route.Liveness
}

func newSocket(c net.Conn) *socket { return &socket{c, route.NewLiveness()} }

func (s *socket) Liveness() *route.Liveness { return s.liveness }

// Close closes what lies under any TLS, which would wait to send an alert.
func (s *socket) Close() error { return underTLS(s.Conn).Close() }

func underTLS(c net.Conn) net.Conn {
	if secure, ok := c.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return c
}

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if n > 0 {
		s.liveness.Received(time.Now(), n)
	}
	return n, err
}

// A conn is a WebSocket's bytes, with the addresses and deadlines of its socket.
type conn struct {
	*socket
	ws        *websocket.Conn
	stream    net.Conn
	doublings int // of minRead, for the next read
}

// The library waits to fill a buffer, as far as the message goes. So reads start small,
// and grow only while they are quick.
const (
	minRead      = 2 << 10
	maxDoublings = 7
	quickRead    = 100 * time.Millisecond
)

func (c *conn) Read(b []byte) (int, error) {
	start, limit := time.Now(), minRead<<c.doublings
	n, err := c.stream.Read(b[:min(len(b), limit)])
	switch {
	case time.Since(start) > quickRead:
		c.doublings = 0
	case n == limit:
		c.doublings = min(c.doublings+1, maxDoublings)
	}
	if errors.Is(err, io.EOF) || websocket.CloseStatus(err) == websocket.StatusNoStatusRcvd {
		err = io.EOF
	}
	return n, err
}

func (c *conn) Write(b []byte) (int, error) { return c.stream.Write(b) }

// CloseWrite starts the closing handshake, whose answer ends the reader.
func (c *conn) CloseWrite() error {
	go c.stream.Close()
	return nil
}

// Close closes the socket first, so that nothing waits for the peer.
func (c *conn) Close() error {
	err := c.socket.Close()
	_, _ = c.ws.CloseNow(), c.stream.Close() // they only find it closed
	return err
}
