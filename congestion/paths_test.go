package congestion_test

import (
	"math"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

// whole says to try every path, which takes minutes. Otherwise each test tries a few.
var whole = os.Getenv("MISSIVE_TEST_SWEEP") != ""

var (
	usual    = path{mbit: 20, rtt: 40 * ms}
	shallow  = path{mbit: 20, rtt: 40 * ms, buffer: 10 * ms}
	managed  = path{mbit: 20, rtt: 100 * ms, codel: true}
	policed  = path{mbit: 10, rtt: 40 * ms, bucket: 64 << 10}
	everyday = []path{
		usual, shallow, managed, policed,
		{mbit: 20, rtt: 40 * ms, buffer: 5 * ms},
		{mbit: 20, rtt: 150 * ms, buffer: 30 * ms},
		{mbit: 40, rtt: 40 * ms, buffer: 8 * ms},
		{mbit: 40, rtt: 40 * ms, codel: true},
	}
)

// sweep varies one parameter of the usual path at a time.
func sweep() (paths []path) {
	for _, mbit := range []float64{1, 2, 5, 10, 50, 100} {
		paths = append(paths, path{mbit: mbit, rtt: usual.rtt})
	}
	for _, rtt := range []time.Duration{10 * ms, 20 * ms, 80 * ms, 150 * ms, 300 * ms} {
		paths = append(paths, path{mbit: usual.mbit, rtt: rtt})
	}
	for _, buffer := range []time.Duration{2 * ms, 3 * ms, 4 * ms, 7 * ms, 20 * ms, 60 * ms, 80 * ms, 160 * ms} {
		paths = append(paths, path{mbit: usual.mbit, rtt: usual.rtt, buffer: buffer})
	}
	return paths
}

// pick returns the quick paths, or all.
func pick(quick ...path) []path {
	if whole {
		return slices.Concat(everyday, sweep())
	}
	return quick
}

// An interval is the figures that meet a target.
type interval struct{ least, most float64 }

func atLeast(v float64) interval { return interval{v, math.Inf(1)} }
func atMost(v float64) interval  { return interval{math.Inf(-1), v} }

func (i interval) has(v float64) bool { return v >= i.least && v <= i.most }

// want checks a figure, and returns it. Flows take their turns in no fixed order, so
// runs differ: after a miss, it is the median of three seeds that must meet the target.
func want(t *testing.T, what string, target interval, p path, run func(path) float64) float64 {
	t.Helper()
	figures := []float64{run(p)}
	for !target.has(figures[0]) && len(figures) < 3 {
		p.seed++
		figures = append(figures, run(p))
	}
	t.Logf("%s: %.3f", what, figures)
	figure := median(figures)
	if !target.has(figure) {
		t.Errorf("%s: %.3f is not within %.3f", what, figure, target)
	}
	return figure
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// onEach runs a subtest for each path, side by side, and waits for them.
func onEach(t *testing.T, name string, paths []path, f func(*testing.T, path)) {
	t.Run(name, func(t *testing.T) {
		if racing() {
			t.Skip("the race detector would make the tables take minutes; it runs the other simulations")
		}
		for _, p := range paths {
			t.Run(p.String(), func(t *testing.T) {
				t.Parallel()
				f(t, p)
			})
		}
	})
}
