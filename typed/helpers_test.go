package typed_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/typed"
)

const protocol = "/test/1"

// A pair is a client and a server of one protocol, in virtual time.
type pair struct {
	*testing.T
	net            *missivetest.Network
	bobHost        *missivetest.Host
	alice, bob     *missive.Node
	client, server *typed.Protocol
	to             missive.Addr
	errors         list[error] // the server's
}

func simulate(t *testing.T, config typed.Config, test func(*pair)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := &pair{T: t, net: missivetest.NewNetwork(missivetest.Link{Delay: 10 * time.Millisecond})}
		p.bobHost = p.net.Host()
		p.alice = newNode(t, missive.Config{Network: p.net.Host()})
		p.bob = newNode(t, missive.Config{Network: p.bobHost, Listen: []string{"127.0.0.1:4001"}})
		p.to, p.client = p.bob.Addr(), newProtocol(t, p.alice, config)
		config.OnError = func(_ peer.ID, err error) { p.errors.add(err) }
		p.server = newProtocol(t, p.bob, config)
		test(p)
	})
}

func newNode(t testing.TB, config missive.Config) *missive.Node {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	node, err := missive.New(config)
	must(t, err)
	t.Cleanup(func() { node.Close() })
	return node
}

func newProtocol(t testing.TB, node *missive.Node, config typed.Config) *typed.Protocol {
	t.Helper()
	p, err := typed.New(node, protocol, config)
	must(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func letArrive() { time.Sleep(time.Second) }

type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.items
}

// collect registers T, and keeps what arrives.
func collect[T any](p *typed.Protocol, name string) *list[*T] {
	got := new(list[*T])
	typed.Register[T](p, name).Handle(func(_ context.Context, _ peer.ID, value *T) error {
		got.add(value)
		return nil
	})
	return got
}

func echo[T any](p *typed.Protocol, name string) {
	typed.RegisterRequest[T, T](p, name).Handle(func(_ context.Context, _ peer.ID, value *T) (*T, error) { return value, nil })
}
