package webtransport_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/webtransport"
)

const (
	listen = "/ip4/0.0.0.0/udp/4002/quic-v1/webtransport"
	oneWay = 20 * time.Millisecond
	day    = 24 * time.Hour
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// keyOf returns the same key for the same seed.
func keyOf(seed byte) crypto.PrivKey {
	key, _, _ := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{seed}, 32)))
	return key
}

// alone returns a transport that has no router.
func alone(seed byte, network route.Network) route.Transport {
	t := webtransport.New()
	limits := route.Limits{Handshakes: 16, HandshakesPerSource: 16, HandshakeTimeout: 10 * time.Second}
	return must(t, t.(route.Attacher).Attach(route.Node{Key: keyOf(seed), Network: network, Limits: limits, Streams: 16, PeerTimeout: 20 * time.Second}))
}

// A lab is a simulated network with one server.
type lab struct {
	*testing.T
	network *missivetest.Network
	host    *missivetest.Host // the server's
}

func inLab(t *testing.T, link missivetest.Link, test func(*lab)) {
	synctest.Test(t, func(t *testing.T) {
		link.Delay = oneWay
		l := &lab{T: t, network: missivetest.NewNetwork(link)}
		l.host = l.network.Host()
		test(l)
	})
}

func (l *lab) start(host *missivetest.Host, config missive.Config) *missive.Node {
	config.Transports = []route.Transport{webtransport.New()}
	return host.Node(l, config)
}

// server starts it, with the same key each time.
func (l *lab) server(config missive.Config) *missive.Node {
	config.Key = keyOf(1)
	if config.Listen == nil {
		config.Listen = []string{listen}
	}
	node := l.start(l.host, config)
	node.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
	return node
}

func (l *lab) client() *missive.Node {
	return l.start(l.network.Host(), missive.Config{Listen: []string{}})
}

func (l *lab) echo(from *missive.Node, to missive.Addr, size int) error {
	data := make([]byte, size)
	rand.Read(data)
	reply, err := from.Request(l.Context(), to, "/echo", data)
	if err == nil && !bytes.Equal(reply, data) {
		l.Fatalf("%d bytes came back for %d", len(reply), size)
	}
	return err
}

// dial reports how a new client fares at an address.
func (l *lab) dial(to missive.Addr) error {
	client := l.client()
	defer client.Close()
	return l.echo(client, to, 10)
}
