// Package tunnel forwards a TCP and a UDP port through a node to one target that
// another node names. Each TCP connection is a stream. Each datagram is an unreliable,
// unordered message, so a lost one holds up no other and only its sender resends it.
package tunnel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/missive/missive"
)

const (
	// StreamProtocol carries one TCP connection.
	StreamProtocol = "/missive/tunnel/tcp/1"
	// A message either way is a flow's number and a datagram.
	datagramProtocol = "/missive/tunnel/udp/1"
	replyProtocol    = "/missive/tunnel/udp-reply/1"
	// An empty request asks whether its sender may use the tunnel.
	helloProtocol = "/missive/tunnel/hello/1"

	flowHeader  = 4
	maxDatagram = 65507
	// A flow is the datagrams of one source address. Each end keeps so many, and forgets
	// one that is silent for so long.
	maxFlows = 1024
	flowIdle = 2 * time.Minute
)

var asDatagram = []missive.Option{missive.Unreliable, missive.Unordered}

// splice copies each way until both have ended. If either fails, both are cut off, so
// that neither side takes a broken transfer for a whole one.
func splice(ctx context.Context, socket net.Conn, stream *missive.Stream) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	cut := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(cut)
		reset(socket)
		_ = stream.Reset() // the cause is known
	})
	pass := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			err = half.CloseWrite()
		}
		if err != nil {
			fail(err)
		}
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pass(stream, socket)
	}()
	pass(socket, stream)
	<-sent
	if ctx.Err() != nil || !stop() {
		<-cut
		return context.Cause(ctx)
	}
	return errors.Join(socket.Close(), stream.Close())
}

func reset(socket net.Conn) {
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // failing that, it is closed
	}
	_ = socket.Close() // the cause is known
}

func orDefault(logger *slog.Logger) *slog.Logger { return cmp.Or(logger, slog.Default()) }
