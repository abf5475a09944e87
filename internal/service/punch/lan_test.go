package punch_test

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/service/punch"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
)

var neighbours = setup{link: clean, bobNAT: missivetest.PortRestricted, oneNAT: true}

func TestBehindOneNATThatDoesNotLoopBack(t *testing.T) {
	for name, listen := range map[string][]string{"listening": nil, "only dialling": {}} {
		s := neighbours
		s.alice.Listen, s.bob.Listen = listen, listen
		t.Run(name+"/by itself", func(t *testing.T) {
			simulate(t, s, func(w *world) {
				w.bobNAT.BlockLoopback(true)
				w.converse(200)
				w.wantOn("udp")
			})
		})
		t.Run(name+"/when asked", func(t *testing.T) {
			simulate(t, s, func(w *world) {
				w.bobNAT.BlockLoopback(true)
				must(w, w.alice.ConnectDirect(w.ctx, w.to))
			})
		})
	}
}

var simulatedLAN = netip.MustParsePrefix("198.19.0.0/16")

// As behind a carrier's NAT, whose customers cannot reach each other's private addresses.
func TestBehindOneNATOnSeparateLANs(t *testing.T) {
	for _, loopsBack := range []bool{true, false} {
		t.Run(fmt.Sprint("loops back ", loopsBack), func(t *testing.T) {
			simulate(t, neighbours, func(w *world) {
				w.bobNAT.BlockLoopback(!loopsBack)
				w.aliceHost.BlockTCP(true)
				w.net.SetFilter(func(p missivetest.Packet) bool {
					return !simulatedLAN.Contains(p.From.Addr()) || !simulatedLAN.Contains(p.To.Addr())
				})
				must(w, w.alice.Connect(w.ctx, w.to))
				err := w.alice.ConnectDirect(w.ctx, w.to)
				if loopsBack {
					must(w, err)
				} else if err == nil || !strings.Contains(err.Error(), "does not loop back") || strings.Contains(err.Error(), "symmetric") {
					w.Fatalf("the reason is %v", err)
				}
			})
		})
	}
}

var privateNet = netip.MustParsePrefix("10.0.0.0/8")

// sweep has one node claim to be behind the other's NAT, each time at other private
// addresses. It returns those that were sent anything.
func (w *world) sweep(from *missive.Node, to missive.Addr) map[netip.AddrPort]bool {
	var mu sync.Mutex
	hit := map[netip.AddrPort]bool{}
	w.net.SetFilter(func(p missivetest.Packet) bool {
		mu.Lock()
		defer mu.Unlock()
		if privateNet.Contains(p.To.Addr()) {
			hit[p.To] = true
		}
		return true
	})
	for i := range 40 {
		m := &punch.Message{Type: punch.Message_CONNECT.Enum()}
		for _, at := range []string{"%[1]v/udp/5000", "10.0.0.%[2]d/udp/53", "10.0.0.%[2]d/udp/5000", "10.0.0.%[2]d/udp/5001", "10.0.1.%[2]d/udp/5000"} {
			m.Addrs = append(m.Addrs, ma.StringCast(fmt.Sprintf("/ip4/"+at+"/noise", w.bobNAT.IP(), i+1)).Bytes())
		}
		stream, err := from.OpenStream(w.ctx, to, wire.Punch)
		must(w, err)
		delimited.Write(stream, m)
		delimited.Write(stream, &punch.Message{Type: punch.Message_SYNC.Enum()})
		io.Copy(io.Discard, stream)
		stream.Close()
	}
	time.Sleep(10 * time.Second)
	w.net.SetFilter(nil)
	return hit
}

func TestAStrangerCannotClaimToBeANeighbour(t *testing.T) {
	s := strict
	s.alice.NoHolePunching = true
	simulate(t, s, func(w *world) {
		if hit := w.sweep(w.alice, w.to); len(hit) > 0 {
			w.Errorf("bob dialled %v", hit)
		}
	})
}

func TestANeighbourCannotSweepTheLAN(t *testing.T) {
	s := neighbours
	s.alice.NoHolePunching = true
	simulate(t, s, func(w *world) {
		hit := w.sweep(w.alice, w.to)
		if len(hit) != 12 {
			w.Errorf("bob dialled %v, want 12 hosts", hit)
		}
		for at := range hit {
			if at.Port() != 5000 || at.Addr().As4()[2] != 0 {
				w.Errorf("bob dialled %v", at)
			}
		}
	})
}

// Alice has not reserved at the relay, which could be bob's accomplice.
func TestAListenerBelievesOnlyItsOwnRelays(t *testing.T) {
	s := neighbours
	s.bob.NoHolePunching = true
	simulate(t, s, func(w *world) {
		w.bob.Handle("/hello", func(context.Context, *missive.Message) error { return nil })
		_, err := w.alice.Request(w.ctx, w.to, "/hello", nil)
		must(w, err)
		if hit := w.sweep(w.bob, missive.AddrOf(w.alice.ID())); len(hit) > 0 {
			w.Errorf("alice dialled %v", hit)
		}
	})
}
