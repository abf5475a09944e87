package webtransport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/quic-go/webtransport-go"

	"github.com/missive/missive/route"
)

const (
	endpoint = "/.well-known/libp2p-webtransport"
	// maxHeader is ample, for a browser sends no cookie with WebTransport.
	maxHeader = 4 << 10
)

// The reasons for which a listener counts a connection as dropped.
const (
	dropHandshake      = "handshake_failed"
	dropHandshakeLimit = "handshake_limit"
)

// A listener takes the connections at one socket through three handshakes: QUIC's, the session's and Noise.
type listener struct {
	transport *transport
	receiver  route.Receiver
	port      *route.Port // the receiver, if it is a router's
	quic      *quic.Listener
	listening chan struct{} // closed once quic is set
	server    webtransport.Server
}

// A visit is an accepted connection until its dialer has proved an id.
type visit struct {
	quic       *quic.Conn
	slot       *slot
	timeout    *time.Timer
	hasSession atomic.Bool
}

type visitKey struct{}

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	_, local, err := t.resolve(addr)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	socket, err := t.bind(networkOf(local), local.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: WebTransport needs a UDP port of its own", err)
	}
	if err != nil {
		return nil, err
	}
	l := &listener{transport: t, receiver: r, listening: make(chan struct{})}
	l.port, _ = r.(*route.Port)
	l.server.H3 = &http3.Server{Handler: l, MaxHeaderBytes: maxHeader}
	l.server.CheckOrigin = func(*http.Request) bool { return true } // ServeHTTP has
	// Safari opens no stream in a session that has no limits of its own. QUIC's are the ones that bind.
	l.server.Config = &webtransport.Config{MaxIncomingStreams: 1 << 60, MaxIncomingUniStreams: 1 << 60, MaxIncomingData: 1 << 60}
	socket.ConnContext = l.reserve
	socket.VerifySourceAddress = func(net.Addr) bool { return 4*t.handshakes.count() >= t.node.Limits.Handshakes }
	l.quic, err = socket.Listen(&tls.Config{
		NextProtos: []string{http3.NextProtoH3},
		// A browser checks a hash only where it is shown the certificate.
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return t.schedule.at(time.Now()).certificate, nil
		},
	}, t.quic)
	close(l.listening)
	if err != nil {
		return nil, err
	}
	t.running.Go(func() {
		for l.accept(t.ctx) {
		}
	})
	bound, _ := t.Renew(format(l.quic.Addr()))
	return bound, nil
}

func (l *listener) drop(reason string) {
	if l.port != nil {
		l.port.Drop(reason)
	}
}

// reserve lets QUIC's handshake begin, unless the node or the transport is full.
func (l *listener) reserve(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	t := l.transport
	if l.port != nil && l.port.Refuses(format(client.RemoteAddr)) {
		return nil, route.ErrLimit
	}
	v := &visit{slot: t.handshakes.take(t.node.Limits.Handshakes)}
	if v.slot == nil {
		l.drop(dropHandshakeLimit)
		return nil, route.ErrLimit
	}
	context.AfterFunc(ctx, func() { l.refuse(v, dropHandshake) })
	// The library closes a finished handshake if 32 wait to be accepted. So each brings a call of Accept.
	go l.accept(ctx)
	return context.WithValue(ctx, visitKey{}, v), nil
}

// accept starts to serve one connection. It reports false if ctx ended first, or the listener closed.
func (l *listener) accept(ctx context.Context) bool {
	<-l.listening
	q, err := l.quic.Accept(ctx)
	if err != nil {
		return false
	}
	if !l.transport.start(func() { l.serve(q) }) {
		closeQUIC(q, nil)
	}
	return true
}

// serve returns when the connection has ended.
func (l *listener) serve(q *quic.Conn) {
	t, v := l.transport, q.Context().Value(visitKey{}).(*visit)
	// Only now is the address proven, so nobody can use up another's share.
	if !v.slot.assign(q.RemoteAddr(), t.node.Limits.HandshakesPerSource) {
		l.refuse(v, dropHandshakeLimit)
		closeQUIC(q, route.ErrLimit)
		return
	}
	hangUp := func() { closeQUIC(q, nil) }
	defer hangUp()
	defer context.AfterFunc(t.ctx, hangUp)()
	v.quic = q
	v.timeout = time.AfterFunc(t.node.Limits.HandshakeTimeout, hangUp)
	defer v.timeout.Stop()
	_ = l.server.ServeQUICConn(q) // fails only with the connection
}

// refuse counts a visit that is to end, and frees its slot.
func (l *listener) refuse(v *visit, reason string) {
	if v.slot.release() {
		l.drop(reason)
	}
}

// ServeHTTP opens a connection's one session. A dialer that is refused closes, or else times out.
func (l *listener) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	t, v := l.transport, request.Context().Value(visitKey{}).(*visit)
	switch {
	case v.hasSession.Swap(true):
		closeQUIC(v.quic, nil)
		return
	case request.URL.Path != endpoint || request.URL.Query().Get("type") != "noise":
		http.Error(w, "a node listens here for libp2p's WebTransport", http.StatusNotFound)
		return
	case l.port != nil && l.port.RefusesOrigin(request.Header.Get("Origin")):
		http.Error(w, "this origin may not connect", http.StatusForbidden)
		return
	}
	session, err := l.server.Upgrade(w, request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c := t.newConn(v.quic, session, w.(http3.HTTPStreamer).HTTPStream().StreamID())
	p := t.schedule.at(time.Now())
	err = t.authenticate(v.quic.Context(), c, &extensions{served: []certHash{p.previous, p.current, p.next}})
	if err != nil || !v.timeout.Stop() || !v.slot.release() || t.adopt(c, l.receiver) != nil {
		closeQUIC(v.quic, nil)
	}
}
