package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
)

// asCommand, in the environment, makes the test binary run main instead.
const asCommand = "MISSIVE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// An output is a stream that a test may read while a command writes it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// await waits until the output holds text, and returns all of it.
func (o *output) await(t *testing.T, text string) string {
	t.Helper()
	for start := time.Now(); !strings.Contains(o.String(), text); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("no %q in %.500q", text, o.String())
		}
	}
	return o.String()
}

// An invocation is one run of the command, in this process.
type invocation struct {
	t              *testing.T
	args           []string
	stdout, stderr output
	interrupt      func()
	done           chan struct{}
	status         int
}

// start runs the command in the background. A nil stdout is the invocation's own.
func start(t *testing.T, stdin io.Reader, stdout io.Writer, args ...string) *invocation {
	ctx, cancel := context.WithCancel(t.Context())
	c := &invocation{t: t, args: args, interrupt: cancel, done: make(chan struct{})}
	if stdout == nil {
		stdout = &c.stdout
	}
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(&c.stderr)
	go func() {
		defer close(c.done)
		c.status = run(ctx, root)
	}()
	t.Cleanup(func() { <-c.done })
	return c
}

func execute(t *testing.T, stdin string, args ...string) *invocation {
	return start(t, strings.NewReader(stdin), nil, args...)
}

// exits waits for the command to end with a status and with each cause on
// standard error, and returns its standard output.
func (c *invocation) exits(status int, causes ...string) string {
	c.t.Helper()
	select {
	case <-c.done:
	case <-time.After(2 * time.Minute):
		c.t.Fatalf("missive %.200q is still running", c.args)
	}
	if c.status != status {
		c.t.Fatalf("missive %.200q exited with %d, want %d: %s", c.args, c.status, status, &c.stderr)
	}
	for _, cause := range causes {
		if !strings.Contains(c.stderr.String(), cause) {
			c.t.Fatalf("missive %.200q does not say %q: %s", c.args, cause, &c.stderr)
		}
	}
	return c.stdout.String()
}

// address returns what a listening command printed first.
func (c *invocation) address() string {
	c.t.Helper()
	line, _, _ := strings.Cut(c.stderr.await(c.t, "\n"), "\n")
	if _, err := missive.ParseAddr(line); err != nil {
		c.t.Fatalf("%q: %v", line, err)
	}
	return line
}

// stop is Ctrl-C to a listening command.
func (c *invocation) stop() string {
	c.t.Helper()
	c.interrupt()
	return c.exits(0)
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryCommandHasHelp(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		help := execute(t, "", cmd.Name(), "--help").exits(0)
		if cmd.Short == "" || !strings.Contains(help, "missive "+cmd.Name()) {
			t.Errorf("%s has no help: %s", cmd.Name(), help)
		}
	}
}

func TestVersion(t *testing.T) {
	command, flag := execute(t, "", "version").exits(0), execute(t, "", "--version").exits(0)
	if command != flag || !strings.HasPrefix(command, "missive version ") || !strings.Contains(command, runtime.Version()) {
		t.Errorf("got %q and %q", command, flag)
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if script := execute(t, "", "completion", shell).exits(0); !strings.Contains(script, shell+" completion") {
			t.Errorf("%s: %.200q", shell, script)
		}
	}
}

func TestMistakesNameTheirCause(t *testing.T) {
	const id = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	const addr = "/ip4/127.0.0.1/tcp/1/p2p/" + id // never dialled
	for _, c := range []struct {
		status int
		cause  string
		args   []string
	}{
		{exitUsage, "unknown command", []string{"sned"}},
		{exitUsage, `unknown command "tcsh"`, []string{"completion", "tcsh"}},
		{exitUsage, "unknown flag", []string{"listen", "--port", "1"}},
		{exitUsage, "missive send --help", []string{"send"}},
		{exitUsage, "need --lines", []string{"send", addr, "--unreliable"}},
		{exitUsage, "need --lines", []string{"send", addr, "--unordered"}},
		{exitUsage, "/p2p/", []string{"send", "/ip4/127.0.0.1/tcp/1"}},
		{exitUsage, "/p2p/", []string{"route", "127.0.0.1:1"}},
		{exitUsage, "not where", []string{"request", "/p2p/" + id}},
		{exitUsage, "--allow is empty", []string{"listen", "--allow", ""}},
		{exitUsage, "not a peer id", []string{"listen", "--allow", "alice"}},
		{exitUsage, "--addr is empty", []string{"listen", "--addr", " "}},
		{exitUsage, "--key is empty", []string{"listen", "--key", ""}},
		{exitUsage, "a name is", []string{"listen", "--protocol", ""}},
		{exitUsage, "such as 500ms", []string{"ping", addr, "--timeout", "5"}},
		{exitUsage, "above zero", []string{"request", addr, "--timeout", "0s"}},
		{exitUsage, "--upload has no effect", []string{"perf", "--serve", "--upload", "1MB"}},
		{exitUsage, "--allow has no effect", []string{"perf", addr, "--allow", id}},
		{exitUsage, "needs --key", []string{"id"}},
		{exitFailure, "127.0.0.1:99999", []string{"listen", "--addr", "127.0.0.1:99999"}},
		{exitFailure, "is a directory", []string{"send", addr, t.TempDir()}},
		{exitFailure, "missing.txt", []string{"demo", "missing.txt"}},
	} {
		execute(t, "", c.args...).exits(c.status, c.cause)
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext é 日本 \ufffd\r\n": "plain\ttext é 日本 \ufffd\r\n",
		"\x1b]0;title\a":              `\x1b]0;title\a`,
		"over\rwrite\b":               `over\rwrite\b`,
		"\x9b\u009b\u202e":            `\x9b\u009b\u202e`,
	} {
		if got := printable(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
