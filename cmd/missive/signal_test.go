//go:build unix

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// spawn runs the command as a process of its own.
func spawn(t *testing.T, stdin, stdout *os.File, args ...string) (*exec.Cmd, *output) {
	cmd, stderr := exec.CommandContext(t.Context(), must(os.Executable()), args...), new(output)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return cmd, stderr
}

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func wantExit(t *testing.T, cmd *exec.Cmd, stderr *output, status int) {
	t.Helper()
	cmd.Wait()
	if cmd.ProcessState.ExitCode() != status {
		t.Errorf("%s: %v, want %d: %s", cmd.Args[1], cmd.ProcessState, status, stderr)
	}
}

func TestCtrlC(t *testing.T) {
	received, stdout := pipe(t)
	stdin, keyboard := pipe(t)
	listener, listenerErr := spawn(t, stdin, stdout, "listen")
	sender, senderErr := spawn(t, stdin, stdout, "send", listenerErr.await(t, "\n"))
	keyboard.WriteString("hello")
	buf := make([]byte, 10)
	if got := string(buf[:must(received.Read(buf))]); got != "hello" {
		t.Errorf("got %q", got)
	}
	sender.Process.Signal(os.Interrupt)
	wantExit(t, sender, senderErr, exitInterrupted)
	listener.Process.Signal(os.Interrupt)
	wantExit(t, listener, listenerErr, 0)
}

func TestClosedPipeIsReported(t *testing.T) {
	r, stdout := pipe(t)
	stdin, _ := pipe(t)
	listener, stderr := spawn(t, stdin, stdout, "listen")
	r.Close()
	execute(t, "lost", "send", stderr.await(t, "\n")).exits(exitFailure)
	wantExit(t, listener, stderr, exitFailure)
	if !strings.Contains(stderr.String(), "broken pipe") {
		t.Errorf("it says %q", stderr)
	}
}
