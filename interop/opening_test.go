package interop_test

import (
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

func wantRoundTrips(t testing.TB, what string, got, want float64) {
	t.Helper()
	t.Logf("%s: %.2f round trips", what, got)
	if got < want || got > want+0.25 {
		t.Errorf("%s: want %v", what, want)
	}
}

func TestFallingBackCostsNothing(t *testing.T) {
	for listen, want := range map[string]struct{ missive, libp2p float64 }{onTCP: {3, 5}, onQUIC: {2, 3}} {
		simulate(t, listen, setup{}, func(w *world) {
			wantRoundTrips(w, "Missive to "+listen, w.roundTrips(), want.missive)
			wantRoundTrips(w, "once connected", w.roundTrips(), 1)

			other, start := w.newHost(w.net.Host()), time.Now()
			check(w, other.Connect(w.ctx, peer.AddrInfo{ID: w.stock.ID(), Addrs: w.to.Multiaddrs()}))
			must(ask(w.ctx, other, w.stock.ID(), "/echo", nil))
			wantRoundTrips(w, "go-libp2p to "+listen, float64(time.Since(start))/float64(rtt), want.libp2p)
		})
	}
}

func TestAHandlerThatReadsToTheEndWaitsOnlyAtFirstContactOverYamux(t *testing.T) {
	for listen, want := range map[string]float64{onTCP: 4, onQUIC: 2} {
		simulate(t, listen, setup{}, func(w *world) {
			w.stock.SetStreamHandler("/echo", func(s network.Stream) {
				defer s.Close()
				s.Write(must(io.ReadAll(s)))
			})
			wantRoundTrips(w, "first contact at "+listen, w.roundTrips(), want)
			wantRoundTrips(w, "once connected", w.roundTrips(), 1)
		})
	}
}

func TestListenerWithOnlyTLSIsRemembered(t *testing.T) {
	simulate(t, onTCP, setup{options: []libp2p.Option{onlyTLS}}, func(w *world) {
		wantRoundTrips(w, "first contact", w.roundTrips(), 5)
		check(w, w.node.Disconnect(w.stock.ID()))
		wantRoundTrips(w, "again", w.roundTrips(), 3)
	})
}
