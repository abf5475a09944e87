package quic_test

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func TestResetTokensDependOnTheSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, network := t.Context(), missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		host := network.Host()
		config := missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/4001/quic-v1", "/ip4/127.0.0.1/udp/4002/quic-v1"}}
		start := func() *missive.Node {
			n := host.Node(t, config)
			n.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
			return n
		}
		bob, alice := start(), network.Host().Node(t, missive.Config{})
		to := missive.AddrOf(bob.ID(), bob.Addr().Multiaddrs()[0])
		must(alice.Request(ctx, to, "/echo", nil))

		var (
			mu           sync.Mutex
			sent, answer missivetest.Packet
		)
		network.SetFilter(func(p missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			p.Data = bytes.Clone(p.Data)
			if p.To.Port() == 4001 && len(p.Data) > 100 {
				sent = p
			} else if p.From.Port() == 4002 {
				answer = p
			}
			return true
		})
		must(alice.Request(ctx, to, "/echo", make([]byte, 200)))
		mu.Lock()
		copied := sent
		mu.Unlock()
		network.Inject(copied.From, netip.AddrPortFrom(copied.To.Addr(), 4002), copied.Data)
		time.Sleep(time.Second)
		mu.Lock()
		reset := answer
		mu.Unlock()
		if reset.Data == nil {
			t.Fatal("the other socket sent no reset")
		}
		network.Inject(copied.To, copied.From, reset.Data)
		time.Sleep(time.Second)
		if len(alice.Stats().Conns) != 1 {
			t.Fatal("the other socket's token ended the connection")
		}

		// The same socket's does, after a restart.
		host.Kill()
		config.Key = bob.Key()
		start()
		began := time.Now()
		if _, err := alice.Request(ctx, to, "/echo", make([]byte, 200)); !errors.Is(err, missive.ErrPeerClosed) || time.Since(began) > time.Second {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
