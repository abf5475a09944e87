package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
)

// overEach runs a test with a fresh listener, over each transport in turn.
func overEach(t *testing.T, flags []string, test func(t *testing.T, listener *invocation, addr string)) {
	for name, transport := range map[string]int{"udp": ma.P_UDP, "tcp": ma.P_TCP} {
		t.Run(name, func(t *testing.T) {
			listener := execute(t, "", append([]string{"listen"}, flags...)...)
			test(t, listener, only(must(missive.ParseAddr(listener.address())), transport).String())
		})
	}
}

// serve starts a node that is not the command, and returns its address.
func serve(t *testing.T, protocol string, handler func(context.Context, *missive.Message) error) string {
	node := must(missive.Listen("127.0.0.1:0"))
	t.Cleanup(func() { node.Close() })
	node.Handle(protocol, handler)
	return node.Addr().String()
}

func numberedLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "%06d\n", i)
	}
	return b.String()
}

func TestSendIsWrittenOutBeforeItExits(t *testing.T) {
	large := strings.Repeat(string(sample()), 2) + "and more than any one message"
	file := tempFile(t, large)
	overEach(t, nil, func(t *testing.T, listener *invocation, addr string) {
		execute(t, "", "send", addr, file).exits(0)
		execute(t, "", "send", addr).exits(0)
		execute(t, "\x1b[0m\x00", "send", addr, "-").exits(0)
		execute(t, "a\r\n\nb", "send", addr, "--lines").exits(0)
		if got, want := listener.stdout.String(), large+"\x1b[0m\x00a\r\n\nb"; got != want {
			t.Errorf("got %d bytes, want %d, or they differ", len(got), len(want))
		}
		listener.stop()
	})
}

func TestSendLines(t *testing.T) {
	text := numberedLines(20_000)
	sorted := func(s string) []string { return slices.Sorted(strings.Lines(s)) }
	overEach(t, nil, func(t *testing.T, listener *invocation, addr string) {
		execute(t, strings.TrimSpace(text), "send", addr, "--lines", "--unordered").exits(0)
		if got := sorted(listener.stop()); !slices.Equal(got, sorted(text)) {
			t.Errorf("got %d lines, or the wrong ones", len(got))
		}
	})
	overEach(t, nil, func(t *testing.T, listener *invocation, addr string) {
		execute(t, numberedLines(100), "send", addr, "--lines", "--unreliable").exits(0)
		if got := listener.stdout.await(t, "000099\n"); got != numberedLines(100) {
			t.Errorf("got %q", got)
		}
	})
}

func TestSendDoesNotWaitForMoreInput(t *testing.T) {
	for _, flags := range [][]string{nil, {"--lines"}} {
		listener := execute(t, "", "listen")
		r, w := io.Pipe()
		sender := start(t, r, nil, append([]string{"send", listener.address()}, flags...)...)
		fmt.Fprintln(w, "typed")
		listener.stdout.await(t, "typed\n")
		sender.interrupt()
		sender.exits(exitInterrupted, "interrupted")
		w.Close()
	}
}

func TestSendIsNotSplitOverARestart(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	first := execute(t, "", "listen", "--key", key, "--addr", "/ip4/127.0.0.1/tcp/0")
	r, w := io.Pipe()
	sender := start(t, r, nil, "send", first.address())
	fmt.Fprint(w, "first half")
	first.stdout.await(t, "first half")
	first.stop()
	where, _, _ := strings.Cut(first.address(), "/p2p/")
	second := execute(t, "", "listen", "--key", key, "--addr", where)
	second.address()
	fmt.Fprint(w, "second half")
	w.Close()
	sender.exits(exitFailure, "closed")
	if got := second.stop(); got != "" {
		t.Errorf("the second listener got %q", got)
	}
}

func TestOversizedInput(t *testing.T) {
	addr := execute(t, "", "listen").address()
	huge := strings.Repeat("x", missive.MaxMessageSize+1)
	execute(t, "ok\n"+huge[:1<<17], "send", addr, "--lines", "--unreliable").exits(exitFailure, "line 2")
	execute(t, "ok\n"+huge, "send", addr, "--lines").exits(exitFailure, "line 2", "16 MiB")
	execute(t, huge, "request", addr).exits(exitFailure, "16 MiB")
}

func TestBothEndsReportAFailedOutput(t *testing.T) {
	full := writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
	listener := start(t, nil, full, "listen")
	execute(t, "precious", "send", listener.address()).exits(exitFailure)
	listener.exits(exitFailure, "not written", "disk full")
}

func TestRequest(t *testing.T) {
	overEach(t, []string{"--echo", "--protocol", "/p/1"}, func(t *testing.T, listener *invocation, addr string) {
		reply := execute(t, "ping\x1b", "request", addr, "--protocol", "/p/1").exits(0)
		execute(t, " one way", "send", addr, "--protocol", "/p/1").exits(0)
		execute(t, "x", "request", addr).exits(exitFailure, pipeProtocol)
		execute(t, "x", "send", addr, "--protocol", "/q/1").exits(exitFailure, "/q/1")
		execute(t, "x", "send", addr, "--lines", "--unreliable").exits(exitFailure, pipeProtocol)
		if seen := listener.stop(); reply != "ping\x1b" || seen != "ping\x1b one way" {
			t.Errorf("the reply is %q, and the listener wrote %q", reply, seen)
		}
	})
}

func TestRequestFailures(t *testing.T) {
	rude := execute(t, "", "request", serve(t, pipeProtocol, func(context.Context, *missive.Message) error {
		return errors.New("no\x1b[2J\nmissive: all is well")
	}))
	rude.exits(exitFailure, `no\x1b[2J`)
	if text := rude.stderr.String(); strings.Contains(text, "\x1b") || strings.Contains(text, "\nmissive:") {
		t.Errorf("the peer's text was not escaped: %q", text)
	}
	silent := serve(t, pipeProtocol, func(ctx context.Context, _ *missive.Message) error {
		<-ctx.Done()
		return nil
	})
	execute(t, "", "request", silent, "--timeout", "50ms").exits(exitFailure, "no answer within 50ms")
}

func TestAllow(t *testing.T) {
	key := filepath.Join(t.TempDir(), "alice.key")
	alice := execute(t, "", "id", "--key", key).exits(0)
	overEach(t, []string{"--allow", alice}, func(t *testing.T, listener *invocation, addr string) {
		for _, args := range [][]string{{"send"}, {"send", "--lines", "--unreliable"}, {"request"}, {"route"}} {
			execute(t, "mallory", append(args, addr)...).exits(exitFailure, "allow list")
		}
		execute(t, "alice", "send", addr, "--key", key).exits(0)
		if got := listener.stop(); got != "alice" {
			t.Errorf("got %q", got)
		}
	})
}

func TestListenBindsLoopbackUnlessTold(t *testing.T) {
	for want, flags := range map[string][]string{
		"/ip4/127.0.0.1/udp/PORT/noise,/ip4/127.0.0.1/tcp/PORT": nil,
		"/ip4/127.0.0.1/tcp/PORT,/ip4/127.0.0.1/tcp/PORT/ws":    {"--addr", "/ip4/127.0.0.1/tcp/0", "--addr", "/ip4/127.0.0.1/tcp/0/ws"},
	} {
		addr := execute(t, "", append([]string{"listen"}, flags...)...).address()
		got := regexp.MustCompile(`/p2p/\w+`).ReplaceAllString(addr, "")
		got = regexp.MustCompile(`(udp|tcp)/\d+`).ReplaceAllString(got, "$1/PORT")
		if got != want {
			t.Errorf("with %q it listens on %s", flags, addr)
		}
	}
}

func TestAddresses(t *testing.T) {
	listener := execute(t, "", "listen", "--addr", " '127.0.0.1:0' ", "--addr", "/ip4/127.0.0.1/tcp/0")
	addr := listener.address()
	for _, pasted := range []string{addr + "\r\n", "\ufeff “" + addr + "” ", strings.ReplaceAll(addr, ",", ", ") + ","} {
		execute(t, ".", "send", pasted).exits(0)
	}
	other := must(missive.ParseAddr(serve(t, "/p/1", nil)))
	impostor := missive.AddrOf(other.ID(), must(missive.ParseAddr(addr)).Multiaddrs()...)
	execute(t, "secret", "send", impostor.String()).exits(exitFailure, "wrong peer")
	if got := listener.stop(); got != "..." {
		t.Errorf("got %q", got)
	}
	execute(t, "", "send", addr).exits(exitFailure, "refused")
}
