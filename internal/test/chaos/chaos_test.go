package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var (
	virtualTiming = timing{grace: time.Minute, requestTimeout: 2 * time.Minute, quiet: 5 * time.Second}
	// These are ample, for the race detector on a busy machine. Only a failure waits for them.
	realTiming = timing{slack: 5 * time.Second, grace: 15 * time.Second, requestTimeout: 30 * time.Second, quiet: 100 * time.Millisecond}
)

func TestVirtualTime(t *testing.T) {
	first, last := seeds(t, defaultSeeds)
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { playInBubble(t, seed) })
	}
}

// In half of this seed's runs, a channel on QUIC overtakes the response that names the peer's instance.
func TestOrderBeforeTheInstanceIsKnown(t *testing.T) {
	for range 8 {
		playInBubble(t, 6022)
	}
}

func playInBubble(t *testing.T, seed uint64) {
	p := newPlan(seed, false)
	var h *history
	defer func() {
		// A bubble with goroutines left in it panics. The history tells of them.
		if h != nil && h.goroutines != "" {
			t.Log(recover())
		}
		if h != nil {
			judge(t, p, h)
		}
	}()
	today := time.Now()
	synctest.Test(t, func(t *testing.T) {
		// A bubble starts in the year 2000. To quic-go that is a negative time, at which
		// a lost path probe makes it spin.
		time.Sleep(time.Until(today.Round(time.Hour)))
		h = play(t, p, virtualTiming, newSimulated)
	})
}

// TestRealSockets runs for as long as MISSIVE_TEST_CHAOS says, from a random seed on,
// unless it is given the seeds.
func TestRealSockets(t *testing.T) {
	text := strings.TrimSpace(os.Getenv("MISSIVE_TEST_CHAOS"))
	if text == "" {
		t.Skip("set MISSIVE_TEST_CHAOS to a duration, or run .ci/suites/chaos.sh")
	}
	limit, err := time.ParseDuration(text)
	if err != nil {
		t.Fatalf("MISSIVE_TEST_CHAOS: %v", err)
	}
	// From the start of a round, so that every run has the heavy styles.
	from := 1 + heavyEvery*rand.Uint64N(1<<20)
	first, last := seeds(t, fmt.Sprintf("%d-%d", from, math.MaxInt64))
	for seed, start := first, time.Now(); seed <= last && time.Since(start) < limit; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			p := newPlan(seed, true)
			judge(t, p, play(t, p, realTiming, newLoopback))
		})
	}
}

// seeds returns the range that MISSIVE_CHAOS_SEEDS gives, as N or N-M, or else fallback's.
func seeds(t *testing.T, fallback string) (first, last uint64) {
	text := cmp.Or(strings.TrimSpace(os.Getenv("MISSIVE_CHAOS_SEEDS")), fallback)
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 63)
	last, err2 := strconv.ParseUint(to, 10, 63)
	if err1 != nil || err2 != nil || first > last {
		t.Fatalf("MISSIVE_CHAOS_SEEDS is %q; want a seed such as 7, or a range such as 1-500", text)
	}
	return first, last
}

// judge fails the test with the first violation of each rule.
func judge(t *testing.T, p plan, h *history) {
	found := check(h)
	counts := map[rule]int{}
	for _, v := range found {
		counts[v.rule]++
	}
	t.Logf("seed %d: %s on %s: %d calls, %d runs of handlers", p.seed, p.style, p.transport.name+p.layout.String(), len(h.calls), len(h.runs))
	if len(found) > 0 {
		t.Log(p)
	}
	if flag.Lookup("test.artifacts").Value.String() == "true" {
		if err := os.WriteFile(filepath.Join(t.ArtifactDir(), "history.txt"), []byte(h.String()), 0o600); err != nil {
			t.Error(err)
		}
	}
	for _, v := range found {
		if count := counts[v.rule]; count > 0 {
			t.Errorf("seed %d breaks %s (%d times): %s\n%s", p.seed, v.rule, count, v.text, h.excerpt(v))
			delete(counts, v.rule)
		}
	}
}
