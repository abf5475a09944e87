package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/cmd/missive/internal/clitest"
)

func TestListenOnceEndsWithItsSender(t *testing.T) {
	lines := numberedLines(5000)
	for _, c := range []struct {
		name, input  string
		listen, send []string
	}{
		{"a file", string(randomBytes(3 << 20)), nil, []string{"send"}},
		{"nothing", "", nil, []string{"send"}},
		{"a request", "hello", nil, []string{"request"}},
		{"unordered", lines, nil, []string{"send", "--lines", "--unordered"}},
		{"unreliable", "one\n", nil, []string{"send", "--lines", "--unreliable"}},
		{"another protocol", lines, []string{"--protocol", "/x"}, []string{"send", "--protocol", "/x"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			clitest.OverEach(t, append(c.listen, "--once"), func(t *testing.T, listener *clitest.Invocation, addr string) {
				clitest.Execute(t, c.input, append(c.send, addr)...).Exits(0)
				if got := listener.Exits(0); len(got) != len(c.input) || c.name != "unordered" && got != c.input {
					t.Errorf("got %d bytes, which are not the %d sent", len(got), len(c.input))
				}
			})
		})
	}
}

// The listener's output is blocked until well after the sender has left.
func TestListenOnceWaitsForASlowOutput(t *testing.T) {
	data := numberedLines(100)
	output, stdout := io.Pipe()
	listener := clitest.Start(t, nil, stdout, "listen", "--once", "--protocol", "/x")
	clitest.Execute(t, data, "send", listener.Address(), "--protocol", "/x", "--lines").Exits(0)
	later := time.After(6 * time.Second) // past Limits.CloseTimeout
	t.Parallel()
	<-later
	got := new(clitest.Output)
	go io.Copy(got, output)
	listener.Exits(0)
	stdout.Close()
	got.Await(t, data)
}

// halfWay starts a send that has delivered its first bytes, and waits for more.
func halfWay(t *testing.T, listener *clitest.Invocation, args ...string) (sender *clitest.Invocation, finish func()) {
	stdin, w := clitest.Pipe(t)
	sender = clitest.Start(t, stdin, nil, append([]string{"send"}, args...)...)
	fmt.Fprint(w, "half")
	listener.Stdout.Await(t, "half")
	return sender, func() { w.Close() }
}

func TestListenOnceTakesOneSender(t *testing.T) {
	listener := clitest.Execute(t, "", "listen", "--once")
	first, finish := halfWay(t, listener, listener.Address())
	clitest.Execute(t, "other", "send", listener.Address()).Exits(1, "takes one sender")
	finish()
	first.Exits(0)
	if got := listener.Exits(0); got != "half" {
		t.Errorf("got %q", got)
	}
}

func TestListenSaysWhenASenderIsInterrupted(t *testing.T) {
	listener := clitest.Execute(t, "", "listen")
	clitest.Execute(t, "whole ", "send", listener.Address()).Exits(0)
	sender, _ := halfWay(t, listener, listener.Address())
	sender.Interrupt()
	sender.Exits(130)
	listener.Stderr.Await(t, "cut short")
	listener.Stop()
	if log := listener.Stderr.String(); strings.Count(log, "cut short") != 1 || !strings.Contains(log, "after 4 bytes") {
		t.Error(log)
	}
}

func TestListenSaysWhenItIsStoppedHalfWay(t *testing.T) {
	for flag, status := range map[string]int{"--echo": 0, "--once": 130} {
		listener := clitest.Execute(t, "", "listen", flag)
		_, finish := halfWay(t, listener, listener.Address())
		listener.Interrupt()
		listener.Exits(status, "cut short", "the listener was stopped")
		finish()
	}
	idle := clitest.Execute(t, "", "listen", "--once")
	idle.Address()
	idle.Interrupt()
	idle.Exits(130, "nothing was received")
}

// A killed sender says no goodbye, so each listener takes up to 20 s to miss its own. They wait beside other tests.
func TestListenSaysWhenASenderIsKilled(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	kill := func(transport string, flags ...string) *clitest.Invocation {
		listener := clitest.Execute(t, "", append([]string{"listen", "--once"}, flags...)...)
		stdin, w := clitest.Pipe(t)
		killed, _ := clitest.Spawn(t, stdin, nil, append([]string{"send", clitest.Only(listener.Address(), transport), "--key", key}, flags...)...)
		fmt.Fprint(w, "half")
		listener.Stdout.Await(t, "half")
		killed.Process.Kill()
		killed.Wait()
		return listener
	}
	listeners := []*clitest.Invocation{kill("/udp/"), kill("/tcp/"), kill("/udp/", "--protocol", "/x"), kill("/tcp/", "--protocol", "/x")}
	back := kill("/udp/")
	clitest.Execute(t, "again", "send", back.Address(), "--key", key).Exits(1)
	t.Parallel()
	for _, listener := range append(listeners, back) {
		if got := listener.Exits(1, "cut short", "after 4 bytes"); got != "half" {
			t.Errorf("got %q", got)
		}
	}
}
