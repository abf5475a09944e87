// Package clitest runs commands for tests, in the test's process or in one of their own.
//
// The tests that drive the command line are together in cmd/missive, a file or two for each
// subject, since every test binary that links a node takes a second to build.
package clitest

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
)

// newRoot makes the command that the tests of this binary run.
var newRoot func() *cobra.Command

// Main is the body of a TestMain. It sets the command that the tests run.
func Main(m *testing.M, root func() *cobra.Command) {
	if os.Getenv(asCommand) != "" {
		cli.Main(root())
	}
	newRoot = root
	os.Exit(m.Run())
}

// An Invocation is one run of the command, in this process.
type Invocation struct {
	t              *testing.T
	args           []string
	Stdout, Stderr Output
	Interrupt      func() // acts as Ctrl-C
	done           chan struct{}
	status         int
}

// Start runs the command in the background. A nil stdout is the invocation's own.
func Start(t *testing.T, stdin io.Reader, stdout io.Writer, args ...string) *Invocation {
	ctx, cancel := context.WithCancel(t.Context())
	c := &Invocation{t: t, args: args, Interrupt: cancel, done: make(chan struct{})}
	if stdout == nil {
		stdout = &c.Stdout
	}
	root := newRoot()
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(&c.Stderr)
	go func() {
		defer close(c.done)
		c.status = cli.Run(ctx, root, args)
	}()
	t.Cleanup(func() { <-c.done })
	return c
}

// Execute is [Start] with a text as standard input.
func Execute(t *testing.T, stdin string, args ...string) *Invocation {
	return Start(t, strings.NewReader(stdin), nil, args...)
}

// Exits waits for the command to end with a status and with each cause on
// standard error, and returns its standard output.
func (c *Invocation) Exits(status int, causes ...string) string {
	c.t.Helper()
	select {
	case <-c.done:
	case <-time.After(2 * time.Minute):
		c.t.Fatalf("missive %.200q is still running", c.args)
	}
	if c.status != status {
		c.t.Fatalf("missive %.200q exited with %d, want %d: %s", c.args, c.status, status, &c.Stderr)
	}
	for _, cause := range causes {
		if !strings.Contains(c.Stderr.String(), cause) {
			c.t.Fatalf("missive %.200q does not say %q: %s", c.args, cause, &c.Stderr)
		}
	}
	return c.Stdout.String()
}

// Address returns what a listening command printed first.
func (c *Invocation) Address() string {
	c.t.Helper()
	line, _, _ := strings.Cut(c.Stderr.Await(c.t, "\n"), "\n")
	if _, err := missive.ParseAddr(line); err != nil {
		c.t.Fatalf("%q: %v", line, err)
	}
	return line
}

// Stop is Ctrl-C to a listening command.
func (c *Invocation) Stop() string {
	c.t.Helper()
	c.Interrupt()
	return c.Exits(0)
}

// OverEach runs a test with a fresh "missive listen", over each transport in turn.
func OverEach(t *testing.T, flags []string, test func(t *testing.T, listener *Invocation, addr string)) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			listener := Execute(t, "", append([]string{"listen"}, flags...)...)
			test(t, listener, Only(listener.Address(), "/"+transport+"/"))
		})
	}
}
