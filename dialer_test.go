package missive_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func TestGivenAddressesComeFirstThenLearnedThenFound(t *testing.T) {
	var found []ma.Multiaddr
	lookups := 0
	simulate(t, "tcp", clean, func(p *pair) {
		udp, tcp := over("udp", p.bob.Addr()), over("tcp", p.bob.Addr())
		found = udp.Multiaddrs()
		for _, step := range []struct {
			name string
			to   missive.Addr
			want []missive.Addr
		}{
			{"found, when nothing is known", missive.AddrOf(p.bob.ID()), []missive.Addr{udp}},
			{"given, though a cheaper one is known", tcp, []missive.Addr{tcp}},
			{"learned, with no look-up", missive.AddrOf(p.bob.ID()), []missive.Addr{udp, tcp}},
		} {
			chosen, err := p.alice.Route(p.ctx, step.to)
			must(p, err)
			if lookups != 1 || !slices.ContainsFunc(step.want, func(a missive.Addr) bool { return a.Multiaddrs()[0].Equal(chosen.Remote) }) {
				p.Errorf("%s: reached %v after %d look-ups", step.name, chosen.Remote, lookups)
			}
			must(p, p.alice.Disconnect(p.bob.ID()))
		}
	}, func(alice, _ *missive.Config) {
		alice.FindPeer = func(context.Context, peer.ID) ([]ma.Multiaddr, error) {
			lookups++
			return found, nil
		}
	})
}

func TestIdleUDPConnectionsHaveNoGoroutine(t *testing.T) {
	const size = 14
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		var nodes []*missive.Node
		for range size {
			nodes = append(nodes, newNode(t, missive.Config{Listen: []string{"/ip4/0.0.0.0/udp/0"}, Network: network.Host()}))
		}
		synctest.Wait()
		before := runtime.NumGoroutine()
		for i, node := range nodes {
			for _, other := range nodes[:i] {
				must(t, node.Connect(t.Context(), other.Addr()))
			}
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		// A node keeps a few workers, however many connections it has.
		if open, more := len(nodes[0].Stats().Conns), (runtime.NumGoroutine()-before)/size; open != size-1 || more >= open/2 {
			t.Errorf("a node with %d idle connections has %d more goroutines", open, more)
		}
	})
}
