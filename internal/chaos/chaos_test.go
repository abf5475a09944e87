package chaos

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var (
	virtualTiming = timing{slack: 0, grace: time.Minute, patience: 2 * time.Minute, quiet: 5 * time.Second}
)

func TestVirtualTime(t *testing.T) {
	first, last := seeds(t, defaultSeeds)
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			p := newPlan(seed, false)
			synctest.Test(t, func(t *testing.T) { judge(t, p, play(t, p, virtualTiming, newSimulated)) })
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
	t.Logf("%v\n%d calls, %d runs of handlers", p, len(h.calls), len(h.runs))
	for _, v := range found {
		if count := counts[v.rule]; count > 0 {
			t.Errorf("seed %d breaks %s (%d times): %s\n%s", p.seed, v.rule, count, v.text, h.excerpt(v))
			delete(counts, v.rule)
		}
	}
}
