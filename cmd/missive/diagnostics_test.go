package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/cmd/missive/internal/diagnostics"
)

func decodeReport[R any](t *testing.T, args ...string) (report R) {
	t.Helper()
	if err := json.Unmarshal([]byte(clitest.Execute(t, "", append(args, "--json")...).Exits(0)), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestProbingALibp2pHost(t *testing.T) {
	const agent = "evil\x1b[2J\u009b\npeer  forged"
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.UserAgent(agent), libp2p.DisableRelay())
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	addr := h.Addrs()[0].String() + "/p2p/" + h.ID().String()

	pings := decodeReport[diagnostics.PingReport](t, "ping", addr, "--count", "50", "--interval", "0")
	if len(pings.RTTs) != 50 || pings.Min <= 0 || pings.Mean > pings.Max || !strings.Contains(pings.Route, "yamux") {
		t.Errorf("%+v", pings)
	}
	if text := clitest.Execute(t, "", "ping", addr, "-c", "1").Exits(0); !strings.Contains(text, "1 answered") {
		t.Error(text)
	}

	info := decodeReport[diagnostics.IdentifyReport](t, "identify", addr)
	if info.Agent != agent || info.KeyType != "Ed25519" || !slices.Contains(info.Protocols, "/ipfs/ping/1.0.0") || len(info.ListenAddrs) != 1 {
		t.Errorf("%+v", info)
	}
	for _, format := range []string{"--json=false", "--json"} {
		if text := clitest.Execute(t, "", "identify", addr, format).Exits(0); strings.ContainsAny(text, "\x1b\u009b") || strings.Contains(text, "\npeer") {
			t.Errorf("the peer's text did not stay text: %q", text)
		}
	}
	clitest.Execute(t, "", "perf", addr).Exits(cli.ExitFailure, "does not serve", "perf --serve")
}

func TestPerf(t *testing.T) {
	server := clitest.Start(t, nil, nil, "perf", "--serve")
	defer server.Stop()
	for addr := range strings.SplitSeq(server.Address(), ",") {
		report := decodeReport[diagnostics.PerfReport](t, "perf", addr, "--upload", "1 MiB", "--download", "300kB")
		if report.Upload.Bytes != 1<<20 || report.Download.Bytes != 300_000 || report.Download.Rate <= 0 {
			t.Errorf("%+v", report)
		}
		clitest.Execute(t, "", "ping", addr, "-c", "1").Exits(0)
		clitest.Execute(t, "", "identify", addr).Exits(0)
	}

	listener := clitest.Start(t, nil, nil, "listen")
	defer listener.Stop()
	clitest.Execute(t, "", "perf", listener.Address()).Exits(cli.ExitFailure, "does not serve")
	clitest.Execute(t, "", "perf").Exits(cli.ExitUsage, "ADDR or --serve")
	clitest.Execute(t, "", "perf", listener.Address(), "--upload", "lots").Exits(cli.ExitUsage, "not a size")
	clitest.Execute(t, "", "ping", listener.Address(), "--count", "0").Exits(cli.ExitUsage, "--count")
}

// Scripts depend on these names. Add to them, and change none.
func TestJSONKeys(t *testing.T) {
	addr := clitest.Execute(t, "", "perf", "--serve").Address()
	keys := func(object map[string]any) string { return strings.Join(slices.Sorted(maps.Keys(object)), " ") }
	perf := decodeReport[map[string]any](t, "perf", addr, "--upload", "1", "--download", "1")
	for got, want := range map[string]string{
		keys(decodeReport[map[string]any](t, "ping", addr, "-c", "1")): "addr max_ms mean_ms min_ms peer route rtts_ms",
		keys(decodeReport[map[string]any](t, "identify", addr)):        "agent key_type listen_addrs observed_addr peer protocols signed_record",
		keys(perf):                            "addr download peer route upload",
		keys(perf["upload"].(map[string]any)): "bits_per_second bytes seconds",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
