// Mesh compares package mesh with hashicorp/memberlist: how long an update takes to
// reach every node on loopback, and how many bytes that costs.
//
// Run it in the bench directory, while the machine does nothing else:
//
//	go run ./mesh
//
// Both clusters are encrypted, and otherwise have their defaults (memberlist's for a
// LAN). They run side by side in this process, and take turns. Bytes are counted at the
// sockets, with 28 more for each datagram's headers, less what the cluster sends when idle.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stats"
)

type options struct {
	nodes, size, rounds int
	// warmup lets the traffic of joining die down, and is how long idle traffic is watched.
	warmup time.Duration
}

func main() {
	var o options
	flag.IntVar(&o.nodes, "nodes", 100, "nodes in each cluster")
	flag.IntVar(&o.size, "size", 64, "bytes in an update, from 16 to 1,000")
	flag.IntVar(&o.rounds, "rounds", 5, "updates of each kind, each from another node")
	flag.DurationVar(&o.warmup, "warmup", 5*time.Second, "how long to let the clusters warm up, and then to watch them idle")
	flag.Parse()
	if err := run(context.Background(), o, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "mesh:", err)
		os.Exit(1)
	}
}

// A cluster counts what its nodes send, and the updates that are new to them.
type cluster struct {
	bytes   atomic.Int64
	arrived chan time.Time
}

// A way is one way to tell every node.
type way struct {
	name string
	*cluster
	send func(from int, update []byte) error
	// tail is how long copies and acknowledgements go on after the last node has the update.
	tail time.Duration

	idle         float64 // bytes a second
	times, costs []float64
}

func run(ctx context.Context, o options, out io.Writer) error {
	if o.nodes < 2 || o.size < 16 || o.size > 1000 || o.rounds < 1 || o.warmup <= 0 {
		return fmt.Errorf("%+v: it takes two nodes, a round, time to warm up, and a size that fits memberlist's packets", o)
	}
	ours, stopOurs, err := startMesh(ctx, o.nodes)
	defer stopOurs()
	if err != nil {
		return err
	}
	theirs, stopTheirs, err := startMemberlist(o.nodes)
	defer stopTheirs()
	if err != nil {
		return err
	}
	ways := slices.Concat(ours, []*way{theirs})
	time.Sleep(o.warmup)
	for _, w := range ways {
		w.bytes.Store(0)
	}
	time.Sleep(o.warmup)
	for _, w := range ways {
		w.idle = float64(w.bytes.Load()) / o.warmup.Seconds()
	}
	for round := range o.rounds {
		for _, w := range ways {
			if err := w.measure(o, (o.nodes-1)*(round+1)/o.rounds); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	_, err = fmt.Fprintf(out, "An update of %d bytes to %d nodes; medians of %d, and ratios to memberlist with 95%% intervals.\n\n%s",
		o.size, o.nodes, o.rounds, table(o, ways, theirs))
	return err
}

func (w *way) measure(o options, from int) error {
	update := make([]byte, o.size)
	rand.Read(update)
	before, start := w.bytes.Load(), time.Now()
	if err := w.send(from, update); err != nil {
		return err
	}
	var last time.Time
	timeout := time.After(10 * time.Second)
	for reached := 1; reached < o.nodes; reached++ {
		select {
		case last = <-w.arrived:
		case <-timeout:
			return fmt.Errorf("only %d of %d nodes have the update", reached, o.nodes)
		}
	}
	time.Sleep(w.tail)
	if len(w.arrived) > 0 {
		return fmt.Errorf("the update was new %d times too often", len(w.arrived))
	}
	w.times = append(w.times, last.Sub(start).Seconds()*1000)
	w.costs = append(w.costs, float64(w.bytes.Load()-before)-w.idle*time.Since(start).Seconds())
	return nil
}

func table(o options, ways []*way, peer *way) string {
	ratio := func(ours, theirs []float64, target float64) string {
		e, verdict := stats.Ratio(ours, theirs), "met"
		if !(e.Value <= target) {
			verdict = "missed"
		}
		return fmt.Sprintf("%.3f (%.3f to %.3f), %s", e.Value, e.Low, e.High, verdict)
	}
	rows := [][]string{{"", "ms to reach all", "ratio, target 0.2", "bytes a node", "ratio, target 2", "idle B/s a node"}}
	for _, w := range ways {
		times, costs := "", ""
		if w != peer {
			times, costs = ratio(w.times, peer.times, 0.2), ratio(w.costs, peer.costs, 2)
		}
		rows = append(rows, []string{
			w.name, report.Number(stats.Median(w.times)), times,
			report.Number(stats.Median(w.costs) / float64(o.nodes)), costs, report.Number(w.idle / float64(o.nodes)),
		})
	}
	return report.Grid(rows)
}

// await waits for a cluster to form.
func await(what string, holds func() bool) error {
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%s: the nodes did not all find each other", what)
		}
	}
	return nil
}
