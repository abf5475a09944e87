package mesh_test

import (
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
)

// golden returns what the first release says on a link, by name. Never change those files.
func (c *cluster) golden(names ...string) (frames []byte) {
	for _, name := range names {
		text, err := os.ReadFile("testdata/" + name + ".hex")
		c.must(err)
		frames, err = hex.AppendDecode(frames, []byte(strings.Join(strings.Fields(string(text)), "")))
		c.must(err)
	}
	return frames
}

func (c *cluster) say(s *missive.Stream, names ...string) {
	_, err := s.Write(c.golden(names...))
	c.must(err)
	time.Sleep(time.Second)
}

// A peer says the first release's bytes, given the same keys and the same clock.
func TestLinkKeepsItsBytes(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		alice, bob := c.add(fixed), c.newNode(c.net.Host(), c.newKey())
		alice.state.Merge([]byte("word"))
		s, err := bob.OpenStream(c.Context(), alice.node.Addr(), protocol)
		c.must(err)
		c.say(s, "hello")
		c.say(s, "want")
		c.must(errors.Join(
			alice.channel.Gossip([]byte("news")),
			alice.channel.Unicast(c.Context(), bob.ID(), []byte("to you")),
			alice.channel.Broadcast(c.Context(), []byte("to all")),
		))
		time.AfterFunc(time.Second, func() { alice.Close() })
		said, err := io.ReadAll(s)
		c.must(errors.Join(err, s.Close()))
		for _, name := range []string{"hello", "record", "digest", "gossip", "unicast", "broadcast", "goodbye"} {
			if !strings.Contains(string(said), string(c.golden(name))) {
				c.Errorf("the %s is not in %x", name, said)
			}
		}
	})
}

func TestFirstReleaseIsUnderstood(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		alice, bob := c.newNode(c.net.Host(), c.newKey()), c.add(fixed)
		bob.watch(c.Context())
		s, err := alice.OpenStream(c.Context(), bob.node.Addr(), protocol)
		c.must(err)
		c.say(s, "hello", "record", "digest", "gossip", "unicast", "broadcast")
		if !slices.ContainsFunc(bob.Members(), func(m mesh.Member) bool {
			return m.Addr.String() == alice.Addr().String() && len(m.Neighbours) == 1
		}) {
			c.Errorf("members: %v", bob.Members())
		}
		c.say(s, "goodbye")
		if got := bob.eventsOf(alice.ID()); len(got) != 2 || !got[1].Graceful {
			c.Errorf("events: %v", got)
		}
		if want := []letter{{alice.ID(), "to you"}, {alice.ID(), "to all"}}; !slices.Equal(bob.letters(), want) || !bob.state.has("news") || len(bob.Stats().Drops) > 0 {
			c.Errorf("received %v, with %+v", bob.letters(), bob.Stats())
		}
	})
}

// Whatever a link carries, from its hello on, the peer goes on working with another.
func FuzzLink(f *testing.F) {
	seeds := &cluster{TB: f}
	for _, name := range []string{"want", "digest", "gossip", "unicast", "broadcast", "goodbye"} {
		f.Add(seeds.golden("hello", "record", name))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		simulate(t, clean, func(c *cluster) {
			alice, bob, carol := c.newNode(c.net.Host(), c.newKey()), c.add(fixed), c.add(fixed)
			c.join(carol, bob)
			s, err := alice.OpenStream(c.Context(), bob.node.Addr(), protocol)
			c.must(err)
			s.Write(data) // fails after a bad hello
			time.Sleep(time.Second)
			c.must(errors.Join(s.Close(), carol.channel.Unicast(c.Context(), bob.id, []byte("still there"))))
			c.within(time.Second, "the unicast", c.peers[:1], func(p *member) bool { return p.count(carol.id, "still there") == 1 })
		})
	})
}
