package missive

// Streams in the shapes that net/http and gRPC take.

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/internal/session"
)

// maxBacklog is how many streams may wait for Accept.
const maxBacklog = 4096

// Listener serves a protocol's streams, in place of any earlier handler, through a net.Listener. Each
// connection is a [*Stream] that lives until it is closed, and the text of its RemoteAddr is the peer's id.
//
// Once the listener is closed or the node is closing, and while 4,096 wait for Accept, streams are
// refused with [ErrNotRun].
func (n *Node) Listener(protocol string) net.Listener {
	l := &listener{n: n, protocol: protocol, streams: make(chan *Stream), closed: make(chan struct{})}
	l.handler = n.wrapped(streamHandler(l.serve))
	n.register(protocol, l.handler, nil)
	return l
}

type listener struct {
	n        *Node
	protocol string
	handler  *session.Handler
	streams  chan *Stream
	waiting  atomic.Int32
	closed   chan struct{}
	once     sync.Once
}

// serve is the handler. It returns when the stream is closed, so that a closing node waits for that.
func (l *listener) serve(ctx context.Context, s *Stream) error {
	conn := &accepted{Stream: s.s, closed: make(chan struct{})}
	if err := l.handOver(ctx, &Stream{conn}); err != nil {
		return err
	}
	select {
	case <-conn.closed:
	case <-l.n.env.Context.Done():
	}
	return nil
}

func (l *listener) handOver(ctx context.Context, s *Stream) error {
	waiting := l.waiting.Add(1)
	defer l.waiting.Add(-1)
	if waiting > maxBacklog {
		l.n.env.Router.Drop(drop.ListenerFull)
		return session.ErrBacklogFull
	}
	select {
	case l.streams <- s:
		return nil
	case <-ctx.Done(): // it was cut short, or its peer kicked
		return context.Cause(ctx)
	case <-l.closed:
	case <-l.n.closing:
	}
	return session.ErrListenerClosed
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.streams:
		return s, nil
	case <-l.closed:
	case <-l.n.closing:
	}
	return nil, &net.OpError{Op: "accept", Net: l.Addr().Network(), Addr: l.Addr(), Err: net.ErrClosed}
}

// Close leaves the accepted streams open, and a later handler of the protocol in place.
func (l *listener) Close() error {
	l.once.Do(func() {
		close(l.closed)
		if l.n.env.Handlers.Named(l.protocol).Handler() == l.handler {
			l.n.register(l.protocol, nil, nil)
		}
	})
	return nil
}

func (l *listener) Addr() net.Addr { return peerAddr(l.n.id) }

// A peerAddr is a peer's id as a net.Addr.
type peerAddr peer.ID

func (peerAddr) Network() string  { return "missive" }
func (a peerAddr) String() string { return peer.ID(a).String() }

// An accepted is a listener's stream.
type accepted struct {
	session.Stream
	closed chan struct{}
	once   sync.Once
}

func (a *accepted) RemoteAddr() net.Addr { return peerAddr(a.Session().Identity().Peer) }

func (a *accepted) Close() error {
	defer a.release()
	return a.Stream.Close()
}

func (a *accepted) Reset() error {
	defer a.release()
	return a.Stream.Reset()
}

func (a *accepted) release() { a.once.Do(func() { close(a.closed) }) }

// maxMistakable is the longest host name, such as "mv1", that is not taken for a damaged ticket.
const maxMistakable = 16

// A Dialer opens streams for a client that wants a net.Conn. It is what grpc.WithContextDialer takes,
// and its DialContext is what http.Transport does. Each connection is a [*Stream].
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// DialContext calls d, whatever the network.
func (d Dialer) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	return d(ctx, address)
}

// Dialer returns a dialer of a protocol's streams. If the address that it is given names a peer, as a
// peer id with or without a port or as an [Addr], it dials that peer. Any other name stands for to,
// which may be zero.
func (n *Node) Dialer(to Addr, protocol string, options ...Option) Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		hasAt := strings.Contains(address, "@")
		if host, _, err := net.SplitHostPort(address); err == nil && !hasAt {
			address = host
		}
		named, err := ParseAddr(address)
		switch {
		case err != nil && (hasAt || ticket.Is(address) && !strings.ContainsAny(address, ".-") && len(address) > maxMistakable):
			return nil, err
		case err != nil && to.id == "":
			return nil, fmt.Errorf("the dialer has no peer of its own: %w", err)
		case err != nil || named.id == to.id && len(named.addrs) == 0:
			named = to
		}
		s, err := n.OpenStream(ctx, named, protocol, options...)
		if err != nil {
			return nil, err
		}
		return s, nil
	}
}
