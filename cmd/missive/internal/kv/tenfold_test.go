//go:build unix

package kv

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

func processorTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

type cost struct{ seconds, bytes float64 }

// BenchmarkTenfold reports what ten times the keys, or ten times the channels, cost a mesh
// of three: ratios of the process's processor time, and of bytes on a simulated network.
func BenchmarkTenfold(b *testing.B) {
	for name, sizes := range map[string][2]struct{ channels, keys int }{
		"keys":     {{1, 10_000}, {1, 100_000}},
		"channels": {{1000, 1}, {10_000, 1}},
	} {
		b.Run(name, func(b *testing.B) {
			costs := [2]map[string]cost{{}, {}}
			for b.Loop() {
				for i, size := range sizes {
					measure(b, size.channels, size.keys, costs[i])
				}
			}
			for step, usual := range costs[0] {
				b.ReportMetric(costs[1][step].seconds/usual.seconds, step+"-cpu-x")
				if step != "list" {
					b.ReportMetric(costs[1][step].bytes/usual.bytes, step+"-bytes-x")
				}
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// awaitQuiet waits until the network is quiet.
func (c *cluster) awaitQuiet() {
	for before := int64(-1); before != c.sent.Load(); time.Sleep(500 * time.Millisecond) {
		before = c.sent.Load()
	}
}

// measure adds the cost of each step to costs.
func measure(b *testing.B, channels, keys int, costs map[string]cost) {
	c := newCluster(b, missivetest.Link{})
	defer c.close() // now, or its memory would spare the next run its collections
	step := func(name string, do func()) {
		runtime.GC()
		start, sent := processorTime(), c.sent.Load()
		do()
		c.awaitQuiet()
		costs[name] = cost{costs[name].seconds + (processorTime() - start).Seconds(), costs[name].bytes + float64(c.sent.Load()-sent)}
	}
	config := mesh.Config{RepairInterval: time.Hour}
	first, second := c.add(channels, config), c.add(channels, config)
	c.awaitQuiet()
	step("write", func() {
		for i := range channels * keys {
			c.must(first.channels[i%channels].Gossip(c.update(first, i%channels, fmt.Sprint("key ", i), "a value")))
		}
		c.await(2 * channels * keys)
	})
	step("join", func() {
		c.add(channels, config)
		c.await(channels * keys)
	})
	step("repair", func() { // opening a channel compares it at once
		for i := range channels {
			c.must(second.channels[i].Close())
			second.maps[i].Merge(c.update(second, i, "a key never gossiped", "a value"))
			second.channels[i] = c.open(second, i)
		}
		c.await(3 * channels)
	})
	if keys > 1 {
		step("list", func() {
			for range 200 {
				first.maps[0].List("key 1")
			}
		})
	}
}
