package main

import (
	"context"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// An output is what a process has written so far.
type output struct {
	mu      sync.Mutex
	text    strings.Builder
	written chan struct{}
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.written <- struct{}{}:
	default:
	}
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

var plannedPanic = regexp.MustCompile(`.*on purpose.*\n`)

// A process is a program that ends with its test, at the latest. If the test has failed,
// its standard error is shown.
type process struct {
	t              *testing.T
	name           string
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *output
	exited         chan struct{}
}

// start runs a program with more environment. Its output goes to stdout, if that is not nil.
func start(t *testing.T, name string, stdout io.Writer, env []string, program string, args ...string) *process {
	t.Helper()
	// When go test runs out of time it cleans nothing up.
	ctx, cancel := t.Context(), func() {}
	if deadline, ok := t.Deadline(); ok {
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-5*time.Second))
	}
	p := &process{
		t: t, name: name, cmd: exec.CommandContext(ctx, program, args...), exited: make(chan struct{}),
		stdout: &output{written: make(chan struct{}, 1)}, stderr: &output{written: make(chan struct{}, 1)},
	}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append(os.Environ(), env...), p.stdout, p.stderr
	if stdout != nil {
		p.cmd.Stdout = stdout
	}
	t.Cleanup(cancel)
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	check(t, err)
	check(t, p.cmd.Start())
	go func() {
		p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		<-p.exited
		if text := plannedPanic.ReplaceAllString(p.stderr.String(), ""); t.Failed() && text != "" {
			t.Logf("standard error of %s:\n%s", p.name, text)
		}
	})
	return p
}

// start runs the missive command. Leading arguments such as NAME=VALUE are its environment.
func (v version) start(t *testing.T, args ...string) *process {
	t.Helper()
	var env []string
	for strings.Contains(args[0], "=") {
		env, args = append(env, args[0]), args[1:]
	}
	return start(t, v.name+" missive "+strings.Join(args, " "), nil, env, v.command, args...)
}

// run is start for a command that ends by itself, and must succeed. It returns the output.
func (v version) run(t *testing.T, args ...string) string {
	t.Helper()
	return v.start(t, args...).exits(0)
}

// await waits for one of the process's outputs to contain text, and returns all of it.
func (p *process) await(o *output, text string) string {
	p.t.Helper()
	timeout := time.After(waitLimit)
	for ended := false; !strings.Contains(o.String(), text); {
		if ended {
			p.t.Fatalf("%s did not print %.200q, but %.500q", p.name, text, o)
		}
		select {
		case <-o.written:
		case <-p.exited:
			ended = true
		case <-timeout:
			ended = true
		}
	}
	return o.String()
}

// address returns the first line of standard error, where a command says where it listens.
func (p *process) address() string {
	p.t.Helper()
	line, _, _ := strings.Cut(p.await(p.stderr, "\n"), "\n")
	if !strings.Contains(line, "127.0.0.1") || strings.Contains(line, " ") {
		p.t.Fatalf("%s printed no address", p.name)
	}
	return line
}

// exits ends the process's input, waits for the given status, and returns the output.
func (p *process) exits(status int) string {
	p.t.Helper()
	p.stdin.Close()
	select {
	case <-p.exited:
	case <-time.After(waitLimit):
		p.t.Fatalf("%s is still running", p.name)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s ended with status %d, want %d", p.name, got, status)
	}
	return p.stdout.String()
}

// stop is Ctrl-C, after which the command must succeed. It returns the output.
func (p *process) stop() string {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(os.Interrupt))
	return p.exits(0)
}

func (p *process) kill() {
	p.t.Helper()
	check(p.t, p.cmd.Process.Kill())
	p.exits(-1)
}

// A remote is a running [Peer].
type remote struct {
	*process
	rpc  *rpc.Client
	addr string
	id   peer.ID
}

func (v version) startPeer(t *testing.T, settings Settings, env ...string) *remote {
	t.Helper()
	replies, stdout := io.Pipe()
	p := start(t, v.name+" peer", stdout, env, v.peer)
	go func() {
		<-p.exited
		stdout.Close()
	}()
	r := &remote{process: p, rpc: jsonrpc.NewClient(duplex{replies, p.stdin})}
	r.call("Start", settings, &r.addr)
	addr, err := missive.ParseAddr(r.addr)
	check(t, err)
	r.id = addr.ID()
	return r
}

// try calls a method of [Peer].
func (r *remote) try(method string, argument, result any) error {
	select {
	case call := <-r.rpc.Go("Peer."+method, argument, result, nil).Done:
		return call.Error
	case <-time.After(2 * waitLimit):
		return context.DeadlineExceeded
	}
}

func (r *remote) call(method string, argument, result any) {
	r.t.Helper()
	if err := r.try(method, argument, result); err != nil {
		r.t.Fatalf("%s: %s: %v", r.name, method, err)
	}
}

// do calls a method that has no result.
func (r *remote) do(method string, argument any) {
	r.t.Helper()
	r.call(method, argument, new(None))
}

// run has the peer run a scenario.
func (r *remote) run(scenario, to string) {
	r.t.Helper()
	if err := r.try("Run", Call{scenario, to}, new(None)); err != nil {
		r.t.Fatalf("%s, called by the %s: %v", scenario, r.name, err)
	}
}

func (r *remote) noted(q Query) (entries []string) {
	r.t.Helper()
	r.call("Await", q, &entries)
	return entries
}

// wantNoted waits for a topic of the peer's journal, which must hold just these entries.
func (r *remote) wantNoted(topic string, want ...string) {
	r.t.Helper()
	if err := wantEntries(r.noted(Query{Topic: topic, Count: len(want)}), want); err != nil {
		r.t.Fatalf("%s: %s: %v", r.name, topic, err)
	}
}
