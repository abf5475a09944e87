package tcp_test

import (
	"errors"
	"io"
	"slices"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

// converse checks one connection, from its opening to its end, against a plain socket.
func converse(t *testing.T, transport route.Transport, r transporttest.Recorder, plain manet.Conn) {
	t.Helper()
	opened := <-r.Events
	conn := opened.Context
	const flags = message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit
	if opened.Kind != route.Opened || conn.Conn() == nil || conn.Parent().Provided() != flags || conn.MTU() != message.Unlimited ||
		!conn.Source().Equal(plain.RemoteMultiaddr()) || !conn.Destination().Equal(plain.LocalMultiaddr()) {
		t.Fatalf("%+v: %v, from %v to %v", opened, conn.Provided(), conn.Source(), conn.Destination())
	}
	m := message.New([]byte("x"))
	if transport.Send(m) == nil {
		t.Error("sent a message that points to no connection")
	}
	m.Context().Inherit(conn)
	transporttest.Must(t, transport.Send(m))
	_, err := io.CopyN(plain, plain, 1)
	transporttest.Must(t, errors.Join(err, plain.Close()))
	got := <-r.Messages
	if c := got.Context(); string(got.Data()) != "x" || c.Conn() != conn.Conn() || c.Provided() != flags ||
		!c.Source().Equal(plain.LocalMultiaddr()) || !c.Destination().Equal(plain.RemoteMultiaddr()) {
		t.Errorf("got %q from %v to %v", got.Data(), c.Source(), c.Destination())
	}
	if closed := <-r.Events; closed.Kind != route.Closed || closed.Context != conn || !errors.Is(closed.Err, io.EOF) {
		t.Errorf("got %+v", closed)
	}
}

func TestAPlainSocketSeesJustThePayload(t *testing.T) {
	for _, c := range [][2]string{{"/ip4/127.0.0.1", "/ip4/127.0.0.1"}, {"/ip4/127.0.0.1", "/dns4/localhost"}, {"/ip6/::1", "/ip6/::1"}} {
		t.Run(c[1], func(t *testing.T) {
			l, err := manet.Listen(ma.StringCast(c[0] + "/tcp/0"))
			if err != nil {
				t.Skip(err)
			}
			transport := tcp.New(tcp.Config{})
			r := transporttest.Record(t, transport)
			_, err = transport.Dial(t.Context(), slices.Concat(ma.StringCast(c[1]), l.Multiaddr()[1:]), r)
			transporttest.Must(t, err)
			plain, err := l.Accept()
			transporttest.Must(t, errors.Join(err, l.Close()))
			converse(t, transport, r, plain)

			local, err := transport.Listen(ma.StringCast(c[0]+"/tcp/0"), r)
			transporttest.Must(t, err)
			plain, err = manet.Dial(local)
			transporttest.Must(t, err)
			converse(t, transport, r, plain)
		})
	}
}
