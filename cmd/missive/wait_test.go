package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

// An absentee is a command that has run, and can run again with the same key and port.
type absentee struct{ key, listen, id, addr string }

func newAbsentee(t *testing.T) absentee {
	a := absentee{key: filepath.Join(t.TempDir(), "key")}
	first := clitest.Execute(t, "", "listen", "--key", a.key, "--addr", "/ip4/127.0.0.1/tcp/0")
	a.addr = first.Address()
	first.Stop()
	a.listen, a.id, _ = strings.Cut(a.addr, "/p2p/")
	return a
}

func (a absentee) start(t *testing.T, args ...string) *clitest.Invocation {
	return clitest.Execute(t, "", append(args, "--key", a.key, "--addr", a.listen)...)
}

func TestWaitForATunnelAndItsRelay(t *testing.T) {
	t.Parallel()
	relay, server, client := newAbsentee(t), newAbsentee(t), newAbsentee(t)
	connect := []string{"tunnel", "connect", relay.addr + "/p2p-circuit/p2p/" + server.id, "--key", client.key}
	clitest.Execute(t, "", connect...).Exits(cli.ExitFailure, "refused")
	connecting := clitest.Execute(t, "", append(connect, "--wait")...)
	connecting.Stderr.Await(t, "Waiting for the peer: ")
	listening := clitest.Execute(t, "", "listen", "--relay", relay.addr, "--wait")
	listening.Stderr.Await(t, "Waiting for a relay: ")

	relay.start(t, "relay")
	listening.Stderr.Await(t, "/p2p-circuit/")
	unreserved := clitest.Execute(t, "", append(connect, "--wait")...)
	unreserved.Stderr.Await(t, "no reservation")
	unreserved.Interrupt()
	unreserved.Exits(cli.ExitInterrupted)

	server.start(t, "tunnel", "serve", "9", "--allow", client.id, "--relay", relay.addr, "--wait")
	connecting.Stderr.Await(t, "\n127.0.0.1:")
	connecting.Stop()
	listening.Stop()
	if said := listening.Stderr.String(); regexp.MustCompile("No reservation|Reserved at").MatchString(said) {
		t.Errorf("the wait was reported again once it was over: %s", said)
	}
}

func TestWaitForAMesh(t *testing.T) {
	t.Parallel()
	seed, other := newAbsentee(t), newAbsentee(t)
	stranger := clitest.Execute(t, "", "listen").Address()
	joining := clitest.Execute(t, "", "mesh", "--join", seed.addr, "--join", other.addr, "--join", stranger, "--wait", "set", "k", "v")
	joining.Stderr.Await(t, "Waiting for a member: ")
	seed.start(t, "mesh")
	joining.Exits(0)
}

func TestWaitForALedger(t *testing.T) {
	t.Setenv("MISSIVE_PASSWORD", "secret")
	ledger := newAbsentee(t)
	url := "127.0.0.1:" + filepath.Base(ledger.listen)
	for _, args := range [][]string{{"receive", "--ledger", ledger.addr, "--amount", "1"}, {"connector", "--ledger", url, "--ledger", url}} {
		waiting := clitest.Execute(t, "", append(args, "--account", "a", "--wait")...)
		waiting.Stderr.Await(t, " ledger: ")
		waiting.Interrupt()
		waiting.Exits(cli.ExitInterrupted, "Waiting for ")
	}
}

func TestWaitEndsAtAPermanentError(t *testing.T) {
	t.Parallel()
	other := newAbsentee(t)
	server := clitest.Execute(t, "", "tunnel", "serve", "9", "--allow", other.id).Address()
	at, _, _ := strings.Cut(clitest.Only(server, "/tcp/"), "/p2p/")
	key := filepath.Join(t.TempDir(), "key")
	for cause, args := range map[string][]string{
		"allow list":       {"tunnel", "connect", server, "--key", key},
		"wrong peer":       {"tunnel", "connect", at + "/p2p/" + other.id + "," + other.addr, "--key", key},
		"no transport":     {"tunnel", "connect", "/ip4/127.0.0.1/sctp/9/p2p/" + other.id, "--key", key},
		"does not serve":   {"listen", "--relay", server, "--key", other.key},
		"join ":            {"mesh", "--join", server},
		"no relay gave a ": {"listen", "--relay", server},
	} {
		clitest.Execute(t, "", append(args, "--wait")...).Exits(cli.ExitFailure, cause)
	}
}
