package main

import (
	"regexp"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/cmd/missive/internal/diagnostics"
)

func TestRoute(t *testing.T) {
	clitest.OverEach(t, nil, func(t *testing.T, _ *clitest.Invocation, addr string) {
		where, id, _ := strings.Cut(addr, "/p2p/")
		usual := clitest.Execute(t, "", "route", addr).Exits(0)
		for _, want := range []string{where, id, "noise", "provides: encrypted"} {
			if !strings.Contains(usual, want) {
				t.Errorf("no %q in:\n%s", want, usual)
			}
		}
		loose := clitest.Execute(t, "", "route", addr, "--unreliable").Exits(0)
		if strings.Contains(usual, "retransmit") != strings.Contains(addr, "/udp/") || strings.Contains(loose, "retransmit") {
			t.Errorf("only reliable messages over UDP need retransmit:\n%s\n%s", usual, loose)
		}
	})
}

func TestRouteSaysWhyItStaysOnARelay(t *testing.T) {
	relay := clitest.Must(missive.ParseAddr(clitest.Execute(t, "", "relay").Address()))
	bob := clitest.Must(missive.New(missive.Config{NoHolePunching: true}))
	defer bob.Close()
	if err := bob.Reserve(t.Context(), relay); err != nil {
		t.Fatal(err)
	}
	out := clitest.Execute(t, "", "route", bob.Addr().String()).Exits(0)
	if !regexp.MustCompile(`(?s)\nrelayed +[^\n]*does not punch.*\nroute +relay > `).MatchString(out) {
		t.Error(out)
	}
}

func TestOnlyAGivenAddressIsSaidToHaveWon(t *testing.T) {
	first, second, punched := ma.StringCast("/ip4/127.0.0.1/tcp/1"), ma.StringCast("/ip4/127.0.0.1/tcp/2"), ma.StringCast("/ip4/127.0.0.1/tcp/3")
	for won, remote := range map[bool]ma.Multiaddr{true: second, false: punched} {
		var out strings.Builder
		err := diagnostics.Explain(&out, missive.AddrOf("bob", first, second), cli.DeliveryFlags{}, missive.Route{Remote: remote}, nil)
		if err != nil || strings.Contains(out.String(), "the first to answer") != won {
			t.Errorf("%v: %s", err, &out)
		}
	}
}
