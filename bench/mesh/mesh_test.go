package main

import (
	"strings"
	"testing"
	"time"
)

func TestEveryWayReachesEveryNode(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), options{nodes: 3, size: 64, rounds: 1, warmup: 100 * time.Millisecond}, &out); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"Missive broadcast", "Missive gossip", "memberlist"} {
		if !strings.Contains(out.String(), "| "+name) {
			t.Errorf("no row for %s in %s", name, &out)
		}
	}
}
