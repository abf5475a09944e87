package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func get(ctx context.Context, dialer missive.Dialer, url string) (string, error) {
	transport := &http.Transport{DialContext: dialer.DialContext}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestHTTPKnowsItsCaller(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "quic-v1", "ws"} {
		p := newPair(t, transport, nil)
		server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.RemoteAddr)
		})}
		served := make(chan error)
		go func() { served <- server.Serve(p.bob.Listener(proto)) }()
		own, anybody := p.alice.Dialer(p.to, proto), p.alice.Dialer(missive.Addr{}, proto)
		for _, c := range []struct {
			dialer missive.Dialer
			host   string
		}{{own, p.bob.ID().String()}, {own, "service"}, {anybody, p.bob.ID().String() + ":8080"}} {
			if caller, err := get(p.ctx, c.dialer, "http://"+c.host+"/"); err != nil || caller != p.alice.ID().String() {
				t.Errorf("%s, %s: the caller was %q (%v)", transport, c.host, caller, err)
			}
		}
		_, err := get(p.ctx, anybody, "http://service/")
		wantText(t, err, "names no peer")
		_, err = get(p.ctx, own, "http://"+p.alice.ID().String()+"/") // another peer is not this one
		wantIs(t, err, missive.ErrNoAddress, missive.ErrNotRun)
		must(t, p.bob.Close())
		wantIs(t, <-served, net.ErrClosed)
	}
}

func TestAConnectionOutlivesItsListener(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		l := p.bob.Listener(proto)
		ours, err := p.alice.Dialer(missive.Addr{}, proto)(p.ctx, p.to.String())
		must(p, err)
		defer ours.Close()
		theirs, err := l.Accept()
		must(p, err)
		waiting, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer waiting.Close()
		time.Sleep(time.Second)
		must(p, l.Close())
		late, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer late.Close()
		for _, s := range []*missive.Stream{waiting, late} {
			_, err = io.ReadAll(s)
			wantIs(p, err, missive.ErrNotRun)
		}
		_, err = l.Accept()
		wantIs(p, err, net.ErrClosed)
		time.Sleep(10 * time.Minute)
		_, err = theirs.Write([]byte("still here"))
		must(p, errors.Join(err, theirs.Close()))
		if got, err := io.ReadAll(ours); err != nil || string(got) != "still here" || theirs.(*missive.Stream).Peer() != p.alice.ID() {
			p.Errorf("read %q (%v)", got, err)
		}
	})
}

func TestClosingAListenerLeavesItsSuccessor(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		l := p.bob.Listener("/echo")
		p.bob.Handle("/echo", echo)
		must(p, l.Close())
		p.ask()
	})
}

func TestAListenersBacklogIsBounded(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		defer p.bob.Listener(proto).Close()
		for range 4096 {
			_, err := p.alice.OpenStream(p.ctx, p.to, proto)
			must(p, err)
		}
		time.Sleep(time.Second)
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		_, err = io.ReadAll(s)
		wantIs(p, err, missive.ErrLimit, missive.ErrNotRun)
		if p.dropped("listener_full") != 1 {
			p.Error(p.bob.Stats().Drops)
		}
	}, func(alice, bob *missive.Config) { alice.Limits.Channels, bob.Limits.Channels = 5000, 5000 })
}

func TestWrappersSeeEveryHandler(t *testing.T) {
	var mu sync.Mutex
	var calls []string
	note := func(protocol string, err error) error {
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, fmt.Sprint(protocol, " ", err))
		return err
	}
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.bob.HandleStream("/stream", func(context.Context, *missive.Stream) error { return errNotFound })
		l := p.bob.Listener("/listener")
		p.ask()
		p.ping(p.alice)
		for _, protocol := range []string{"/stream", "/listener"} {
			s, err := p.alice.OpenStream(p.ctx, p.to, protocol)
			must(p, err)
			defer s.Close()
		}
		conn, err := l.Accept()
		must(p, err)
		time.Sleep(time.Second)
		must(p, conn.Close())
		time.Sleep(time.Second)
		mu.Lock()
		defer mu.Unlock()
		if !slices.Equal(calls, []string{"/echo <nil>", "/stream code 404", "/listener <nil>"}) {
			p.Errorf("calls: %q", calls)
		}
	}, func(_, bob *missive.Config) {
		bob.WrapHandler = func(next missive.Handler) missive.Handler {
			return func(ctx context.Context, m *missive.Message) error { return note(m.Protocol(), next(ctx, m)) }
		}
		bob.WrapStreamHandler = func(next missive.StreamHandler) missive.StreamHandler {
			return func(ctx context.Context, s *missive.Stream) error { return note(s.Protocol(), next(ctx, s)) }
		}
	})
}

func TestACloneOutlivesItsHandler(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		kept := make(chan *missive.Message, 100)
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			if m.IsRequest() != (len(kept) == 99) {
				p.Errorf("message %d: IsRequest is %v", len(kept), m.IsRequest())
			}
			kept <- m.Clone()
			return nil
		})
		for n := range 99 {
			p.send(numbered(n, 300))
			time.Sleep(rtt)
		}
		_, err := p.alice.Request(p.ctx, p.to, proto, numbered(99, 300))
		must(p, errors.Join(err, p.alice.Close()))
		for n := range 100 {
			m := <-kept
			if !slices.Equal(m.Data(), numbered(n, 300)) || m.Peer() != p.alice.ID() || m.Protocol() != proto || m.Context().Source() == nil {
				p.Fatalf("message %d has changed", n)
			}
			wantIs(p, m.Reply(nil), missive.ErrNoReply)
		}
	})
}

func TestMessagesForUnitTests(t *testing.T) {
	m, reply := missivetest.NewRequest("alice", proto, []byte("hi"))
	if reply() != nil || !m.IsRequest() || m.Peer() != "alice" || m.Protocol() != proto {
		t.Fatal("the request is not as it was made")
	}
	must(t, echo(t.Context(), m))
	wantIs(t, echo(t.Context(), m), missive.ErrNoReply)
	if string(reply()) != "hi" {
		t.Errorf("the reply is %q", reply())
	}
	wantIs(t, echo(t.Context(), missivetest.NewMessage("alice", proto, nil)), missive.ErrNoReply)
}

func TestLoadOrCreateKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "node.key")
	first, err := missive.LoadOrCreateKey(path)
	must(t, err)
	if again, err := missive.LoadOrCreateKey(path); err != nil || !again.Equals(first) {
		t.Errorf("the second time it gave another key (%v)", err)
	}
	must(t, os.WriteFile(path, []byte("notes"), 0o600))
	_, err = missive.LoadOrCreateKey(path)
	wantText(t, err, "not a whole libp2p protobuf private key")
	if data, _ := os.ReadFile(path); string(data) != "notes" {
		t.Error("the file was overwritten")
	}
}

// Net/http closes a connection whose read has failed, and then reports the error of its writer.
func TestAClosedStreamStillSaysWhyItFailed(t *testing.T) {
	onBoth(t, func(p *pair) {
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		_, err = s.Read(make([]byte, 1))
		wantIs(p, err, missive.ErrNotRun)
		must(p, s.Close())
		_, err = s.Write([]byte("more"))
		wantIs(p, err, net.ErrClosed)
		wantIs(p, err, missive.ErrNotRun)
	})
}
