package route_test

import (
	"errors"
	"io"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func TestATimerThatHasFiredDoesNotCutTheLastWordsShort(t *testing.T) {
	for range 20 {
		hop, heard := dialPlain(t)
		hop.Conn().Lock()
		hop.SetDeadline(hop.Now())
		time.Sleep(2 * time.Millisecond) // the timer now waits for the lock
		must(t, hop.Down(message.New([]byte("goodbye"))))
		hop.Chain().Close(route.ErrClosed)
		hop.Conn().Unlock()
		if got := heard(); got != "goodbye" {
			t.Fatalf("got %q", got)
		}
	}
}

// dialPlain opens raw TCP to a plain socket. Heard returns all that was sent, once the connection has closed.
func dialPlain(t *testing.T) (hop *route.Hop, heard func() string) {
	l, err := manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"))
	must(t, err)
	_, err = newRouter(t).Dial(t.Context(), []ma.Multiaddr{l.Multiaddr()}, route.Need{Props: message.MergeSplit}, func(c *route.Chain) error {
		hop = c.Attach(endpoint(func(*message.Message) error { return nil }))
		return nil
	})
	must(t, err)
	plain, err := l.Accept()
	must(t, errors.Join(err, l.Close()))
	return hop, func() string {
		got, err := io.ReadAll(plain)
		must(t, errors.Join(err, plain.Close()))
		return string(got)
	}
}
