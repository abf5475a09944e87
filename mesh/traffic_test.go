package mesh_test

// Tests of what a mesh sends: in proportion to what happens, whatever it holds.

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

// meter returns a function that gives the bytes sent since its last call, with IP and UDP headers.
func (c *cluster) meter() func() int {
	var sent atomic.Int64
	c.net.SetFilter(func(p missivetest.Packet) bool {
		sent.Add(int64(len(p.Data) + 28))
		return true
	})
	return func() int { return int(sent.Swap(0)) }
}

// during returns the bytes that are sent in the next d.
func (c *cluster) during(d time.Duration) int {
	sent := c.meter()
	time.Sleep(d)
	return sent()
}

// words returns n random words of a size, as one update.
func words(random *rand.Rand, n, size int) (update []byte) {
	for range n {
		for range size {
			update = append(update, 'a'+byte(random.IntN(26)))
		}
		update = append(update, ' ')
	}
	return update
}

// load gives the peers the same state, of about that size, behind the mesh's back.
func load(size int, peers ...*member) {
	update := words(rand.New(rand.NewPCG(1, 1)), size/1024, 1023)
	for _, p := range peers {
		p.state.Merge(update)
	}
}

// write has the peers take turns to gossip n words of 8 bytes, and returns the bytes sent.
func (c *cluster) write(n int, every time.Duration, peers ...*member) int {
	c.rounds++
	sent, random := c.meter(), rand.New(rand.NewPCG(2, uint64(c.rounds)))
	for i := range n {
		c.must(peers[i%len(peers)].channel.Gossip(words(random, 1, 7)))
		time.Sleep(every)
	}
	return sent()
}

func TestTrafficFollowsTheWrites(t *testing.T) {
	for name, test := range map[string]struct {
		link      missivetest.Link
		writes    int
		every     time.Duration
		stateless int
	}{
		"twenty a second":          {link: missivetest.Link{Delay: 20 * time.Millisecond}, writes: 400, every: 50 * time.Millisecond},
		"always some in flight":    {link: missivetest.Link{Delay: 150 * time.Millisecond, Loss: 0.02, Seed: 3}, writes: 1000, every: 15 * time.Millisecond},
		"two have not the channel": {link: clean, writes: 400, every: 50 * time.Millisecond, stateless: 2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, test.link, func(c *cluster) {
				peers := c.crowd(5, mesh.Config{})
				for _, p := range peers[:test.stateless] {
					c.must(p.channel.Close())
				}
				c.agree(peers...)
				peers = peers[test.stateless:]
				small := c.write(test.writes, test.every, peers...)
				time.Sleep(5 * time.Second)
				load(4<<20, peers...)
				time.Sleep(5 * time.Second) // a repair that began before the load sees a difference
				large := c.write(test.writes, test.every, peers...)
				c.Logf("%d bytes with a small state, and %d with 4 MiB", small, large)
				if large > small*3/2 {
					c.Fail()
				}
				time.Sleep(5 * time.Second)
				c.converged(0, peers...)
			})
		})
	}
}

// A shaped state is a set whose snapshot is cut up in another way.
type shaped struct {
	*set
	shape func(parts [][]byte) [][]byte
}

func (s shaped) Empty() mesh.State  { return shaped{s.set.Empty().(*set), s.shape} }
func (s shaped) Snapshot() [][]byte { return s.shape(s.set.Snapshot()) }

func TestRepairSendsWhatDiffers(t *testing.T) {
	for name, shape := range map[string]func([][]byte) [][]byte{
		"large parts whose bounds move": func(parts [][]byte) [][]byte { return parts },
		"small parts in any order": func(parts [][]byte) [][]byte {
			parts = bytes.Fields(bytes.Join(parts, []byte(" ")))
			rand.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
			return parts
		},
	} {
		for _, relays := range []int{0, 2} {
			t.Run(fmt.Sprint(name, ", relays ", relays), func(t *testing.T) {
				simulate(t, clean, func(c *cluster) {
					peers := c.chain(2 + relays)
					for _, p := range peers {
						c.must(p.channel.Close())
					}
					if relays > 0 { // a dead end
						c.join(c.add(fixed), peers[1])
						c.must(c.peers[len(peers)].channel.Close())
					}
					a, b := peers[0], peers[len(peers)-1]
					load(4<<20, a, b)
					a.state.Merge([]byte("ka"))
					b.state.Merge([]byte("xb yb"))
					sent := c.meter()
					for _, p := range []*member{a, b} {
						time.Sleep(time.Second)
						_, err := p.Open("test", mesh.ChannelConfig{State: shaped{p.state, shape}})
						c.must(err)
					}
					time.Sleep(time.Second)
					c.converged(0, a, b)
					b.state.Merge([]byte("zb"))
					time.Sleep(30 * time.Second)
					c.converged(0, a, b)
					perHop := sent() / (1 + relays)
					c.Logf("two repairs of 4 MiB took %d bytes a hop", perHop)
					if perHop > 512<<10 {
						c.Fail()
					}
				})
			})
		}
	}
}
