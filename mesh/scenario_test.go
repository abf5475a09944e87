package mesh_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

func TestChain(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		peers := c.chain(10)
		c.works(peers...)
		for i, p := range peers {
			if got := p.Stats().Neighbours; got != one(i > 0)+one(i < 9) {
				c.Fatalf("peer %d has %d neighbours", i, got)
			}
		}
	})
}

func TestPartialMeshHasBoundedNeighbours(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		peers := c.crowd(16, mesh.Config{MaxNeighbours: 5, Secret: mesh.NewSecret()})
		c.works(peers...)
		for _, m := range peers[0].Members() {
			if n := len(m.Neighbours); n < 3 || n > 5 {
				c.Fatalf("%s has %d neighbours", m.Addr.ID(), n)
			}
		}
	})
}

func TestFullPeersMakeRoomForOneWithTooFewNeighbours(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.crowd(5, mesh.Config{MinNeighbours: 4, MaxNeighbours: 4})
		c.within(time.Minute, "a link to each other", peers, func(p *member) bool { return p.Stats().Neighbours == 4 })
		c.join(c.add(mesh.Config{MinNeighbours: 3, MaxNeighbours: 4}), peers[0])
		c.works(c.peers...)
		for i, p := range c.peers {
			if n := p.Stats().Neighbours; n < 3 || n > 4 {
				c.Fatalf("peer %d has %d neighbours", i, n)
			}
		}
	})
}

// Five peers cannot have three links each, and must not take them from each other for ever.
func TestNoLinkIsTakenFromAPeerThatNeedsIt(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.crowd(5, mesh.Config{MinNeighbours: 3, MaxNeighbours: 3})
		c.agree(peers...)
		before := peers[0].Members()
		for range 60 {
			time.Sleep(time.Second)
			if now := peers[0].Members(); !sameGraph(now, before) {
				c.Fatalf("the links went from %v to %v", before, now)
			}
		}
	})
}

func TestPeersThatCannotReachEachOther(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		hub := c.add(mesh.Config{})
		for range 4 {
			p := c.start(c.net.NAT(missivetest.Symmetric).Host(), c.newKey(), mesh.Config{})
			c.peers = append(c.peers, p)
			c.join(p, hub)
		}
		c.works(c.peers...)
	})
}

func TestPartitionHeals(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		peers := c.crowd(12, mesh.Config{})
		// Three sides, so that two must find each other with no help from the seed.
		sides := [][]*member{peers[:4], peers[4:8], peers[8:]}
		c.agree(peers...)
		for _, p := range peers {
			p.watch(c.Context())
		}
		for i := range sides {
			c.each(sides[i], sides[(i+1)%3], c.net.Partition)
		}
		time.Sleep(2 * time.Minute)
		for _, side := range sides {
			c.works(side...)
		}
		c.wantError(peers[0].channel.Unicast(c.Context(), peers[4].id, nil), mesh.ErrNoRoute, peers[4].id.String())
		c.each(sides[1], sides[2], c.net.Heal)
		c.whole(peers[4:]...)
		c.each(sides[0], peers[4:], c.net.Heal)
		c.whole(peers...)
		c.converged(30*time.Second, peers...)
		c.works(peers...)
		for i, p := range peers {
			for j, other := range peers {
				want := []mesh.Event{{Kind: mesh.Joined, Peer: other.id}, {Kind: mesh.Left, Peer: other.id}, {Kind: mesh.Joined, Peer: other.id}}
				if got := p.eventsOf(other.id); i/4 != j/4 && !slices.Equal(got, want) {
					c.Fatalf("peer %d's events of peer %d: %v", i, j, got)
				}
			}
		}
	})
}

func TestMemberThatIsSoonBackHasNotLeft(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		near, middle, far := peers[0], peers[1], peers[2]
		near.watch(c.Context())
		c.must(middle.Close())
		c.whole(far)
		far.watch(c.Context()) // while the other is missing
		c.join(far, near)
		time.Sleep(time.Minute)
		if a, b := near.eventsOf(far.id), far.eventsOf(near.id); len(a) != 1 || len(b) != 1 || b[0].Kind != mesh.Joined {
			c.Fatalf("events: %v and %v", a, b)
		}
	})
}

func TestMembersBeyondFailedOnesAreFoundInTime(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		// The two ends seek no more links than they have, until their one neighbour fails.
		hub := c.add(fixed)
		a, b := c.add(mesh.Config{MinNeighbours: 1}), c.add(mesh.Config{MinNeighbours: 1})
		c.join(a, hub)
		c.join(b, hub)
		c.agree(c.peers...)
		a.watch(c.Context())
		hub.kill()
		time.Sleep(time.Minute)
		if got := a.eventsOf(b.id); len(got) != 1 || len(a.eventsOf(hub.id)) != 2 {
			c.Fatalf("events: %v", got)
		}
	})
}

func TestMassRestartIsNoStorm(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		var sent atomic.Int64
		c.net.SetFilter(func(p missivetest.Packet) bool {
			sent.Add(int64(len(p.Data)))
			return true
		})
		c.agree(c.crowd(16, mesh.Config{MaxNeighbours: 6})...)
		first := sent.Swap(0)
		for i := range c.peers {
			c.must(c.restart(i).channel.Gossip(fmt.Append(nil, "reloaded", i)))
		}
		c.allJoin()
		c.agree(c.peers...)
		if again := sent.Load(); again > 2*first {
			c.Fatalf("starting took %d bytes, and restarting %d", first, again)
		}
		c.converged(0, c.peers...)
		c.works(c.peers...)
	})
}

func TestAllButOneRestartAndGetTheStateBack(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		c.works(c.crowd(8, mesh.Config{})...)
		survivor := c.peers[0]
		survivor.watch(c.Context())
		for i := range c.peers[1:] {
			c.restart(i + 1)
		}
		c.allJoin()
		c.works(c.peers...)
		for _, p := range c.peers[1:] {
			want := []mesh.Event{{Kind: mesh.Joined, Peer: p.id}, {Kind: mesh.Left, Peer: p.id}, {Kind: mesh.Joined, Peer: p.id, Restarted: true}}
			if got := survivor.eventsOf(p.id); !slices.Equal(got, want) || !p.state.has("gossip1-3") {
				c.Fatalf("events: %v", got)
			}
		}
	})
}

func TestLeavingAndFailing(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.crowd(6, mesh.Config{})
		c.agree(peers...)
		for _, p := range peers {
			p.watch(c.Context())
		}
		leaver, victim := peers[5], peers[4]
		c.must(errors.Join(leaver.channel.Broadcast(c.Context(), []byte("last")), leaver.channel.Gossip([]byte("last"))))
		c.must(errors.Join(leaver.Close(), leaver.node.Close()))
		c.within(time.Second, "the goodbye", peers[:5], func(p *member) bool {
			return p.Stats().Members == 5 && p.count(leaver.id, "last") == 1 && p.state.has("last")
		})
		c.wantError(leaver.channel.Broadcast(c.Context(), nil), missive.ErrClosed, "mesh")
		c.wantError(leaver.Join(c.Context(), victim.node.Addr()), missive.ErrClosed, "mesh")
		victim.kill()
		c.within(30*time.Second, "the failure", peers[:4], func(p *member) bool { return p.Stats().Members == 4 })
		c.works(peers[:4]...)
		for _, p := range peers[:4] {
			if a, b := p.eventsOf(leaver.id), p.eventsOf(victim.id); len(a) != 2 || !a[1].Graceful || len(b) != 2 || b[1].Graceful || b[1].Kind != mesh.Left {
				c.Fatalf("events: %v and %v", a, b)
			}
		}
	})
}

func TestRejoiningOnTheSameNode(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		peers[0].watch(c.Context())
		c.must(peers[2].Close())
		again, err := mesh.New(peers[2].node, fixed)
		c.must(err)
		c.must(again.Join(c.Context(), peers[1].node.Addr()))
		time.Sleep(time.Second)
		if got := peers[0].eventsOf(peers[2].id); len(got) != 3 || !got[2].Restarted || again.Stats().Members != 3 {
			c.Fatalf("events: %v", got)
		}
	})
}

func TestJoinKeepsDialingWithBackoff(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p, late := c.add(mesh.Config{}), c.newNode(c.net.Host(), c.newKey())
		var attempts atomic.Int64
		late.HandleStream("/missive/mesh/1/default", func(context.Context, *missive.Stream) error {
			attempts.Add(1)
			return errors.New("not yet")
		})
		c.wantError(p.Join(c.Context(), late.Addr()), nil, "not yet")
		time.Sleep(5 * time.Minute)
		if n := attempts.Load(); n < 10 || n > 27 {
			c.Fatalf("%d attempts in five minutes", n)
		}
		_, err := mesh.New(late, mesh.Config{Logger: quiet})
		c.must(err)
		c.within(time.Minute, "the latecomer", c.peers, func(p *member) bool { return p.Stats().Members == 2 })
	})
}

func TestOneGoodAddressIsEnough(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		dead, live, p := c.add(mesh.Config{}), c.add(mesh.Config{}), c.add(mesh.Config{})
		dead.kill()
		start := time.Now()
		c.must(p.Join(c.Context(), dead.node.Addr(), p.node.Addr(), live.node.Addr()))
		c.must(p.channel.Broadcast(c.Context(), []byte("at once")))
		c.within(time.Second-time.Since(start), "the broadcast", []*member{live}, func(q *member) bool { return q.count(p.id, "at once") == 1 })
	})
}

func TestNewcomerJoinsPeersThatAreAllFull(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		config := mesh.Config{MinNeighbours: 3, MaxNeighbours: 3}
		c.agree(c.crowd(4, config)...)
		c.join(c.add(config), c.peers[0])
		c.works(c.peers...)
		for _, p := range c.peers {
			if p.Stats().Neighbours > 3 {
				c.Fatal(p.Stats())
			}
		}
	})
}

func TestDialingEachOtherLeavesOneLink(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		a, b := c.add(fixed), c.add(fixed)
		go a.Join(c.Context(), b.node.Addr())
		c.join(b, a)
		c.works(a, b)
		if a.Stats().Neighbours != 1 || b.Stats().Neighbours != 1 {
			c.Fatal(a.Stats(), b.Stats())
		}
	})
}

func TestOverTCP(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		config := mesh.Config{Secret: mesh.NewSecret()}
		for range 4 {
			c.add(config).host.BlockUDP(true)
		}
		c.allJoin()
		c.works(c.peers...)
	})
}
