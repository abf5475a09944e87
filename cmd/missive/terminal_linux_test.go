package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// openTerminal returns a pseudo-terminal, and what it has been given to show.
func openTerminal(t *testing.T) (*os.File, *output) {
	control, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	t.Cleanup(func() { control.Close() })
	if err := unix.IoctlSetPointerInt(int(control.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(int(control.Fd()), unix.TIOCGPTN)))
	terminal, shown := must(os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0)), new(output)
	t.Cleanup(func() { terminal.Close() })
	go io.Copy(shown, control)
	return terminal, shown
}

func TestSendShowsProgressOnlyOnATerminal(t *testing.T) {
	args := []string{"send", execute(t, "", "listen").address(), tempFile(t, strings.Repeat("x", 1<<20))}
	piped := execute(t, "", args...)
	piped.exits(0)
	if piped.stderr.String() != "" {
		t.Errorf("with no terminal it wrote %q", &piped.stderr)
	}

	terminal, shown := openTerminal(t)
	root := newRootCommand()
	root.SetArgs(args)
	root.SetErr(terminal)
	if status := run(t.Context(), root); status != 0 {
		t.Fatalf("it exited with %d: %s", status, shown)
	}
	shown.await(t, "100%")
}

func TestListenEscapesForATerminal(t *testing.T) {
	terminal, shown := openTerminal(t)
	listener := start(t, nil, terminal, "listen")
	execute(t, "\x1b[2Jend", "send", listener.address()).exits(0)
	if got := shown.await(t, "end"); got != `\x1b[2Jend` {
		t.Errorf("the terminal got %q", got)
	}
	listener.stop()
}
