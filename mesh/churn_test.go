package mesh_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive/mesh"
)

// visit has n peers join at seed, and crash when the next comes. It returns the longest join.
func (c *cluster) visit(n int, every time.Duration, seed *member, config mesh.Config) (longest time.Duration) {
	for range n {
		visitor, start := c.start(c.net.Host(), c.newKey(), config), time.Now()
		c.join(visitor, seed)
		longest = max(longest, time.Since(start))
		time.Sleep(every - time.Since(start))
		visitor.kill()
	}
	return longest
}

func TestVisitorsThatCrash(t *testing.T) {
	for name, test := range map[string]struct {
		residents, visitors int
		every               time.Duration
		config              mesh.Config
	}{
		"a full seed":         {8, 40, 2 * time.Second, mesh.Config{MaxNeighbours: 8}},
		"full of the crashed": {2, 30, 500 * time.Millisecond, mesh.Config{}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, clean, func(c *cluster) {
				peers := c.crowd(test.residents, test.config)
				longest := c.visit(test.visitors, test.every, peers[0], test.config)
				time.Sleep(3 * time.Minute)
				idle := c.during(10*time.Minute) / 600 / test.residents
				c.Logf("the longest join took %v; afterwards each member sent %d B/s", longest, idle)
				if longest >= time.Second || idle > 200 { // twice the documented figure
					c.Fail()
				}
				c.works(peers...)
			})
		})
	}
}

// Neither side has a seed on the other, so only the memory of lost peers can heal this.
func TestVisitorsDoNotEraseAPartition(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		config := mesh.Config{MinNeighbours: 1, MaxNeighbours: 100}
		seed, near, far := c.add(fixed), c.add(config), c.add(config)
		c.join(near, seed)
		c.join(far, seed)
		c.agree(c.peers...)
		c.must(seed.Close())
		c.agree(near, far)
		time.Sleep(10 * time.Minute)
		c.net.Partition(near.host, far.host)
		time.Sleep(time.Minute)
		for _, p := range []*member{near, far} {
			stays := c.add(fixed) // so that it lacks no neighbour
			c.join(stays, p)
			c.visit(70, 100*time.Millisecond, p, fixed)
		}
		time.Sleep(2 * time.Minute)
		c.net.Heal(near.host, far.host)
		c.within(20*time.Minute, "the far side", c.peers[1:], func(p *member) bool { return p.Stats().Members == 4 })
		if drops := near.Stats().Drops; drops["contact_limit"] == 0 {
			c.Fatal(drops)
		}
	})
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Contains(b.text.Bytes(), []byte(text))
}

func TestTwoMembersWithOneKey(t *testing.T) {
	for _, noDiscovery := range []bool{false, true} {
		for seed := range 2 {
			t.Run(fmt.Sprint("no discovery ", noDiscovery, ", seed ", seed), func(t *testing.T) {
				simulate(t, clean, func(c *cluster) {
					log := new(logBuffer)
					config := mesh.Config{NoDiscovery: noDiscovery, Logger: slog.New(slog.NewTextHandler(log, nil))}
					peers := c.crowd(5, config)
					time.Sleep(3 * time.Minute)
					before := float64(c.during(2*time.Minute)) / 2
					twin := c.start(c.net.Host(), peers[4].node.Key(), config)
					twin.Join(c.Context(), peers[seed].node.Addr())
					first, later := float64(c.during(time.Minute)), float64(c.during(10*time.Minute))/10
					c.Logf("traffic is %.1f times as much in the first minute, and then %.1f", first/before, later/before)
					if later > 5*before || !log.has("another process has its key") {
						c.Fail()
					}
					twin.kill()
					time.Sleep(4 * time.Minute)
					c.works(peers...)
				})
			})
		}
	}
}
