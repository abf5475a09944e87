package main

import (
	"encoding/json"
	"regexp"
	"slices"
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

func TestRouteShowsThePathsAndWhyOneIsInUse(t *testing.T) {
	relay := clitest.Execute(t, "", "relay")
	bob := clitest.Execute(t, "", "listen", "--relay", relay.Address()).Address()
	for addr, want := range map[string]string{
		strings.Split(bob, ",")[0]: `\npath +udp at /ip4/127.0.0.1/udp/\d+/noise, [\d.]+ ms: in use, because it answered first\n`,
		throughRelays(bob):         `\npath +udp at .*: in use, because it needs no relay\n`,
	} {
		if out := clitest.Execute(t, "", "route", addr).Exits(0); !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("want %s in:\n%s", want, out)
		}
	}

	type path struct {
		Addr, Transport, State, Reason string
		RTT                            float64 `json:"rtt_ms"`
	}
	var report struct {
		Peer, Addr, Route, Relayed string
		Paths                      []path
	}
	out := clitest.Execute(t, "", "route", throughRelays(bob), "--json").Exits(0)
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		t.Fatal(err)
	}
	isDirect := func(p path) bool { return p == path{report.Addr, "udp", "in_use", "direct", p.RTT} && p.RTT > 0 }
	if !strings.HasSuffix(bob, "/p2p/"+report.Peer) || !strings.HasPrefix(report.Route, "udp > ") || report.Relayed != "" || !slices.ContainsFunc(report.Paths, isDirect) {
		t.Error(out)
	}
}

func TestRouteListsThePathsThatAreNotInUse(t *testing.T) {
	var out strings.Builder
	at := ma.StringCast("/ip4/127.0.0.1/tcp/1")
	paths := []missive.Path{{Remote: at, Transport: "tcp", State: missive.PathStalled, Reason: "failover"}, {Remote: at, Transport: "relay", State: missive.PathOnTrial}}
	err := diagnostics.Explain(&out, missive.AddrOf("bob"), cli.DeliveryFlags{}, missive.Route{Remote: at, Paths: paths}, nil)
	if err != nil || !regexp.MustCompile(`\npath +tcp .*: stalled, because the one before stopped working\npath +relay .*: on trial\n`).MatchString(out.String()) {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestDemandingDatagrams(t *testing.T) {
	clitest.OverEach(t, nil, func(t *testing.T, listener *clitest.Invocation, addr string) {
		status, causes, want := 0, []string(nil), "hello"
		if strings.Contains(addr, "/tcp/") {
			status, causes, want = cli.ExitFailure, []string{"datagrams", "over tcp"}, ""
		}
		clitest.Execute(t, "", "route", addr, "--datagrams").Exits(status, causes...)
		clitest.Execute(t, "hello", "send", addr, "--datagrams").Exits(status, causes...)
		if got := listener.Stop(); got != want {
			t.Errorf("%q arrived", got)
		}
	})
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
