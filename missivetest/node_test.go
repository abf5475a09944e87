package missivetest_test

import (
	"context"
	"testing"
	"time"

	"github.com/missive/missive"
	. "github.com/missive/missive/missivetest"
)

func echo(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) }

func TestNodes(t *testing.T) {
	bubble(t, "a pair talks across its link", func(t *testing.T) {
		a, b := Pair(t, Link{Delay: 20 * ms})
		b.Handle("/echo/1", echo)
		must(a.Request(t.Context(), b.Addr(), "/echo/1", nil))
		start := time.Now()
		wantEqual(t, "reply", string(must(a.Request(t.Context(), b.Addr(), "/echo/1", []byte("hi")))), "hi")
		wantEqual(t, "round trip", time.Since(start), 40*ms)
	})
	bubble(t, "a killed node stays silent beside its successor", func(t *testing.T) {
		n := NewNetwork(Link{Delay: 20 * ms})
		host, config := n.Host(), missive.Config{Listen: []string{":4001"}}
		killed, server := host.Node(t, config), n.Host().Node(t, missive.Config{})
		server.Handle("/echo/1", echo)
		host.Kill()
		successor := host.Node(t, config)

		sent := 0
		n.SetFilter(func(Packet) bool { sent++; return true })
		if _, err := killed.Request(t.Context(), server.Addr(), "/echo/1", nil); err == nil {
			t.Fatal("the killed node got a reply")
		}
		wantEqual(t, "packets from the killed node", sent, 0)
		must(successor.Request(t.Context(), server.Addr(), "/echo/1", nil))
	})
}
