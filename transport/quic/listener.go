package quic

import (
	"context"
	"sync"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive/route"
)

// A listener limits the handshakes at one socket, and hands on their connections.
type listener struct {
	transport *transport
	receiver  route.Receiver
	quic      *quic.Listener
	listening chan struct{} // closed once quic is set
}

// A limiter is a receiver that may have no room for a connection, as a [route.Port] is.
type limiter interface {
	Refuses(remote ma.Multiaddr) bool
}

// handshakeKey holds, in an accepted connection's context, the function that stops
// counting it as a handshake.
type handshakeKey struct{}

// reserve counts a handshake that is about to begin, or refuses it.
func (l *listener) reserve(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	t := l.transport
	if port, ok := l.receiver.(limiter); ok && port.Refuses(format(client.RemoteAddr)) {
		return nil, route.ErrLimit
	}
	done := sync.OnceFunc(func() { t.handshakes.Add(-1) })
	handshakes := t.handshakes.Add(1)
	if handshakes > int64(t.config.Handshakes) {
		done()
		return nil, route.ErrLimit
	}
	context.AfterFunc(ctx, done)
	// The library closes a finished handshake if 32 wait to be accepted, as they soon do on a
	// busy processor. So each brings a call of Accept, which may well take another's.
	go l.accept(ctx)
	return context.WithValue(ctx, handshakeKey{}, done), nil
}

// accept hands on one connection. It reports false if ctx ended first, or the listener closed.
func (l *listener) accept(ctx context.Context) bool {
	<-l.listening
	c, err := l.quic.Accept(ctx)
	if err != nil {
		return false
	}
	c.Context().Value(handshakeKey{}).(func())()
	_, _ = l.transport.adopt(c, nil, l.receiver) // the peer is told
	return true
}
