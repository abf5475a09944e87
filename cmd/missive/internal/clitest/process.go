package clitest

import (
	"os"
	"os/exec"
	"testing"
)

// asCommand, in the environment, makes the test binary run the command in place of its tests.
const asCommand = "MISSIVE_TEST_AS_COMMAND"

// Environ returns the environment in which the test binary acts as the command.
func Environ() []string { return append(os.Environ(), asCommand+"=1") }

// Spawn runs the command as a process of its own.
func Spawn(t *testing.T, stdin, stdout *os.File, args ...string) (*exec.Cmd, *Output) {
	cmd, stderr := exec.CommandContext(t.Context(), Must(os.Executable()), args...), new(Output)
	cmd.Env = Environ()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return cmd, stderr
}

// Pipe returns a pipe that is closed when the test ends.
func Pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// WantExit waits for a spawned command, and checks its exit status.
func WantExit(t *testing.T, cmd *exec.Cmd, stderr *Output, status int) {
	t.Helper()
	_ = cmd.Wait() // the status says how it ended
	if cmd.ProcessState.ExitCode() != status {
		t.Errorf("%s: %v, want %d: %s", cmd.Args[1], cmd.ProcessState, status, stderr)
	}
}
