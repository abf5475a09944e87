package interop_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"

	"github.com/missive/missive"
)

func TestMuxerChosenAfterTheHandshake(t *testing.T) {
	for name, security := range map[string]libp2p.Option{
		"noise": libp2p.Security(noise.ID, func(id protocol.ID, key crypto.PrivKey) (*noise.Transport, error) { return noise.New(id, key, nil) }),
		"tls": libp2p.Security(libp2ptls.ID, func(id protocol.ID, key crypto.PrivKey) (*libp2ptls.Transport, error) {
			return libp2ptls.New(id, key, nil)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, onTCP, setup{options: []libp2p.Option{security}}, func(w *world) {
				w.dialNode()
				must(ask(w.ctx, w.stock, w.node.ID(), "/echo", nil))
				for range 2 {
					check(w, w.node.Disconnect(w.stock.ID()))
					w.roundTrips()
				}
				check(w, w.node.Disconnect(w.stock.ID()))
				wantRoundTrips(w, "with the muxer's own", w.roundTrips(), 4)
			})
		})
	}
}

func TestNoMuxerInCommon(t *testing.T) {
	simulate(t, onTCP, setup{options: []libp2p.Option{libp2p.Muxer("/other/1.0.0", yamux.DefaultTransport)}}, func(w *world) {
		wantError(w, w.node.Connect(w.ctx, w.to), missive.ErrNoMuxer)
	})
}

func TestWrongPeer(t *testing.T) {
	test := func(w *world) {
		wantError(w, w.node.Connect(w.ctx, missive.AddrOf(newNode(w, missive.Config{}).ID(), w.to.Multiaddrs()...)), missive.ErrWrongPeer)
	}
	onBoth(t, setup{}, test)
	simulate(t, onTCP, setup{options: []libp2p.Option{onlyTLS}}, test)
}

// A gater turns away every peer, once it knows who that is.
type gater struct{ connmgr.ConnectionGater }

func (gater) InterceptAccept(network.ConnMultiaddrs) bool { return true }

func (gater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool { return false }

func TestRefusalsNameTheirCause(t *testing.T) {
	onBoth(t, setup{config: missive.Config{Admit: missive.AllowOnly()}}, func(w *world) {
		w.node.Handle("/echo", func(context.Context, *missive.Message) error { w.Error("the handler ran"); return nil })
		if w.stock.Connect(w.ctx, infoOf(w.node)) == nil {
			if _, err := ask(w.ctx, w.stock, w.node.ID(), "/echo", nil); err == nil {
				w.Error("a peer that is not admitted was answered")
			}
		}
	})
	for listen, cause := range map[string]error{onTCP: missive.ErrPeerClosed, onQUIC: missive.ErrNotAdmitted} {
		simulate(t, listen, setup{options: []libp2p.Option{libp2p.ConnectionGater(gater{})}}, func(w *world) {
			_, err := w.node.Request(w.ctx, w.to, "/echo", nil)
			wantError(w, err, cause)
		})
	}
}

func TestDiallingEachOtherAtOnce(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		const rounds = 200
		atHost, atNode := new(log).serve(w.stock), new(log).handle(w.node)
		var want []string
		for i := range rounds {
			want = append(want, strconv.Itoa(i))
			var both sync.WaitGroup
			both.Go(func() {
				time.Sleep(time.Duration(i%5) * rtt / 4)
				if err := w.node.Send(w.ctx, w.to, "/log", []byte(want[i])); err != nil {
					w.Error(err)
				}
			})
			w.dialNode()
			s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/log"))
			must(s.Write(frame([]byte(want[i]))))
			check(w, s.Close())
			both.Wait()
			check(w, w.node.Flush(w.ctx))
			time.Sleep(7 * time.Second)
			if w.stock.Network().Connectedness(w.node.ID()) != network.Connected || len(w.node.Stats().Conns) == 0 {
				w.Fatalf("round %d ended with no connection", i)
			}
			check(w, w.node.Disconnect(w.stock.ID()))
			time.Sleep(rtt)
		}
		atHost.want(w, want...)
		atNode.want(w, want...)
	})
}

func TestIdleConnectionCloses(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		new(log).serve(w.stock)
		w.send("/log", "once")
		connected := func() bool { return w.stock.Network().Connectedness(w.node.ID()) == network.Connected }
		time.Sleep(2 * time.Minute)
		if !connected() {
			w.Fatal("closed too soon")
		}
		time.Sleep(3 * time.Minute)
		if connected() {
			w.Fatal("still open")
		}
		check(w, w.node.Flush(w.ctx))
		w.to = missive.AddrOf(w.stock.ID())
		w.roundTrips()
	})
}

// awaitInfo returns the first identify result that satisfies good.
func awaitInfo(t testing.TB, events iter.Seq[missive.Event], id peer.ID, good func(*missive.PeerInfo) bool) {
	t.Helper()
	for e := range events {
		if e.Kind == missive.Identified && e.Peer == id && good(e.Info) {
			return
		}
	}
	t.Fatal("no such event")
}

func TestIdentifyInManyParts(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		name := func(i int) string { return fmt.Sprintf("/a/rather/long/name/%0150d", i) }
		for i := range 120 { // go-libp2p keeps 128 at most
			w.node.Handle(name(i), echo)
		}
		for i := range 30 {
			serveFrames(w.stock, protocol.ID(name(i)), echoFrame)
		}
		time.Sleep(time.Second)
		events := w.node.Events(w.ctx)
		w.dialNode()
		if got := must(w.stock.Peerstore().GetProtocols(w.node.ID())); len(got) != 125 {
			w.Errorf("the host knows %d protocols", len(got))
		}
		awaitInfo(w, events, w.stock.ID(), func(info *missive.PeerInfo) bool {
			return info.SignedRecord != nil && slices.Contains(info.Protocols, name(29)) && strings.Contains(info.ObservedAddr.String(), w.nodeSocket.IP().String())
		})

		serveFrames(w.stock, "/new", echoFrame)
		awaitInfo(w, events, w.stock.ID(), func(info *missive.PeerInfo) bool { return slices.Contains(info.Protocols, "/new") })
	})
}

func TestIdentifyTellsWhereACallerListens(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.dialNode()
		time.Sleep(2 * rtt)
		check(w, w.node.Disconnect(w.stock.ID()))
		w.to = missive.AddrOf(w.stock.ID())
		w.roundTrips()
	})
}

func TestPrivateTableStaysPrivate(t *testing.T) {
	simulate(t, onTCP, setup{config: missive.Config{Table: missive.PrivateTable}}, func(w *world) {
		w.dialNode()
		if got := must(w.stock.Peerstore().GetProtocols(w.node.ID())); len(got) != 4 || slices.Contains(got, "/echo") {
			w.Errorf("the host knows %q", got)
		}
		must(ask(w.ctx, w.stock, w.node.ID(), "/echo", nil))
	})
}
