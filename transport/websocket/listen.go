package websocket

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"github.com/coder/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/route"
)

// acmeChallenge is the protocol by which a certificate authority checks a name (RFC 8737).
const acmeChallenge = "acme-tls/1"

// accept answers an upgrade, and returns nil if it refuses. Unless the node names its origins, every web
// page may connect: no cookie means anything here, and the peer has yet to authenticate.
func accept(w http.ResponseWriter, request *http.Request, r route.Receiver) *websocket.Conn {
	if port, ok := r.(*route.Port); ok && port.RefusesOrigin(request.Header.Get("Origin")) {
		http.Error(w, "this origin may not connect", http.StatusForbidden)
		return nil
	}
	ws, _ := websocket.Accept(w, request, &websocket.AcceptOptions{InsecureSkipVerify: true}) // it answers with the cause
	return ws
}

type socketKey struct{}

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	a, err := parse(addr)
	if err != nil {
		return nil, err
	}
	if a.secure && t.config.ListenTLS == nil {
		return nil, errors.New("a secure WebSocket needs a certificate: add websocket.New, with ListenTLS, to Config.Transports")
	}
	l, err := t.config.Network.Listen(context.Background(), a.network, a.hostPort)
	if err != nil {
		return nil, err
	}
	pending := &upgrades{Listener: l, receiver: r, elements: map[*socket]*list.Element{}}
	l = pending
	if a.secure {
		config := http1(t.config.ListenTLS)
		if slices.Contains(t.config.ListenTLS.NextProtos, acmeChallenge) {
			config.NextProtos = append(config.NextProtos, acmeChallenge)
		}
		l = tls.NewListener(l, config)
	}
	server := &http.Server{
		ReadTimeout: upgradeTimeout, WriteTimeout: upgradeTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug), // strangers must not fill the log
		ConnState:   pending.track,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, socketKey{}, c) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if ws := accept(w, request, r); ws != nil {
				socket := bare(request.Context().Value(socketKey{}).(net.Conn))
				_, _ = t.adopt(ws, socket, a.at(socket.LocalAddr()), a.at(socket.RemoteAddr()), r) // it has closed the socket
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
	return a.at(l.Addr()), nil
}

// bare returns the socket of a listener's connection.
func bare(c net.Conn) *socket { return underTLS(c).(*socket) }
