// Package websocket is the transport for libp2p's WebSocket addresses: a TCP address,
// then /ws, /tls/ws, /tls/sni/NAME/ws or /wss, and perhaps /http-path/PATH.
//
// Binary messages are joined into a byte stream, so it provides what TCP does. Its TLS
// is for getting through proxies and into browsers: it authenticates no peer, and a
// node runs its own security inside.
//
// On the operating system's network, dials go through the HTTP or SOCKS5 proxy that HTTPS_PROXY
// or ALL_PROXY names, but for loopback and what NO_PROXY lists. Without TLS, HTTP_PROXY comes first.
package websocket

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync"

	"github.com/coder/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxHeader bounds the HTTP header of an upgrade, of its answer, and of a proxy's.
const maxHeader = 16 << 10

// Config adjusts the transport. The zero value does all but listen with TLS.
type Config struct {
	// Network is where sockets come from; nil is the operating system. No proxy is used on any other.
	Network route.Network
	// ListenTLS holds the certificate for listening on /tls/ws. It may be an autocert.Manager's.
	ListenTLS *tls.Config
	// DialTLS says which certificates a dial trusts; nil is the system's.
	DialTLS *tls.Config
}

// New returns the transport.
func New(config Config) route.Transport { return newTransport(config) }

func newTransport(config Config) *transport {
	t := &transport{Set: netconn.NewSet(), config: config, usesProxies: config.Network == nil}
	t.config.Network = osnet.Or(config.Network)
	return t
}

type transport struct {
	*netconn.Set
	config      Config
	usesProxies bool
	serving     sync.WaitGroup

	mu      sync.Mutex
	servers []*http.Server
	closed  bool
}

func (*transport) Spec() route.Spec {
	return route.Spec{Name: "websocket", Provides: netconn.Props, Cost: 40, Names: true}
}

func (*transport) Handles(addr ma.Multiaddr) bool {
	_, ok := split(addr)
	return ok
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

func (t *transport) adopt(ws *websocket.Conn, socket *socket, local, remote ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	c := &conn{socket: socket, ws: ws, stream: websocket.NetConn(context.Background(), ws, websocket.MessageBinary)}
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
