package tunnel_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/tunnel"
	"github.com/missive/missive/missivetest"
)

const target, local = "127.0.0.1:7", "127.0.0.1:8080"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is a tunnel over a lossy link, to a target that echoes.
type world struct {
	*testing.T
	near    *missivetest.Host
	client  *tunnel.Client
	reached atomic.Int64 // connections and datagrams, at the target
}

func simulate(t *testing.T, allowed bool, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		network := missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond, Loss: 0.02, BitsPerSecond: 100e6, Seed: 1})
		w, far, quiet := &world{T: t, near: network.Host()}, network.Host(), slog.New(slog.DiscardHandler)
		node := far.Node(t, missive.Config{})
		w.client = &tunnel.Client{Node: w.near.Node(t, missive.Config{}), Server: node.Addr(), Logger: quiet}
		server := &tunnel.Server{Target: target, TCP: true, UDP: true, Network: far, Logger: quiet}
		if allowed {
			server.Allow = []peer.ID{w.client.Node.ID()}
		}
		defer server.Start(node)()

		l, socket := must(far.Listen(ctx, "tcp", target)), must(far.ListenPacket(ctx, "udp", target))
		defer l.Close()
		defer socket.Close()
		running.Go(func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				w.reached.Add(1)
				running.Go(func() { io.Copy(c, c); c.Close() })
			}
		})
		running.Go(func() {
			for buf := make([]byte, 1<<16); ; {
				n, from, err := socket.ReadFrom(buf)
				if err != nil {
					return
				}
				w.reached.Add(1)
				socket.WriteTo(buf[:n], from)
			}
		})
		running.Go(func() { w.client.ForwardTCP(ctx, must(w.near.Listen(ctx, "tcp", local))) })
		running.Go(func() { w.client.ForwardUDP(ctx, must(w.near.ListenPacket(ctx, "udp", local))) })
		synctest.Wait()
		test(w)
	})
}

func (w *world) dial(network string) net.Conn {
	c := must(w.near.DialContext(w.Context(), network, local))
	w.Cleanup(func() { c.Close() })
	c.SetDeadline(time.Now().Add(time.Minute))
	return c
}

func TestTCPArrivesWholeAndMayHalfClose(t *testing.T) {
	simulate(t, true, func(w *world) {
		c, sent := w.dial("tcp"), make([]byte, 1<<20)
		rand.Read(sent)
		go func() {
			c.Write(sent)
			c.(interface{ CloseWrite() error }).CloseWrite()
		}()
		if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, sent) {
			w.Fatalf("%d bytes came back: %v", len(got), err)
		}
	})
}

func TestUDPKeepsFlowsApartAndResendsNothing(t *testing.T) {
	simulate(t, true, func(w *world) {
		const each = 300
		var flows sync.WaitGroup
		var echoed atomic.Int64
		for _, size := range []int{0, 100, 1200} {
			flows.Go(func() {
				c, buf := w.dial("udp"), make([]byte, 2000)
				for range each {
					c.Write(buf[:size])
					c.SetReadDeadline(time.Now().Add(time.Second))
					if n, err := c.Read(buf); err == nil && n != size {
						w.Errorf("the flow of %d bytes got %d", size, n)
					} else if err == nil {
						echoed.Add(1)
					}
				}
			})
		}
		flows.Wait()
		if n := echoed.Load(); n < 3*each*92/100 || n == 3*each {
			w.Errorf("%d of %d came back, over 2%% loss each way", n, 3*each)
		}
	})
}

// The node admits this peer, as it would a relay; the tunnel must not.
func TestAPeerThatIsNotAllowedGetsNowhere(t *testing.T) {
	simulate(t, false, func(w *world) {
		if _, refused := errors.AsType[*missive.RemoteError](w.client.Check(w.Context())); !refused {
			w.Error("the check passed")
		}
		for _, network := range []string{"tcp", "udp"} {
			c := w.dial(network)
			for range 10 {
				c.Write([]byte("let me in"))
			}
			if n, err := c.Read(make([]byte, 16)); err == nil {
				w.Errorf("%d bytes came back over %s", n, network)
			}
		}
		if n := w.reached.Load(); n > 0 {
			w.Errorf("the target was reached %d times", n)
		}
	})
}
