package interop_test

// The limits hold towards a stock peer as they do towards a Missive node.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive"
)

func TestIdleSendersToAStockPeerMakeRoom(t *testing.T) {
	onBoth(t, setup{config: missive.Config{Limits: missive.Limits{Channels: 8}}}, func(w *world) {
		var handled atomic.Int64
		const protocols = 40
		for i := range protocols {
			id := fmt.Sprint("/", i)
			serveFrames(w.stock, protocol.ID(id), func(network.Stream, []byte) { handled.Add(1) })
			check(w, w.node.Send(w.ctx, w.to, id, []byte("x")))
		}
		check(w, w.node.Flush(w.ctx))
		must(w.node.Ping(w.ctx, w.to))
		eventually(w, "every message", func() bool { return handled.Load() == protocols })
	})
}

func TestAStockPeerIsToldOfALimit(t *testing.T) {
	onBoth(t, setup{config: missive.Config{Limits: missive.Limits{Channels: 64, PeerBuffer: 1 << 20}}}, func(w *world) {
		w.node.HandleStream("/stall", func(ctx context.Context, _ *missive.Stream) error { <-ctx.Done(); return nil })
		w.dialNode()
		time.Sleep(time.Second)
		wantRefusal := func(id protocol.ID, data []byte, reason string) {
			w.Helper()
			s := must(w.stock.NewStream(w.ctx, w.node.ID(), id))
			defer s.Reset()
			_, _ = s.Write(data)
			_, err := readFrame(bufio.NewReader(s))
			if reset, ok := errors.AsType[*network.StreamError](err); !ok || reset.ErrorCode != network.StreamResourceLimitExceeded {
				w.Errorf("%s: got %v", reason, err)
			}
			if drops := w.node.Stats().Drops; drops[reason] != 1 {
				w.Errorf("drops: %v", drops)
			}
		}
		wantRefusal("/echo", frame(make([]byte, 2<<20)), "buffer_limit")
		for range 64 {
			s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/stall"))
			defer s.Reset()
			must(s.Write([]byte("x")))
		}
		time.Sleep(time.Second)
		wantRefusal("/stall", []byte("x"), "stream_limit")
		time.Sleep(time.Second)
		must(ask(w.ctx, w.stock, w.node.ID(), "/echo", []byte("another protocol")))
	})
}

func TestStockAndMissivePeersShareTheNodesBuffer(t *testing.T) {
	const each, size, buffer = 6, 2 << 20, 16 << 20
	onBoth(t, setup{config: missive.Config{Limits: missive.Limits{NodeBuffer: buffer}}}, func(w *world) {
		var running, handled atomic.Int64
		w.node.Handle("/slow", func(_ context.Context, m *missive.Message) error {
			if now := running.Add(1); now*size > buffer/2 {
				w.Errorf("%d messages are held at once", now)
			}
			time.Sleep(5 * time.Second)
			running.Add(-1)
			handled.Add(1)
			return m.Reply(nil)
		})
		var all sync.WaitGroup
		data := make([]byte, size)
		for range each {
			h, node := w.anotherHost(), newNode(w, missive.Config{Network: w.net.Host()})
			all.Go(func() { _, _ = ask(w.ctx, h, w.node.ID(), "/slow", data) })
			all.Go(func() { _, _ = node.Request(w.ctx, w.node.Addr(), "/slow", data) })
		}
		all.Wait()
		if handled.Load() != 2*each {
			w.Errorf("%d were handled; drops: %v", handled.Load(), w.node.Stats().Drops)
		}
	})
}

func TestUnreadQUICStreamsCountAgainstTheNodesBuffer(t *testing.T) {
	simulate(t, onQUIC, smallNode, func(w *world) {
		_, stop := w.stall()
		defer stop()
		h := w.anotherHost()
		for range 8 { // of 512 KiB each
			must(w.fill(h))
		}
		if stats := w.node.Stats(); len(stats.Conns) != 1 || stats.Drops["buffer_limit"] < 2 || stats.Drops["buffer_limit"] > 3 {
			w.Errorf("%d connections; drops: %v", len(stats.Conns), stats.Drops)
		}
		must(ask(w.ctx, h, w.node.ID(), "/echo", []byte("still served")))
	})
}

// Each request that waits has a window's worth unread in yamux.
func TestAStockPeersLargeRequestsWaitOrAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		limits  missive.Limits
		refuses bool
	}{
		"past PeerBuffer": {missive.Limits{PeerBuffer: 4 << 20}, false},
		"past NodeBuffer": {missive.Limits{NodeBuffer: 4 << 20}, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, onTCP, setup{config: missive.Config{Limits: c.limits}}, func(w *world) {
				w.node.Handle("/slow", func(_ context.Context, m *missive.Message) error {
					time.Sleep(time.Second)
					return m.Reply(nil)
				})
				h, data := w.anotherHost(), make([]byte, 512<<10)
				var all sync.WaitGroup
				var failed atomic.Uint64
				for range 30 {
					all.Go(func() {
						if _, err := ask(w.ctx, h, w.node.ID(), "/slow", data); err != nil {
							failed.Add(1)
						}
					})
				}
				all.Wait()
				stats := w.node.Stats()
				if n := failed.Load(); len(stats.Conns) != 1 || n != stats.Drops["buffer_limit"] || n > 0 != c.refuses || n == 30 {
					w.Errorf("%d failed, on %d connections; drops: %v", n, len(stats.Conns), stats.Drops)
				}
			})
		})
	}
}
