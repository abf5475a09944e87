package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

// openTerminal returns a pseudo-terminal, and what it has been given to show.
func openTerminal(t *testing.T) (*os.File, *clitest.Output) {
	control, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	t.Cleanup(func() { control.Close() })
	if err := unix.IoctlSetPointerInt(int(control.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprint("/dev/pts/", clitest.Must(unix.IoctlGetUint32(int(control.Fd()), unix.TIOCGPTN)))
	terminal, shown := clitest.Must(os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0)), new(clitest.Output)
	t.Cleanup(func() { terminal.Close() })
	go io.Copy(shown, control)
	return terminal, shown
}

func TestSendShowsProgressOnlyOnATerminal(t *testing.T) {
	args := []string{"send", clitest.Execute(t, "", "listen").Address(), clitest.TempFile(t, strings.Repeat("x", 1<<20))}
	piped := clitest.Execute(t, "", args...)
	piped.Exits(0)
	if piped.Stderr.String() != "" {
		t.Errorf("with no terminal it wrote %q", &piped.Stderr)
	}

	terminal, shown := openTerminal(t)
	root := newRootCommand()
	root.SetErr(terminal)
	if status := cli.Run(t.Context(), root, args); status != 0 {
		t.Fatalf("it exited with %d: %s", status, shown)
	}
	shown.Await(t, "100%")
}

func TestListenEscapesForATerminal(t *testing.T) {
	terminal, shown := openTerminal(t)
	listener := clitest.Start(t, nil, terminal, "listen")
	clitest.Execute(t, "\x1b[2Jend", "send", listener.Address()).Exits(0)
	if got := shown.Await(t, "end"); got != `\x1b[2Jend` {
		t.Errorf("the terminal got %q", got)
	}
	listener.Stop()
}
