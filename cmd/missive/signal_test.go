//go:build unix

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestCtrlC(t *testing.T) {
	received, stdout := clitest.Pipe(t)
	stdin, keyboard := clitest.Pipe(t)
	listener, listenerErr := clitest.Spawn(t, stdin, stdout, "listen")
	sender, senderErr := clitest.Spawn(t, stdin, stdout, "send", listenerErr.Await(t, "\n"))
	keyboard.WriteString("hello")
	buf := make([]byte, 10)
	if got := string(buf[:clitest.Must(received.Read(buf))]); got != "hello" {
		t.Errorf("got %q", got)
	}
	sender.Process.Signal(os.Interrupt)
	clitest.WantExit(t, sender, senderErr, cli.ExitInterrupted)
	listener.Process.Signal(os.Interrupt)
	clitest.WantExit(t, listener, listenerErr, 0)
}

func TestClosedPipeIsReported(t *testing.T) {
	r, stdout := clitest.Pipe(t)
	stdin, _ := clitest.Pipe(t)
	listener, stderr := clitest.Spawn(t, stdin, stdout, "listen")
	r.Close()
	clitest.Execute(t, "lost", "send", stderr.Await(t, "\n")).Exits(cli.ExitFailure)
	clitest.WantExit(t, listener, stderr, cli.ExitFailure)
	if !strings.Contains(stderr.String(), "broken pipe") {
		t.Errorf("it says %q", stderr)
	}
}
