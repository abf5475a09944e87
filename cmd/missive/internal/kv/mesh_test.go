package kv

import (
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

// A cluster is members of a mesh on a simulated network, each with a map on every channel.
type cluster struct {
	testing.TB
	net     *missivetest.Network
	members []*member
	sent    atomic.Int64
	changes atomic.Int64 // of all maps
}

type member struct {
	*mesh.Mesh
	node     *missive.Node
	maps     []*Map
	channels []*mesh.Channel
}

func newCluster(t testing.TB, link missivetest.Link) *cluster {
	c := &cluster{TB: t, net: missivetest.NewNetwork(link)}
	c.net.SetFilter(func(p missivetest.Packet) bool {
		c.sent.Add(int64(len(p.Data) + 28))
		return true
	})
	return c
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) add(channels int, config mesh.Config) *member {
	config.Logger = slog.New(slog.DiscardHandler)
	node, err := missive.New(missive.Config{Network: c.net.Host(), Listen: []string{"127.0.0.1:4001"}, Logger: config.Logger})
	c.must(err)
	p := &member{node: node}
	p.Mesh, err = mesh.New(p.node, config)
	c.must(err)
	for i := range channels {
		p.maps = append(p.maps, New(func(Entry) { c.changes.Add(1) }))
		p.channels = append(p.channels, c.open(p, i))
	}
	c.members = append(c.members, p)
	c.must(p.Join(c.Context(), c.members[0].node.Addr()))
	return p
}

func (c *cluster) close() {
	for _, p := range c.members {
		p.Close()
		p.node.Close()
	}
}

func (c *cluster) open(p *member, i int) *mesh.Channel {
	channel, err := p.Open(fmt.Sprint("map/", i), mesh.ChannelConfig{State: p.maps[i]})
	c.must(err)
	return channel
}

func (c *cluster) update(p *member, channel int, key, value string) []byte {
	update, err := p.maps[channel].Update(Entry{Key: key, Value: value})
	c.must(err)
	return update
}

// await waits until the maps have changed n more times.
func (c *cluster) await(n int) {
	c.Helper()
	for deadline := time.Now().Add(2 * time.Minute); c.changes.Load() < int64(n); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("%d of %d changes", c.changes.Load(), n)
		}
	}
	c.changes.Add(-int64(n))
}

func TestTrafficFollowsTheWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const members, keys, writes = 5, 1024, 400
		c := newCluster(t, missivetest.Link{Delay: 20 * time.Millisecond})
		defer c.close()
		for range members {
			c.add(1, mesh.Config{})
		}
		time.Sleep(10 * time.Second)
		write := func() int64 {
			c.sent.Store(0)
			for i := range writes {
				p := c.members[i%members]
				c.must(p.channels[0].Gossip(c.update(p, 0, fmt.Sprint(i), "8 bytes.")))
				time.Sleep(50 * time.Millisecond)
			}
			c.await(writes * members)
			return c.sent.Load()
		}
		small := write()
		for i := range keys { // 4 MiB
			update := c.update(c.members[0], 0, fmt.Sprint(i, " large"), strings.Repeat(fmt.Sprintf("%08d", i), 512))
			for _, p := range c.members {
				p.maps[0].Merge(update)
			}
		}
		c.await(keys * members)
		large := write()

		c.sent.Store(0)
		c.members[0].maps[0].Merge(c.update(c.members[0], 0, "0 never gossiped", "x"))
		c.await(members)
		repair := c.sent.Load()

		c.sent.Store(0)
		c.add(1, mesh.Config{})
		c.await(keys + writes + 1)
		time.Sleep(10 * time.Second)
		join := c.sent.Load()
		t.Logf("the writes took %d bytes beside a small map and %d beside 4 MiB; a missed write took %d, and a join %d", small, large, repair, join)
		if large > small*3/2 || repair > 400<<10 || join > 6<<20 {
			t.Fail()
		}
	})
}
