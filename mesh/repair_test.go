package mesh_test

import (
	"maps"
	"testing"
	"time"

	"github.com/missive/missive/mesh"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
	"github.com/missive/missive/missivetest"
)

// next returns the first frame that suits, within a minute.
func (r *raw) next(what string, suits func(*wire.Frame) bool) *wire.Frame {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if f := r.read(); f != nil && suits(f) {
			return f
		}
	}
	r.Fatalf("no %s came", what)
	return nil
}

// A raw peer's hello is that of the first release.
func TestFirstReleaseIsRepairedInItsOwnWay(t *testing.T) {
	for name, hops := range map[string]int{"as a neighbour": 1, "beyond peers with no state": 3} {
		t.Run(name, func(t *testing.T) {
			simulate(t, clean, func(c *cluster) {
				peers := c.chain(hops)
				for _, p := range peers[1:] {
					c.must(p.channel.Close())
				}
				peers[0].state.Merge([]byte("unsaid"))
				old := c.raw(peers[hops-1], nil)
				if hops == 1 {
					old.next("digest", func(f *wire.Frame) bool { return len(f.GetDigest().GetHash()) == 32 })
					old.write(&wire.Frame{Kind: &wire.Frame_Digest{Digest: &wire.Digest{Channel: "test", Hash: []byte("differs")}}})
				}
				old.next("state", func(f *wire.Frame) bool {
					if f.GetRepair() != nil {
						c.Fatal("it got a frame that it did not offer to take")
					}
					return string(f.GetGossip().GetPayload()) == "unsaid"
				})
			})
		})
	}
}

// repairer joins as a neighbour of p that offers Repair frames.
func (c *cluster) repairer(p *member) *raw {
	node := c.newNode(c.net.Host(), c.newKey())
	s, err := node.OpenStream(c.Context(), p.node.Addr(), protocol)
	c.must(err)
	r := (&raw{cluster: c, key: node.Key(), id: node.ID()}).attach(s)
	r.write(&wire.Frame{Kind: &wire.Frame_Hello{Hello: &wire.Hello{Incarnation: 1, Repair: true}}})
	return r
}

func isAsk(f *wire.Frame) bool { return f.GetRepair().GetAsk() != nil }

func TestBadRepairsAreCountedAndBegunAgain(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p := c.add(fixed)
		r := c.repairer(p)
		r.next("ask", isAsk) // which is never answered
		ask := r.next("second ask", isAsk).GetRepair()
		differs := ask.End()
		differs.Step = &wire.Repair_Hash{Hash: []byte("differs")}
		r.write(differs.Frame())
		r.next("signature", func(f *wire.Frame) bool { return f.GetRepair().GetSignature() != nil })

		toHolder := []graph.Tag{graph.TagOf(r.id), graph.TagOf(p.id)}
		r.write(
			ask.Patching(&wire.Patch{Number: 1}).Frame(), // the first is lost
			(&wire.Repair{Channel: "test", Route: toHolder}).Frame(),
			(&wire.Repair{Channel: "test", Route: toHolder[1:], Step: ask.GetStep()}).Frame(),
			(&wire.Repair{Channel: "test", Route: []graph.Tag{1, 2}, Step: ask.GetStep()}).Frame(),
			(&wire.Repair{Channel: "test", Route: append(toHolder, 3), Step: ask.GetStep()}).Frame(),
			(&wire.Repair{Channel: "test", Route: toHolder, Step: &wire.Repair_Signature{Signature: &wire.Signature{Bits: 99}}}).Frame(),
		)
		r.next("third ask", isAsk)
		if got, want := p.Stats().Drops, (map[string]uint64{"repair_lost": 2, "unknown_frame": 1, "malformed": 3, "no_route": 1}); !maps.Equal(got, want) {
			c.Fatalf("dropped %v, want %v", got, want)
		}
	})
}

func TestSilentHolderHoldsUpNoOtherRepair(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		p, holder := c.add(fixed), c.add(fixed)
		load(1<<20, holder)
		r := c.repairer(p)
		differs := r.next("ask", isAsk).GetRepair().End()
		differs.Step = &wire.Repair_Hash{Hash: []byte("differs")}
		r.write(differs.Frame())
		c.join(p, holder)
		c.converged(3*time.Second, p, holder)
	})
}

func TestLargeStatesMeetOverASlowLink(t *testing.T) {
	simulate(t, missivetest.Link{Delay: 100 * time.Millisecond, BitsPerSecond: 100e3, Loss: 0.01}, func(c *cluster) {
		a, b := c.add(fixed), c.add(fixed)
		load(1<<20, a)
		b.state.Merge([]byte("mine"))
		sent := c.meter()
		c.join(a, b)
		time.Sleep(2 * time.Minute) // the state takes 85 s
		c.converged(0, a, b)
		if n := sent(); n > 3<<19 {
			c.Fatalf("%d bytes", n)
		}
	})
}

// Most members have not opened the channel, and those that have each hold something else.
func TestFewHoldersFindEachOther(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.crowd(16, mesh.Config{})
		for _, p := range peers[3:] {
			c.must(p.channel.Close())
		}
		c.agree(peers...)
		for _, p := range peers[:3] {
			_, err := p.state.Merge([]byte(p.id.String()))
			c.must(err)
		}
		c.converged(2*time.Minute, peers[:3]...)
	})
}
