package missive_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestRootPackageLinksLittle(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	if !strings.Contains(string(out), "go-libp2p/core/peer\n") {
		t.Fatalf("not a list of the dependencies: %.200s", out)
	}
	heavy := regexp.MustCompile(`(?m)^.*(go-libp2p$|go-libp2p/p2p/(host|net/swarm|transport|protocol)|database/sql|sqlite|pgx|pion/|webrtc|webtransport|http3|prometheus|go\.uber\.org/fx|zeroconf|mdns|portmap|autonat|upnp|nat-pmp|ssdp|/acme).*$`)
	if found := heavy.FindAllString(string(out), -1); len(found) > 0 {
		t.Errorf("the root package links %q", found)
	}
}
