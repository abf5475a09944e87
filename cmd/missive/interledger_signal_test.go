//go:build unix

package main

import (
	"bufio"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestAConnectorSettlesWhenItsTerminalCloses(t *testing.T) {
	t.Setenv(adminPasswordVar, "root")
	t.Setenv(passwordVar, "root")
	eur, _ := startLedger(t, "eur")
	usd, _ := startLedger(t, "usd")
	// A child would inherit an ignored signal, as under nohup, but not a handled one.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	printed, stdout := clitest.Pipe(t)
	stdin, _ := clitest.Pipe(t)
	connector, stderr := clitest.Spawn(t, stdin, stdout, "connector", "--ledger", eur, "--ledger", usd, "--account", "admin", "--rate", "EUR/USD=1")
	stdout.Close()
	if line, err := bufio.NewReader(printed).ReadString('\n'); !strings.HasPrefix(line, "Connecting") {
		t.Fatalf("it printed %q, %v: %s", line, err, stderr)
	}
	connector.Process.Signal(syscall.SIGHUP)
	clitest.WantExit(t, connector, stderr, 0)
	stderr.Await(t, "settling the payments under way")
}
