// Package kernel tests how Missive shares a bottleneck with Linux's own TCP, in real
// time, in network namespaces. It runs when MISSIVE_TEST_KERNEL is set.
package kernel

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// spareRuns is how many runs in all may be discarded and made again.
const spareRuns = 3

const bbrLinks = 3

// A setting is a kind of link, and what must hold on it.
type setting struct {
	name                     string
	bufferBytes, lossPercent int
	checks                   []check
}

// A check judges the results of its rows, and is named after the first.
type check struct {
	rows  []string
	judge func(t *testing.T, results []result)
}

func TestKernelSharing(t *testing.T) {
	if os.Getenv("MISSIVE_TEST_KERNEL") == "" {
		t.Skip("needs root, iproute2 and nftables: run bash .ci/suites/kernel.sh")
	}
	s := suite{spare: spareRuns}
	for _, c := range []setting{
		{"20kB", 20_000, 0, []check{besideCUBIC, besideBBR}},
		// A setting's rows run at once. Beside the others, this one's loss varies by over a point.
		{"20kB-crowd", 20_000, 0, []check{sevenFlows}},
		{"100kB", 100_000, 0, []check{besideCUBIC, besideBBR, sevenFlows}},
		{"lossy", 100_000, 2, []check{aloneWithLoss, besideCUBICWithLoss, besideBBR}},
	} {
		t.Run(c.name, func(t *testing.T) { s.test(t, c) })
	}
	t.Logf("%g Mbit/s, %v round trip, %v after %v of warming up:\n%s", linkRate, roundTrip, measured, warmUp, table(s.kept))
}

var (
	besideCUBIC = check{[]string{"Missive:CUBIC"}, func(t *testing.T, r []result) {
		atLeast(t, "Missive", r[0].rates[0], linkRate/4, "a quarter of the link")
		atLeast(t, "CUBIC", r[0].rates[1], linkRate/4, "a quarter of the link")
	}}
	// What BBR leaves to either varies by a third from run to run, so each has three links, and their mean counts.
	besideBBR = check{slices.Repeat([]string{"Missive:BBR", "CUBIC:BBR"}, bbrLinks), func(t *testing.T, r []result) {
		var ours, theirs float64
		for pair := range slices.Chunk(r, 2) {
			ours += pair[0].rates[0] / bbrLinks
			theirs += pair[1].rates[0] / bbrLinks
			atLeast(t, "BBR", pair[0].rates[1], linkRate/4, "a quarter of the link")
		}
		atLeast(t, "Missive", ours, theirs/2, "half of what CUBIC keeps beside BBR")
	}}
	// BBR's row is there for comparison.
	aloneWithLoss = check{[]string{"Missive", "BBR"}, func(t *testing.T, r []result) {
		atLeast(t, "Missive", r[0].rates[0], linkRate*3/4, "three quarters of the link")
	}}
	besideCUBICWithLoss = check{[]string{"Missive:CUBIC", "CUBIC"}, func(t *testing.T, r []result) {
		atLeast(t, "CUBIC", r[0].rates[1], r[1].rates[0]/2, "half of what it has alone")
	}}
	sevenFlows = check{[]string{"7xMissive", "7xCUBIC"}, func(t *testing.T, r []result) {
		atLeast(t, "Missive", r[0].total(), linkRate/2, "half of the link, or a low loss shows nothing")
		ours, theirs := r[0].packets.overflowPercent(), r[1].packets.overflowPercent()
		if limit := 2*theirs + 1; ours > limit {
			t.Errorf("Missive's flows lose %.1f%% of their packets; want at most %.1f%%, twice CUBIC's and one point", ours, limit)
		}
	}}
)

func atLeast(t *testing.T, who string, rate, floor float64, why string) {
	t.Helper()
	if rate < floor {
		t.Errorf("%s has %.2f Mbit/s; want at least %.2f, %s", who, rate, floor, why)
	}
}

// row reads a name such as "Missive:BBR" or "7xCUBIC".
func (c setting) row(name string) row {
	flows := strings.Split(name, ":")
	if kind, ok := strings.CutPrefix(name, "7x"); ok {
		flows = slices.Repeat([]string{kind}, 7)
	}
	return row{name, flows, c.bufferBytes, c.lossPercent}
}

// control has no random loss, with which CUBIC could not fill the link.
func (c setting) control() row {
	return row{"CUBIC:CUBIC (control)", []string{"CUBIC", "CUBIC"}, c.bufferBytes, 0}
}

// controlError says why a control shows that its run cannot be trusted.
func controlError(control result) error {
	switch total := control.total(); {
	case total < 0.8*linkRate:
		return fmt.Errorf("two CUBIC flows carried only %.1f of %g Mbit/s", total, linkRate)
	case slices.Min(control.rates) < total/3:
		return fmt.Errorf("two CUBIC flows shared the link %.1f : %.1f", control.rates[0], control.rates[1])
	}
	return nil
}

type suite struct {
	spare int
	kept  []result
}

// test measures the rows of those checks that -run selects. Each asks for its rows,
// and then waits in Parallel until this function has returned.
func (s *suite) test(t *testing.T, c setting) {
	rows := []row{c.control()}
	var results []result
	for _, check := range c.checks {
		t.Run(check.rows[0], func(t *testing.T) {
			first := len(rows)
			for _, name := range check.rows {
				rows = append(rows, c.row(name))
			}
			t.Parallel()
			if results == nil {
				t.Fatal("not measured")
			}
			check.judge(t, results[first:][:len(check.rows)])
		})
	}
	if len(rows) > 1 {
		results = s.trustedRun(t, rows)
		s.kept = append(s.kept, results...)
	}
}

// trustedRun measures until the first row, the control, is good. No other row has a say.
func (s *suite) trustedRun(t *testing.T, rows []row) []result {
	for {
		results := measure(t, rows)
		err := controlError(results[0])
		if err == nil {
			return results
		}
		t.Logf("discarded a run: %v; the delay line was late with %.1f%% of their packets", err, results[0].packets.latePercent())
		if s.spare == 0 {
			t.Fatal("no run had a good control, so nothing is known about Missive: is the machine busy?")
		}
		s.spare--
	}
}
