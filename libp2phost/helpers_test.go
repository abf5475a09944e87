package libp2phost_test

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
)

const (
	tcpAddr  = "/ip4/127.0.0.1/tcp/0"
	quicAddr = "/ip4/127.0.0.1/udp/0/quic-v1"
)

// hung is when a step is taken to have hung, however busy the machine.
const hung = 45 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > hung {
			t.Fatal("waited in vain for ", what)
		}
	}
}

// onMissive starts a host, by default on loopback.
func onMissive(t *testing.T, node missive.Config, config libp2phost.Config) (*libp2phost.Host, *missive.Node) {
	t.Helper()
	node.Logger = slog.New(slog.DiscardHandler)
	if node.Listen == nil {
		node.Listen = []string{"127.0.0.1:0"}
	}
	n, err := missive.New(node)
	must(t, err)
	h, err := libp2phost.New(n, config)
	must(t, err)
	t.Cleanup(func() { h.Close() })
	return h, n
}

func newMissive(t *testing.T) host.Host {
	h, _ := onMissive(t, missive.Config{}, libp2phost.Config{})
	return h
}

func onGoLibp2p(t *testing.T, listen string) host.Host {
	t.Helper()
	h, err := libp2p.New(libp2p.ListenAddrStrings(listen), libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(libp2pquic.NewTransport),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.ForceReachabilityPublic(), libp2p.DisableRelay(), libp2p.DisableMetrics())
	must(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

func newGoLibp2p(t *testing.T) host.Host { return onGoLibp2p(t, tcpAddr) }

func infoOf(h host.Host) peer.AddrInfo { return peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()} }

// inEveryPairing runs test for each kind of host at each end. Two go-libp2p hosts show that it asks
// for nothing but what go-libp2p does.
func inEveryPairing(t *testing.T, test func(t *testing.T, ctx context.Context, a, b host.Host)) {
	kinds := map[string]func(*testing.T) host.Host{"missive": newMissive, "go-libp2p": newGoLibp2p}
	for from, newA := range kinds {
		for to, newB := range kinds {
			t.Run(from+" to "+to, func(t *testing.T) { test(t, limited(t), newA(t), newB(t)) })
		}
	}
}

func echo(s network.Stream) {
	defer s.Close()
	io.Copy(s, s)
}

// converse returns the protocol on which a peer echoed.
func converse(ctx context.Context, from host.Host, to peer.ID, protocols ...protocol.ID) (protocol.ID, error) {
	s, err := from.NewStream(ctx, to, protocols...)
	if err != nil {
		return "", err
	}
	defer s.Close()
	chosen := s.Protocol()
	s.SetDeadline(time.Now().Add(hung))
	s.Write([]byte("hello"))
	s.CloseWrite()
	if reply, err := io.ReadAll(s); err != nil {
		return "", err
	} else if string(reply) != "hello" {
		return "", io.ErrUnexpectedEOF
	}
	return chosen, nil
}

// watch returns a function that waits for the next event of a kind that it is content with.
func watch[E any](t *testing.T, h host.Host) func(wanted func(E) bool) E {
	sub, err := h.EventBus().Subscribe(new(E), eventbus.BufSize(64))
	must(t, err)
	t.Cleanup(func() { sub.Close() })
	return func(wanted func(E) bool) (e E) {
		t.Helper()
		for limit := time.After(hung); ; {
			select {
			case next := <-sub.Out():
				e = next.(E)
				if wanted == nil || wanted(e) {
					return e
				}
			case <-limit:
				t.Fatalf("no fitting %T came; the last was %+v", e, e)
			}
		}
	}
}
