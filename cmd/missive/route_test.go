package main

import (
	"strings"
	"testing"
)

func TestRoute(t *testing.T) {
	overEach(t, nil, func(t *testing.T, _ *invocation, addr string) {
		where, id, _ := strings.Cut(addr, "/p2p/")
		usual := execute(t, "", "route", addr).exits(0)
		for _, want := range []string{where, id, "noise", "provides: encrypted"} {
			if !strings.Contains(usual, want) {
				t.Errorf("no %q in:\n%s", want, usual)
			}
		}
		loose := execute(t, "", "route", addr, "--unreliable").exits(0)
		if strings.Contains(usual, "retransmit") != strings.Contains(addr, "/udp/") || strings.Contains(loose, "retransmit") {
			t.Errorf("only reliable messages over UDP need retransmit:\n%s\n%s", usual, loose)
		}
	})
}
