package libp2phost_test

// What a host has a say in and go-libp2p's has not: the node's own connections, older ones, and further
// paths. The rest is in interop/parity.

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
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

// A lateGater passes all but the last hook.
type lateGater struct {
	*conngater.BasicConnectionGater
}

func (lateGater) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return false, 0 }

func TestNoHandlerRunsBeforeTheLastHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, ctx := missivetest.NewNetwork(delayed), t.Context()
		_, node := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{ConnectionGater: lateGater{newGater(t)}})
		node.Handle("/message", func(context.Context, *missive.Message) error {
			t.Error("a message was handled")
			return nil
		}, missive.ReplaySafe)
		node.HandleStream("/stream", func(context.Context, *missive.Stream) error {
			t.Error("a single stream was served")
			return nil
		})
		banned := sim.Host().Node(t, missive.Config{})
		for range 2 { // the second comes in the first packet
			if _, err := banned.Request(ctx, node.Addr(), "/message", nil, missive.ReplaySafe); err == nil {
				t.Error("a request was answered")
			}
		}
		if s, err := banned.OpenSingleStream(ctx, node.Addr(), missive.Offer{Protocol: "/stream"}); err == nil {
			defer s.Close()
		}
		time.Sleep(time.Second)
	})
}

// A noDialGater lets peers in, and no dial out.
type noDialGater struct {
	*conngater.BasicConnectionGater
}

func (noDialGater) InterceptAddrDial(peer.ID, ma.Multiaddr) bool { return false }

func TestTheGaterGuardsADialBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(delayed)
		_, server := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{ConnectionGater: noDialGater{newGater(t)}, AutoNATv2: true})
		results, err := autonat.NewClient(sim.Host().Node(t, missive.Config{})).Check(t.Context(), server.Addr())
		if err == nil || server.Stats().Drops["gated"] == 0 {
			t.Errorf("%v, %v; drops: %v", results, err, server.Stats().Drops)
		}
	})
}

// A tally is a resource manager that counts its open scopes, and calls onDone as each ends.
type tally struct {
	network.NullResourceManager
	open   atomic.Int32
	onDone func()
}

type talliedScope struct {
	network.NullScope
	of *tally
}

func (l *tally) OpenConnection(network.Direction, bool, ma.Multiaddr) (network.ConnManagementScope, error) {
	l.open.Add(1)
	return &talliedScope{of: l}, nil
}

func (l *tally) OpenStream(peer.ID, network.Direction) (network.StreamManagementScope, error) {
	l.open.Add(1)
	return &talliedScope{of: l}, nil
}

func (s *talliedScope) Done() {
	s.of.onDone()
	s.of.open.Add(-1)
}

func TestAScopeEndsOnceAndMayReadTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, resources := missivetest.NewNetwork(delayed), new(tally)
		a, node := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{ResourceManager: resources})
		b, other := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		b.SetStreamHandler("/echo", echo)
		must(t, a.Connect(t.Context(), infoOf(b)))
		s, err := a.NewStream(t.Context(), b.ID(), "/echo")
		must(t, err)
		resources.onDone = func() { _, _ = a.Network().Peers(), s.Conn().Stat() }
		node.HandleStream("/single", func(context.Context, *missive.Stream) error { return nil })
		single, err := other.OpenSingleStream(t.Context(), node.Addr(), missive.Offer{Protocol: "/single"})
		must(t, err)
		single.Close()
		time.Sleep(time.Second)
		must(t, s.Conn().CloseWithError(1))
		s.Reset()
		time.Sleep(time.Second)
		if open := resources.open.Load(); open != 0 {
			t.Errorf("%d scopes are open", open)
		}
	})
}
