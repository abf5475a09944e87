package interop_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// The host announces where it listens, which on loopback is as public as the relay is.
func TestARelayedHostWithoutDCUtRIsDialled(t *testing.T) {
	for _, dialer := range []string{"missive", "go"} {
		for transport, listen := range map[string]string{"tcp": onTCP, "quic": onQUIC} {
			t.Run(dialer+" dials/"+transport, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
				defer cancel()
				h := must(libp2p.New(libp2p.ListenAddrStrings(listen), libp2p.EnableRelay(), libp2p.DisableMetrics()))
				defer h.Close()
				serveFrames(h, "/echo", echoFrame)
				r, node := startRelay(t, "go", listen), newNode(t, missive.Config{})
				from, to := nodeAsRelayUser(node), hostAsRelayUser(h)
				if dialer == "go" {
					from, to = to, from
				}
				check(t, to.reserve(ctx, r))
				_, err := from.ask(ctx, behindRelay(r, to.id), []byte("hello"))
				check(t, err)
				eventually(t, "a direct connection alone", func() bool {
					conns := slices.DeleteFunc(node.Stats().Conns, func(c missive.ConnStats) bool { return c.Peer != h.ID() })
					return len(conns) == 1 && conns[0].Route.Steps[0].Name == transport
				})
				check(t, node.ConnectDirect(ctx, missive.AddrOf(h.ID())))
				// More than the relay would carry.
				_, err = nodeAsRelayUser(node).ask(ctx, peer.AddrInfo{ID: h.ID()}, make([]byte, 1<<20))
				check(t, err)
			})
		}
	}
}
