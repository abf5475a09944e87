package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

const pipeProtocol = "/missive/pipe/1"

// serve starts a node that is not the command, and returns its address.
func serve(t *testing.T, protocol string, handler func(context.Context, *missive.Message) error) string {
	node := clitest.Must(missive.Listen("127.0.0.1:0"))
	t.Cleanup(func() { node.Close() })
	node.Handle(protocol, handler)
	return node.Addr().String()
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func numberedLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "%06d\n", i)
	}
	return b.String()
}

func TestSendIsWrittenOutBeforeItExits(t *testing.T) {
	large := string(randomBytes(missive.MaxMessageSize)) + "and more than any one message"
	file := clitest.TempFile(t, large)
	clitest.OverEach(t, nil, func(t *testing.T, listener *clitest.Invocation, addr string) {
		clitest.Execute(t, "", "send", addr, file).Exits(0)
		clitest.Execute(t, "", "send", addr).Exits(0)
		clitest.Execute(t, "\x1b[0m\x00", "send", addr, "-").Exits(0)
		clitest.Execute(t, "a\r\n\nb", "send", addr, "--lines").Exits(0)
		if got, want := listener.Stdout.String(), large+"\x1b[0m\x00a\r\n\nb"; got != want {
			t.Errorf("got %d bytes, want %d, or they differ", len(got), len(want))
		}
		listener.Stop()
	})
}

func TestSendLines(t *testing.T) {
	text := numberedLines(20_000)
	sorted := func(s string) []string { return slices.Sorted(strings.Lines(s)) }
	clitest.OverEach(t, nil, func(t *testing.T, listener *clitest.Invocation, addr string) {
		clitest.Execute(t, strings.TrimSpace(text), "send", addr, "--lines", "--unordered").Exits(0)
		if got := sorted(listener.Stop()); !slices.Equal(got, sorted(text)) {
			t.Errorf("got %d lines, or the wrong ones", len(got))
		}
	})
	clitest.OverEach(t, nil, func(t *testing.T, listener *clitest.Invocation, addr string) {
		clitest.Execute(t, numberedLines(100), "send", addr, "--lines", "--unreliable").Exits(0)
		if got := listener.Stdout.Await(t, "000099\n"); got != numberedLines(100) {
			t.Errorf("got %q", got)
		}
	})
}

func TestSendDoesNotWaitForMoreInput(t *testing.T) {
	for _, flags := range [][]string{nil, {"--lines"}} {
		listener := clitest.Execute(t, "", "listen")
		r, w := io.Pipe()
		sender := clitest.Start(t, r, nil, append([]string{"send", listener.Address()}, flags...)...)
		fmt.Fprintln(w, "typed")
		listener.Stdout.Await(t, "typed\n")
		sender.Interrupt()
		sender.Exits(cli.ExitInterrupted, "interrupted")
		w.Close()
	}
}

func TestSendIsNotSplitOverARestart(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	first := clitest.Execute(t, "", "listen", "--key", key, "--addr", "/ip4/127.0.0.1/tcp/0")
	r, w := io.Pipe()
	sender := clitest.Start(t, r, nil, "send", first.Address())
	fmt.Fprint(w, "first half")
	first.Stdout.Await(t, "first half")
	first.Stop()
	where, _, _ := strings.Cut(first.Address(), "/p2p/")
	second := clitest.Execute(t, "", "listen", "--key", key, "--addr", where)
	second.Address()
	fmt.Fprint(w, "second half")
	w.Close()
	sender.Exits(cli.ExitFailure, "closed")
	if got := second.Stop(); got != "" {
		t.Errorf("the second listener got %q", got)
	}
}

func TestSendFailsOnceAKilledListenerIsBack(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	written, stdout := clitest.Pipe(t)
	first, stderr := clitest.Spawn(t, nil, stdout, "listen", "--key", key, "--addr", "/ip4/127.0.0.1/tcp/0")
	addr := strings.TrimSpace(stderr.Await(t, "\n"))
	r, w := io.Pipe()
	sender := clitest.Start(t, r, nil, "send", addr)
	fmt.Fprint(w, "first half")
	clitest.Must(written.Read(make([]byte, 1)))
	first.Process.Kill()
	first.Wait()
	fmt.Fprint(w, "second half")
	w.Close()
	where, _, _ := strings.Cut(addr, "/p2p/")
	second := clitest.Execute(t, "", "listen", "--key", key, "--addr", where)
	sender.Exits(cli.ExitFailure)
	if said := sender.Stderr.String(); strings.Contains(said, missive.ErrTimeout.Error()) {
		t.Errorf("it did not notice the restart: %s", said)
	}
	if got := second.Stop(); got != "" {
		t.Errorf("the second listener got %q", got)
	}
}

func TestListenOutlivesAKilledSender(t *testing.T) {
	clitest.OverEach(t, nil, func(t *testing.T, listener *clitest.Invocation, addr string) {
		key := filepath.Join(t.TempDir(), "key")
		stdin, w := clitest.Pipe(t)
		killed, _ := clitest.Spawn(t, stdin, nil, "send", addr, "--key", key)
		fmt.Fprint(w, "one ")
		listener.Stdout.Await(t, "one ")
		killed.Process.Kill()
		killed.Wait()
		clitest.Execute(t, "two", "send", addr, "--key", key).Exits(0)
		if got := listener.Stop(); got != "one two" {
			t.Errorf("the listener got %q", got)
		}
	})
}

func TestOversizedInput(t *testing.T) {
	addr := clitest.Execute(t, "", "listen").Address()
	huge := strings.Repeat("x", missive.MaxMessageSize+1)
	clitest.Execute(t, "ok\n"+huge[:1<<17], "send", addr, "--lines", "--unreliable").Exits(cli.ExitFailure, "line 2")
	clitest.Execute(t, "ok\n"+huge, "send", addr, "--lines").Exits(cli.ExitFailure, "line 2", "16 MiB")
	clitest.Execute(t, huge, "request", addr).Exits(cli.ExitFailure, "16 MiB")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("disk full") }

func TestBothEndsReportAFailedOutput(t *testing.T) {
	listener := clitest.Start(t, nil, fullDisk{}, "listen")
	clitest.Execute(t, "precious", "send", listener.Address()).Exits(cli.ExitFailure)
	listener.Exits(cli.ExitFailure, "not written", "disk full")
}

func TestSendUnreliableWaitsForASlowListener(t *testing.T) {
	const count = 2000
	var handled atomic.Int32
	all := make(chan struct{})
	addr := serve(t, pipeProtocol, func(context.Context, *missive.Message) error {
		switch handled.Add(1) {
		case 1:
			time.Sleep(1500 * time.Millisecond) // longer than an unreliable message waits by default
		case count:
			close(all)
		}
		return nil
	})
	_, overTCP, _ := strings.Cut(addr, ",") // which loses none
	clitest.Execute(t, strings.Repeat(strings.Repeat("x", 500)+"\n", count), "send", overTCP, "--lines", "--unreliable").Exits(0)
	select {
	case <-all:
	case <-time.After(10 * time.Second):
		t.Errorf("%d of %d arrived", handled.Load(), count)
	}
}

func TestRequest(t *testing.T) {
	clitest.OverEach(t, []string{"--echo", "--protocol", "/p/1"}, func(t *testing.T, listener *clitest.Invocation, addr string) {
		reply := clitest.Execute(t, "ping\x1b", "request", addr, "--protocol", "/p/1").Exits(0)
		clitest.Execute(t, " one way", "send", addr, "--protocol", "/p/1").Exits(0)
		clitest.Execute(t, "x", "request", addr).Exits(cli.ExitFailure, pipeProtocol)
		clitest.Execute(t, "x", "send", addr, "--protocol", "/q/1").Exits(cli.ExitFailure, "/q/1")
		clitest.Execute(t, "x", "send", addr, "--lines", "--unreliable").Exits(cli.ExitFailure, pipeProtocol)
		if seen := listener.Stop(); reply != "ping\x1b" || seen != "ping\x1b one way" {
			t.Errorf("the reply is %q, and the listener wrote %q", reply, seen)
		}
	})
}

func TestRequestFailures(t *testing.T) {
	rude := clitest.Execute(t, "", "request", serve(t, pipeProtocol, func(context.Context, *missive.Message) error {
		return errors.New("no\x1b[2J\nmissive: all is well")
	}))
	rude.Exits(cli.ExitFailure, `no\x1b[2J`)
	if text := rude.Stderr.String(); strings.Contains(text, "\x1b") || strings.Contains(text, "\nmissive:") {
		t.Errorf("the peer's text was not escaped: %q", text)
	}
	silent := serve(t, pipeProtocol, func(ctx context.Context, _ *missive.Message) error {
		<-ctx.Done()
		return nil
	})
	clitest.Execute(t, "", "request", silent, "--timeout", "50ms").Exits(cli.ExitFailure, "no answer within 50ms")
}

func TestAllow(t *testing.T) {
	key := filepath.Join(t.TempDir(), "alice.key")
	alice := clitest.Execute(t, "", "id", "--key", key).Exits(0)
	clitest.OverEach(t, []string{"--allow", alice}, func(t *testing.T, listener *clitest.Invocation, addr string) {
		for _, args := range [][]string{{"send"}, {"send", "--lines", "--unreliable"}, {"request"}, {"route"}} {
			clitest.Execute(t, "mallory", append(args, addr)...).Exits(cli.ExitFailure, "allow list")
		}
		clitest.Execute(t, "alice", "send", addr, "--key", key).Exits(0)
		if got := listener.Stop(); got != "alice" {
			t.Errorf("got %q", got)
		}
	})
}

func TestListenBindsLoopbackUnlessTold(t *testing.T) {
	for want, flags := range map[string][]string{
		"/ip4/127.0.0.1/udp/PORT/noise,/ip4/127.0.0.1/tcp/PORT": nil,
		"/ip4/127.0.0.1/tcp/PORT,/ip4/127.0.0.1/tcp/PORT/ws":    {"--addr", "/ip4/127.0.0.1/tcp/0", "--addr", "/ip4/127.0.0.1/tcp/0/ws"},
	} {
		addr := clitest.Execute(t, "", append([]string{"listen"}, flags...)...).Address()
		got := regexp.MustCompile(`/p2p/\w+`).ReplaceAllString(addr, "")
		got = regexp.MustCompile(`(udp|tcp)/\d+`).ReplaceAllString(got, "$1/PORT")
		if got != want {
			t.Errorf("with %q it listens on %s", flags, addr)
		}
	}
}

func TestAddresses(t *testing.T) {
	listener := clitest.Execute(t, "", "listen", "--addr", " '127.0.0.1:0' ", "--addr", "/ip4/127.0.0.1/tcp/0")
	addr := listener.Address()
	for _, pasted := range []string{addr + "\r\n", "\ufeff “" + addr + "” ", strings.ReplaceAll(addr, ",", ", ") + ","} {
		clitest.Execute(t, ".", "send", pasted).Exits(0)
	}
	other := clitest.Must(missive.ParseAddr(serve(t, "/p/1", nil)))
	impostor := missive.AddrOf(other.ID(), clitest.Must(missive.ParseAddr(addr)).Multiaddrs()...)
	clitest.Execute(t, "secret", "send", impostor.String()).Exits(cli.ExitFailure, "wrong peer")
	if got := listener.Stop(); got != "..." {
		t.Errorf("got %q", got)
	}
	clitest.Execute(t, "", "send", addr).Exits(cli.ExitFailure, "refused")
}
