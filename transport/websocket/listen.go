package websocket

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"

	"github.com/coder/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/route"
)

type socketKey struct{}

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	a, network, hostPort, err := args(addr)
	if err != nil {
		return nil, err
	}
	if a.secure && t.config.ListenTLS == nil {
		return nil, errors.New("a secure WebSocket needs a certificate: add websocket.New, with ListenTLS, to Config.Transports")
	}
	l, err := t.config.Network.Listen(context.Background(), network, hostPort)
	if err != nil {
		return nil, err
	}
	pending := &upgrades{Listener: l, receiver: r, elements: map[*socket]*list.Element{}}
	l = pending
	if a.secure {
		l = tls.NewListener(l, http1(t.config.ListenTLS))
	}
	server := &http.Server{
		ReadTimeout: upgradeTimeout, WriteTimeout: upgradeTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // strangers must not fill the log
		ConnState:   pending.track,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, socketKey{}, c) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			// Any origin will do: no cookie means anything here, and the peer has yet to authenticate.
			if ws, err := websocket.Accept(w, request, &websocket.AcceptOptions{InsecureSkipVerify: true}); err == nil {
				_, _ = t.adopt(ws, bare(request.Context().Value(socketKey{}).(net.Conn)), a, r) // it has closed the socket
			}
		}),
	}
	server.SetKeepAlivesEnabled(false)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errors.Join(route.ErrClosed, l.Close())
	}
	t.servers = append(t.servers, server)
	t.serving.Go(func() { _ = server.Serve(l) }) // until Close
	return a.at(l.Addr())
}

// bare returns the socket under TLS, which closes without sending an alert, and so without waiting.
func bare(c net.Conn) *socket {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*socket)
}
