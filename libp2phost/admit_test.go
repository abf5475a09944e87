package libp2phost_test

// What a host has a say in and go-libp2p's has not: the node's own connections, older ones, and further
// paths. The rest is in interop/parity.

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

func newGater(t *testing.T) *conngater.BasicConnectionGater {
	gater, err := conngater.NewBasicConnectionGater(nil)
	must(t, err)
	return gater
}

func TestTheGaterGuardsTheNodesOwnCalls(t *testing.T) {
	bans := map[string]func(*conngater.BasicConnectionGater, *missive.Node, *missivetest.Host) error{
		"peer": func(g *conngater.BasicConnectionGater, n *missive.Node, _ *missivetest.Host) error {
			return g.BlockPeer(n.ID())
		},
		"subnet": func(g *conngater.BasicConnectionGater, _ *missive.Node, h *missivetest.Host) error {
			return g.BlockSubnet(&net.IPNet{IP: h.IP().AsSlice(), Mask: net.CIDRMask(32, 32)})
		},
	}
	for name, ban := range bans {
		for _, listen := range []string{"/ip4/0.0.0.0/udp/4001/noise", "/ip4/0.0.0.0/tcp/4001", "/ip4/0.0.0.0/udp/4001/quic-v1"} {
			t.Run(name+listen, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					sim, ctx, gater := missivetest.NewNetwork(delayed), t.Context(), newGater(t)
					_, node := onMissive(t, missive.Config{Network: sim.Host(), Listen: []string{listen}}, libp2phost.Config{ConnectionGater: gater})
					where := sim.Host()
					banned := where.Node(t, missive.Config{Listen: []string{listen}})
					calls := 0
					for _, n := range []*missive.Node{node, banned} {
						n.Handle("/count", func(context.Context, *missive.Message) error { calls++; return nil }, missive.ReplaySafe)
					}
					_, err := banned.Request(ctx, node.Addr(), "/count", nil) // so that the next may come in the first packet
					must(t, err)
					must(t, banned.Disconnect(node.ID()))
					time.Sleep(time.Second)

					must(t, ban(gater, banned, where))
					if _, err := node.Request(ctx, banned.Addr(), "/count", nil, missive.ReplaySafe); !errors.Is(err, swarm.ErrGaterDisallowedConnection) {
						t.Errorf("to the banned peer: %v", err)
					}
					began := time.Now()
					if _, err := banned.Request(ctx, node.Addr(), "/count", nil, missive.ReplaySafe); err == nil || time.Since(began) > time.Second {
						t.Errorf("from the banned peer, after %v: %v", time.Since(began), err)
					}
					if calls != 1 || node.Stats().Drops["gated"] < 2 {
						t.Errorf("%d calls; drops: %v", calls, node.Stats().Drops)
					}
				})
			})
		}
	}
}

func TestANewHostDropsABannedPeerThatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, gater := missivetest.NewNetwork(delayed), newGater(t)
		node, good, banned := sim.Host().Node(t, missive.Config{}), sim.Host().Node(t, missive.Config{}), sim.Host().Node(t, missive.Config{})
		for _, n := range []*missive.Node{good, banned} {
			_, err := n.Ping(t.Context(), node.Addr())
			must(t, err)
		}
		must(t, gater.BlockPeer(banned.ID()))
		h, err := libp2phost.New(node, libp2phost.Config{ConnectionGater: gater})
		must(t, err)
		defer h.Close()
		time.Sleep(time.Second)
		if peers := h.Network().Peers(); len(peers) != 1 || peers[0] != good.ID() || len(node.Peers()) != 1 {
			t.Errorf("the host has %v, and the node %v", peers, node.Peers())
		}
	})
}

func TestASessionDoesNotMoveToABannedAddress(t *testing.T) {
	for name, isBanned := range map[string]bool{"banned": true, "allowed": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim, gater := missivetest.NewNetwork(delayed), newGater(t)
				_, node := onMissive(t, missive.Config{Network: sim.Host(), Listen: []string{"/ip4/0.0.0.0/tcp/4001"}}, libp2phost.Config{ConnectionGater: gater})
				where := sim.Host()
				roamer := where.Node(t, missive.Config{Listen: []string{}})
				_, err := roamer.Ping(t.Context(), node.Addr())
				must(t, err)
				where.Move(nil)
				if isBanned {
					must(t, gater.BlockAddr(where.IP().AsSlice()))
				}
				if _, err := roamer.Ping(limited(t), node.Addr()); (err != nil) != isBanned {
					t.Error(err)
				}
			})
		})
	}
}

func TestIdlePeersStay(t *testing.T) {
	for name, c := range map[string]struct {
		peers, left int
		managed     bool
	}{
		"a few":                     {peers: 3, left: 3},
		"many, down to go-libp2p's": {peers: 163, left: 160},
		"many, left to the manager": {peers: 163, left: 163, managed: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim := missivetest.NewNetwork(missivetest.Link{})
				var config libp2phost.Config
				if c.managed {
					manager, err := connmgr.NewConnManager(500, 600)
					must(t, err)
					config.ConnManager = manager
				}
				h, _ := onMissive(t, missive.Config{Network: sim.Host(), Limits: missive.Limits{IdleTimeout: 3 * time.Second}}, config)
				var protected *missive.Node
				for i := range c.peers {
					other := sim.Host().Node(t, missive.Config{})
					must(t, h.Connect(t.Context(), at(other.ID(), other.Addr().Multiaddrs()[0].String())))
					if i == 0 { // the first to go idle
						protected = other
						h.ConnManager().Protect(other.ID(), "a test")
					}
					time.Sleep(10 * time.Millisecond)
				}
				time.Sleep(12 * time.Second)
				if left := len(h.Network().Peers()); left != c.left || h.Network().Connectedness(protected.ID()) != network.Connected {
					t.Errorf("%d are left, and the protected one is %v", left, h.Network().Connectedness(protected.ID()))
				}
			})
		})
	}
}
