// Soak runs nodes for minutes of real time on a simulated network that loses, repeats,
// reorders and corrupts packets, while it cuts links and restarts
// nodes, with and without a goodbye. Each node sends to every other. It fails unless:
//
//   - every message that Flush or Close reported as acknowledged arrived;
//   - none arrived twice, damaged, out of order, or though Send said that it sent nothing;
//   - no message followed a lost one unless Send or Flush had reported a loss in between;
//   - every pair works again once the faults stop;
//   - the heap is flat, and no goroutine outlives the nodes.
//
// The seed fixes the faults, but not how they fall among the messages.
//
//	go run ./soak -time 5m
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"
)

// heapSlack is how much the heap's floor may rise between the second and last quarters.
const heapSlack = 1 << 20

type options struct {
	time, calm  time.Duration
	nodes, rate int
	seed        uint64
	verbose     bool
}

func main() {
	var o options
	flag.DurationVar(&o.time, "time", 5*time.Minute, "how long the faults go on")
	flag.DurationVar(&o.calm, "calm", 2*time.Second, "the mean time between faults")
	flag.IntVar(&o.nodes, "nodes", 4, "how many nodes there are")
	flag.IntVar(&o.rate, "rate", 50, "messages a second from each node to each other, at most")
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "decides the faults")
	flag.BoolVar(&o.verbose, "v", false, "print each fault and each report of a loss")
	flag.Parse()
	err := errors.New("soak takes no arguments, and needs -time of 4s or more, two nodes or more, and a positive -rate and -calm")
	if flag.NArg() == 0 && o.time >= 4*time.Second && o.nodes >= 2 && o.rate > 0 && o.calm > 0 {
		err = run(o, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(o options, out io.Writer) error {
	fmt.Fprintf(out, "%d nodes for %v, with seed %d\n", o.nodes, o.time, o.seed)
	goroutines := runtime.NumGoroutine()
	c, err := newCluster(o, out)
	if err != nil {
		return err
	}
	heaps := make(chan []uint64)
	go func() { heaps <- sampleHeap(o.time) }()
	faults := c.injectFaults(o.time)
	samples := <-heaps
	c.awaitRecovery()
	c.stop()

	var total tally
	for _, f := range c.flows {
		f.judge(&total)
	}
	quarter := len(samples) / 4
	early, late := slices.Min(samples[quarter:2*quarter]), slices.Min(samples[3*quarter:])
	fmt.Fprintf(out, "faults: %v\n", faults)
	fmt.Fprintf(out, "messages: %d acknowledged; %d reported in doubt, of which %d arrived; %d refused by Send\n",
		total.acked, total.doubted, total.doubtedArrived, total.refused)
	fmt.Fprintf(out, "heap: at least %d KiB in the second quarter, and %d KiB in the last\n", early>>10, late>>10)
	if late > early+heapSlack {
		c.verdict.fail("the heap grew by %d KiB", (late-early)>>10)
	}
	for start := time.Now(); runtime.NumGoroutine() > goroutines; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > callTimeout {
			c.verdict.fail("%d goroutines outlived the nodes", runtime.NumGoroutine()-goroutines)
			break
		}
	}
	return c.verdict.err()
}

// sampleHeap returns the live heap, at even steps through a time.
func sampleHeap(d time.Duration) []uint64 {
	samples := make([]uint64, min(d/time.Second, 100))
	for i := range samples {
		time.Sleep(d / time.Duration(len(samples)))
		runtime.GC()
		runtime.GC() // pools take two
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		samples[i] = stats.HeapAlloc
	}
	return samples
}
