package tcp_test

import (
	"errors"
	"io"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

func TestSendNeedsAnOpenConnectionThatGivesWhatIsRequired(t *testing.T) {
	l, err := manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"))
	transporttest.Must(t, err)
	transport, other := tcp.New(tcp.Config{}), tcp.New(tcp.Config{})
	r := transporttest.Record(t, transport)
	conn, err := transport.Dial(t.Context(), l.Multiaddr(), r)
	transporttest.Must(t, err)
	plain, err := l.Accept()
	transporttest.Must(t, errors.Join(err, l.Close()))
	send := func(on route.Transport, text string, required message.Props) error {
		m := message.New([]byte(text))
		m.Context().Inherit(conn)
		m.Context().SetRequired(required)
		return on.Send(m)
	}

	if send(transport, "secret", message.Encrypted) == nil || send(other, "astray", 0) == nil {
		t.Error("sent what had to be encrypted, or on another transport's connection")
	}
	transporttest.Must(t, errors.Join(send(transport, "plain", message.Reliable|message.Ordered), conn.Conn().Close(), other.Close()))
	if got, err := io.ReadAll(plain); string(got) != "plain" || errors.Join(err, plain.Close()) != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if opened, closed := <-r.Events, <-r.Events; opened.Context != conn || closed.Kind != route.Closed || !errors.Is(closed.Err, route.ErrClosed) {
		t.Errorf("got %+v, then %+v", opened, closed)
	}
	if send(transport, "late", 0) == nil {
		t.Error("sent on a closed connection")
	}
}
