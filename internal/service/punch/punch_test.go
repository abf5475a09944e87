package punch_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/punch"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
)

var (
	clean = missivetest.Link{Delay: 20 * time.Millisecond}
	kinds = map[missivetest.NATKind]string{
		missivetest.FullCone: "full-cone", missivetest.Restricted: "restricted",
		missivetest.PortRestricted: "port-restricted", missivetest.Symmetric: "symmetric",
	}
)

// A world is alice and bob, each behind a NAT, and a relay at which bob has reserved.
type world struct {
	*testing.T
	ctx               context.Context
	net               *missivetest.Network
	alice, bob, relay *missive.Node
	aliceHost         *missivetest.Host
	bobNAT            *missivetest.NAT
	to                missive.Addr // bob's, through the relay
}

type setup struct {
	link             missivetest.Link
	aliceNAT, bobNAT missivetest.NATKind
	alice, bob       missive.Config
	oneNAT           bool // alice is behind bob's
}

var strict = setup{link: clean, aliceNAT: missivetest.PortRestricted, bobNAT: missivetest.PortRestricted}

func simulate(t *testing.T, s setup, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		w := &world{T: t, ctx: ctx, net: missivetest.NewNetwork(s.link)}
		w.relay = w.net.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{}})
		aliceNAT := w.net.NAT(s.aliceNAT)
		w.bobNAT = w.net.NAT(s.bobNAT)
		if s.oneNAT {
			aliceNAT = w.bobNAT
		}
		w.aliceHost = aliceNAT.Host()
		w.alice = w.aliceHost.Node(t, s.alice)
		w.bob = w.bobNAT.Host().Node(t, s.bob)
		must(t, w.bob.Reserve(ctx, w.relay.Addr()))
		w.to = circuits(w.bob.Addr())
		test(w)
	})
}

func circuits(a missive.Addr) missive.Addr {
	return missive.AddrOf(a.ID(), slices.DeleteFunc(a.Multiaddrs(), func(a ma.Multiaddr) bool { return !netaddr.IsRelayed(a) })...)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// transports lists what n's connections to a peer lie on.
func transports(n, to *missive.Node) string {
	var names []string
	for _, c := range n.Stats().Conns {
		if c.Peer == to.ID() {
			names = append(names, c.Route.Steps[0].Name)
		}
	}
	return strings.Join(names, " ")
}

func (w *world) wantOn(transport string) {
	w.Helper()
	if a, b := transports(w.alice, w.bob), transports(w.bob, w.alice); a != transport || b != transport {
		w.Fatalf("want both on %q; alice is on %q, bob on %q", transport, a, b)
	}
}

// converse has each send the other numbers for a while, and checks that all arrive, in order.
func (w *world) converse(count uint32) {
	w.Helper()
	var next [2]atomic.Uint32
	nodes := []*missive.Node{w.alice, w.bob}
	for i, n := range nodes {
		n.Handle("/count", func(_ context.Context, m *missive.Message) error {
			if got, want := binary.BigEndian.Uint32(m.Data()), next[i].Add(1)-1; got != want {
				w.Errorf("message %d came in place of %d", got, want)
				next[i].Store(got + 1)
			}
			return nil
		})
	}
	w.bob.Handle("/hello", func(context.Context, *missive.Message) error { return nil })
	_, err := w.alice.Request(w.ctx, w.to, "/hello", nil)
	must(w, err)
	var senders sync.WaitGroup
	for i, to := range []missive.Addr{w.to, missive.AddrOf(w.alice.ID())} {
		senders.Go(func() {
			for n := range count {
				if err := nodes[i].Send(w.ctx, to, "/count", binary.BigEndian.AppendUint32(nil, n)); err != nil {
					w.Errorf("sending %d: %v", n, err)
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	senders.Wait()
	must(w, w.alice.Flush(w.ctx))
	must(w, w.bob.Flush(w.ctx))
	time.Sleep(15 * time.Second)
	if next[0].Load() != count || next[1].Load() != count {
		w.Fatalf("of %d each way, %d and %d arrived", count, next[0].Load(), next[1].Load())
	}
}

func TestEveryPairOfNATs(t *testing.T) {
	for a, aName := range kinds {
		for b, bName := range kinds {
			// A symmetric NAT's port cannot be foreseen, so the other must not mind ports.
			possible := max(a, b) < missivetest.Symmetric || min(a, b) < missivetest.PortRestricted
			s := setup{link: clean, aliceNAT: a, bobNAT: b}
			t.Run(aName+" to "+bName, func(t *testing.T) {
				simulate(t, s, func(w *world) {
					w.converse(200)
					err := w.alice.ConnectDirect(w.ctx, w.to)
					if possible {
						must(w, err)
						w.wantOn("udp")
						return
					}
					w.wantOn("relay")
					if err == nil || !strings.Contains(err.Error(), "symmetric") {
						w.Fatalf("the reason is %v", err)
					}
				})
			})
		}
	}
}

func TestTrafficMovesWholeOnBadLinks(t *testing.T) {
	for seed := range uint64(12) {
		s := strict
		s.link = missivetest.Link{Delay: 20 * time.Millisecond, Jitter: 10 * time.Millisecond, Loss: 0.1, Seed: seed}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, s, func(w *world) {
				w.converse(600)
				w.wantOn("udp")
			})
		})
	}
}

func TestNodesThatOnlyDial(t *testing.T) {
	s := strict
	s.alice.Listen, s.bob.Listen = []string{}, []string{}
	simulate(t, s, func(w *world) {
		w.converse(200)
		w.wantOn("udp")
	})
}

func TestTheDialerNeedNotAdmitWhomItDialled(t *testing.T) {
	s := setup{link: clean, aliceNAT: missivetest.FullCone, bobNAT: missivetest.Symmetric}
	s.alice.Admit = missive.AllowOnly()
	simulate(t, s, func(w *world) {
		w.converse(200)
		w.wantOn("udp")
	})
}

func TestBootstrapOverASingleStream(t *testing.T) {
	simulate(t, strict, func(w *world) {
		events := w.bob.Events(w.ctx)
		must(w, w.alice.ConnectDirect(w.ctx, w.to))
		time.Sleep(5 * time.Second)
		w.wantOn("udp")
		must(w, w.bob.Close())
		for e := range events {
			if netaddr.IsRelayed(e.Remote) {
				w.Errorf("a relayed connection was opened: %+v", e)
			}
		}
	})
}

func TestAPeerThatDoesNotPunch(t *testing.T) {
	s := strict
	s.bob.NoHolePunching = true
	simulate(t, s, func(w *world) {
		if err := w.alice.ConnectDirect(w.ctx, w.to); err == nil || !strings.Contains(err.Error(), "does not punch") {
			w.Fatalf("the reason is %v", err)
		}
		w.converse(10)
		w.wantOn("relay")
	})
}

// Alice names a bystander's ports, and others that nobody should be made to dial, again and again.
func TestNamedAddressesMakeNoScannerOrReflector(t *testing.T) {
	s := strict
	s.alice.NoHolePunching = true
	simulate(t, s, func(w *world) {
		bystander, second := w.net.Host().IP(), w.net.Host().IP()
		hit, bytes := map[netip.AddrPort]bool{}, 0
		relayIP, _ := netaddr.IP(w.relay.Addr().Multiaddrs()[0])
		var mu sync.Mutex
		w.net.SetFilter(func(p missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			if p.From.Addr() != relayIP && p.To.Addr() != relayIP {
				hit[p.To], bytes = true, bytes+len(p.Data)
			}
			return true
		})
		m := &punch.Message{Type: punch.Message_CONNECT.Enum()}
		name := func(host any, port int) {
			m.Addrs = append(m.Addrs, ma.StringCast(fmt.Sprintf("/ip4/%v/udp/%d/noise", host, port)).Bytes())
		}
		for _, host := range []string{"127.0.0.1", "10.0.0.1", "192.168.1.1", "100.64.0.1", "169.254.1.1", "224.0.0.1", "255.255.255.255", "0.0.0.0"} {
			name(host, 5000)
		}
		name(bystander, 53)
		for port := range 50 {
			name(bystander, 5000+port)
			name(second, 5000+port)
		}
		for range 200 {
			stream, err := w.alice.OpenStream(w.ctx, w.to, wire.Punch)
			must(w, err)
			delimited.Write(stream, m)
			delimited.Write(stream, &punch.Message{Type: punch.Message_SYNC.Enum()})
			io.Copy(io.Discard, stream)
			stream.Close()
		}
		mu.Lock()
		defer mu.Unlock()
		w.Logf("the bystander got %d bytes", bytes)
		if len(hit) != 1 || !hit[netip.AddrPortFrom(bystander, 5000)] || bytes > 100<<10 || w.bob.Stats().Drops["punch_limit"] == 0 {
			w.Errorf("%d bytes went to %v; bob dropped %v", bytes, hit, w.bob.Stats().Drops)
		}
	})
}
