package missive_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	proto = "/test/1"
	rtt   = 40 * time.Millisecond
)

var clean = missivetest.Link{Delay: rtt / 2}

// A pair is a node that dials, and one that listens, over one transport.
type pair struct {
	*testing.T
	ctx                context.Context
	net                *missivetest.Network // nil on real sockets
	aliceHost, bobHost *missivetest.Host
	alice, bob         *missive.Node
	to                 missive.Addr
}

// newNode starts a node that is closed when the test ends, whatever is then undelivered.
func newNode(t testing.TB, config missive.Config) *missive.Node {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	n, err := missive.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// over keeps the addresses of one transport.
func over(transport string, a missive.Addr) missive.Addr {
	return missive.AddrOf(a.ID(), slices.DeleteFunc(a.Multiaddrs(), func(m ma.Multiaddr) bool {
		return m[1].Protocol().Name != transport && m[len(m)-1].Protocol().Name != transport
	})...)
}

// newPair uses real sockets if link is nil. Each adjust sees both configs.
func newPair(t *testing.T, transport string, link *missivetest.Link, adjust ...func(alice, bob *missive.Config)) *pair {
	t.Helper()
	p := &pair{T: t}
	alice, bob := missive.Config{}, missive.Config{Listen: []string{"127.0.0.1:0"}}
	switch transport {
	case "quic-v1":
		bob.Listen = []string{"/ip4/127.0.0.1/udp/0/quic-v1"}
	case "ws":
		bob.Listen = []string{"/ip4/127.0.0.1/tcp/0/ws"}
	}
	limit := 30 * time.Second
	if link != nil {
		p.net = missivetest.NewNetwork(*link)
		p.aliceHost, p.bobHost = p.net.Host(), p.net.Host()
		alice.Network, bob.Network, limit = p.aliceHost, p.bobHost, time.Hour
	}
	for _, f := range adjust {
		f(&alice, &bob)
	}
	var cancel context.CancelFunc
	p.ctx, cancel = context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	p.bob, p.alice = newNode(t, bob), newNode(t, alice)
	p.to = over(transport, p.bob.Addr())
	return p
}

// simulate runs test in virtual time.
func simulate(t *testing.T, transport string, link missivetest.Link, test func(*pair), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newPair(t, transport, &link, adjust...)) })
}

// onBoth runs test in virtual time over UDP and over TCP.
func onBoth(t *testing.T, test func(*pair), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) { simulate(t, transport, clean, test, adjust...) })
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *pair) send(data []byte, options ...missive.Option) {
	p.Helper()
	must(p, p.alice.Send(p.ctx, p.to, proto, data, options...))
}

func (p *pair) flush() {
	p.Helper()
	must(p, p.alice.Flush(p.ctx))
}

// ask makes a request of echo, and returns how long it took.
func (p *pair) ask(options ...missive.Option) time.Duration {
	p.Helper()
	start := time.Now()
	reply, err := p.alice.Request(p.ctx, p.to, "/echo", []byte("ping"), options...)
	if err != nil || string(reply) != "ping" {
		p.Fatalf("reply %q, error %v", reply, err)
	}
	return time.Since(start)
}

func echo(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) }

// numbered returns message n, whose size and bytes can be checked on arrival.
func numbered(n, size int) []byte {
	data := make([]byte, max(size, 8))
	var seed [32]byte
	binary.BigEndian.PutUint32(seed[:], uint32(n))
	_, _ = rand.NewChaCha8(seed).Read(data)
	binary.BigEndian.PutUint32(data, uint32(n))
	binary.BigEndian.PutUint32(data[4:], uint32(len(data)))
	return data
}

// A sink records the numbered messages that reach a handler.
type sink struct {
	t     testing.TB
	mu    sync.Mutex
	got   []int
	times []time.Time
}

func collect(t testing.TB, n *missive.Node, protocol string, options ...missive.HandleOption) *sink {
	s := &sink{t: t}
	n.Handle(protocol, s.handle, options...)
	return s
}

func (s *sink) handle(_ context.Context, m *missive.Message) error {
	data := m.Data()
	if len(data) < 8 {
		s.t.Errorf("a message of %d bytes arrived", len(data))
		return nil
	}
	n := int(binary.BigEndian.Uint32(data))
	if !slices.Equal(data, numbered(n, int(binary.BigEndian.Uint32(data[4:])))) {
		s.t.Errorf("message %d arrived damaged", n)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.got, s.times = append(s.got, n), append(s.times, time.Now())
	return nil
}

func (s *sink) numbers() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.got)
}

// wantAll waits for messages 0 to n-1, and checks that they came once each, in order.
func (s *sink) wantAll(n int) {
	s.t.Helper()
	eventually(s.t, func() bool { return len(s.numbers()) >= n })
	if got := s.numbers(); !slices.Equal(got, upTo(n)) {
		s.t.Fatalf("want 0 to %d in order, got %d messages: %.300s", n-1, len(got), fmt.Sprint(got))
	}
}

func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			t.Fatal("waited in vain")
		}
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q, got %v", text, err)
	}
}
