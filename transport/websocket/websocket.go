// Package websocket is the transport for libp2p's WebSocket addresses: a TCP address
// and then /ws, /tls/ws, /tls/sni/NAME/ws or /wss.
//
// Binary messages are joined into a byte stream, so it provides what TCP does. Its TLS
// is for getting through proxies and into browsers: it authenticates no peer, and a
// node runs its own security inside.
package websocket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxHeader bounds the HTTP header of an upgrade, and of its answer.
const maxHeader = 16 << 10

// Config adjusts the transport. The zero value does all but listen with TLS.
type Config struct {
	// Network is where sockets come from; nil is the operating system.
	Network route.Network
	// ListenTLS holds the certificate for listening on /tls/ws.
	ListenTLS *tls.Config
	// DialTLS says which certificates a dial trusts; nil is the system's.
	DialTLS *tls.Config
}

// New returns the transport.
func New(config Config) route.Transport {
	config.Network = osnet.Or(config.Network)
	return &transport{Set: netconn.NewSet(), config: config}
}

type transport struct {
	*netconn.Set
	config  Config
	serving sync.WaitGroup

	mu      sync.Mutex
	servers []*http.Server
	closed  bool
}

func (*transport) Spec() route.Spec {
	return route.Spec{Name: "websocket", Provides: netconn.Props, Cost: 40, Names: true}
}

// An address is a WebSocket multiaddr, taken apart.
type address struct {
	tcp, suffix ma.Multiaddr
	secure      bool
	name        string // from /sni
}

func parse(addr ma.Multiaddr) (a address, ok bool) {
	end := slices.IndexFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_TCP }) + 1
	a.tcp, a.suffix = addr[:end], addr[end:]
	is := func(codes ...int) bool {
		return slices.EqualFunc(a.suffix, codes, func(c ma.Component, code int) bool { return c.Code() == code })
	}
	if is(ma.P_TLS, ma.P_SNI, ma.P_WS) {
		a.name = a.suffix[1].Value()
	}
	a.secure = a.name != "" || is(ma.P_TLS, ma.P_WS) || is(ma.P_WSS)
	return a, (a.secure || is(ma.P_WS)) && netaddr.IsHostPort(a.tcp, ma.P_TCP)
}

func (*transport) Handles(addr ma.Multiaddr) bool {
	_, ok := parse(addr)
	return ok
}

func args(addr ma.Multiaddr) (a address, network, hostPort string, err error) {
	a, ok := parse(addr)
	if !ok {
		return a, "", "", fmt.Errorf("%v is not a WebSocket address", addr)
	}
	network, hostPort, err = manet.DialArgs(a.tcp)
	return a, network, hostPort, err
}

// at returns an address of the same kind for another host and port.
func (a address) at(hostPort net.Addr) (ma.Multiaddr, error) {
	tcp, err := manet.FromNetAddr(hostPort)
	return slices.Concat(tcp, a.suffix), err
}

// http1 returns a copy of config that asks for the only version of HTTP that upgrades.
func http1(config *tls.Config) *tls.Config {
	config = config.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	config.NextProtos = []string{"http/1.1"}
	return config
}

func (t *transport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	a, network, hostPort, err := args(addr)
	if err != nil {
		return nil, err
	}
	dialled, err := t.config.Network.DialContext(ctx, network, hostPort)
	if err != nil {
		return nil, err
	}
	socket := newSocket(dialled)
	ws, err := t.upgrade(ctx, socket, a, hostPort)
	if err != nil {
		_ = socket.Close() // it may be closed already
		return nil, err
	}
	return t.adopt(ws, socket, a, r)
}

// upgrade asks for a WebSocket on socket, and on no other: no proxy, and no redirect.
func (t *transport) upgrade(ctx context.Context, socket net.Conn, a address, hostPort string) (*websocket.Conn, error) {
	target := url.URL{Scheme: "ws", Host: hostPort, Path: "/"}
	if a.secure {
		target.Scheme = "wss"
	}
	if a.name != "" {
		target.Host = net.JoinHostPort(a.name, hostPort[strings.LastIndexByte(hostPort, ':')+1:])
	}
	client := &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return socket, nil },
			TLSClientConfig: http1(t.config.DialTLS), MaxResponseHeaderBytes: maxHeader,
		},
	}
	ws, _, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial closes it
	return ws, err
}

func (t *transport) adopt(ws *websocket.Conn, socket *socket, a address, r route.Receiver) (*message.Context, error) {
	c := &conn{socket: socket, ws: ws, stream: websocket.NetConn(context.Background(), ws, websocket.MessageBinary)}
	local, err1 := a.at(socket.LocalAddr())
	remote, err2 := a.at(socket.RemoteAddr())
	if err := errors.Join(err1, err2); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return t.Adopt(c, local, remote, r)
}

func (t *transport) Close() error {
	t.mu.Lock()
	var errs []error
	for _, server := range t.servers {
		errs = append(errs, server.Close())
	}
	t.servers = nil
	t.closed = true
	t.mu.Unlock()
	t.serving.Wait()
	return errors.Join(append(errs, t.Set.Close())...)
}

// A socket is a TCP connection that records its own signs of life, as a netconn.Framed must.
type socket struct {
	net.Conn
	liveness *route.Liveness
}

func newSocket(c net.Conn) *socket { return &socket{c, route.NewLiveness()} }

func (s *socket) Liveness() *route.Liveness { return s.liveness }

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
