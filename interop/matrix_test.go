package interop_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	libp2pws "github.com/libp2p/go-libp2p/p2p/transport/websocket"
	libp2pwt "github.com/libp2p/go-libp2p/p2p/transport/webtransport"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
	"github.com/missive/missive/transport/webtransport"
)

var (
	onlyNoise = libp2p.Security(noise.ID, noise.New)
	onlyTLS   = libp2p.Security(libp2ptls.ID, libp2ptls.New)
)

// webCertificate returns configurations for a server that is 127.0.0.1 and example.com, and its clients.
var webCertificate = sync.OnceValues(func() (server, client *tls.Config) {
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	roots := x509.NewCertPool()
	roots.AddCert(source.Certificate())
	return &tls.Config{Certificates: source.TLS.Certificates}, &tls.Config{RootCAs: roots}
})

func secureWebSocket() []route.Transport {
	server, client := webCertificate()
	return []route.Transport{websocket.New(websocket.Config{ListenTLS: server, DialTLS: client})}
}

// TestMatrix runs on real sockets, with every transport, security protocol and kind
// of key, and each side dialling.
func TestMatrix(t *testing.T) {
	server, client := webCertificate()
	for keyName, kind := range map[string]int{"ed25519": crypto.Ed25519, "secp256k1": crypto.Secp256k1, "ecdsa": crypto.ECDSA, "rsa": crypto.RSA} {
		ours, _, _ := crypto.GenerateKeyPair(kind, 2048)
		theirs, _, _ := crypto.GenerateKeyPair(kind, 2048)
		for _, c := range []struct {
			listen   string
			security libp2p.Option
			route    string
		}{
			{onTCP, onlyNoise, "tcp > multistream > noise > yamux"},
			{onTCP, onlyTLS, "tcp > multistream > tls > yamux"},
			{onTCP + "/ws", onlyNoise, "websocket > multistream > noise > yamux"},
			{onTCP + "/ws", onlyTLS, "websocket > multistream > tls > yamux"},
			{onTCP + "/tls/ws", onlyNoise, "websocket > multistream > noise > yamux"},
			{onTCP + "/tls/ws", onlyTLS, "websocket > multistream > tls > yamux"},
			{onQUIC, libp2p.DefaultSecurity, "quic"},
			{onQUIC + "/webtransport", libp2p.DefaultSecurity, "webtransport"},
		} {
			for _, dialer := range []string{"missive", "libp2p"} {
				t.Run(fmt.Sprint(keyName, " ", dialer, " dials ", c.listen, " ", c.route), func(t *testing.T) {
					t.Parallel()
					ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
					defer cancel()
					transports := append(secureWebSocket(), webtransport.New())
					n := newNode(t, missive.Config{Key: ours, Listen: []string{c.listen}, Transports: transports})
					h := newHost(t, libp2p.Identity(theirs), libp2p.ListenAddrStrings(c.listen), c.security,
						libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(libp2pquic.NewTransport), libp2p.Transport(libp2pwt.New),
						libp2p.Transport(libp2pws.New, libp2pws.WithTLSConfig(server.Clone()), libp2pws.WithTLSClientConfig(client.Clone())))
					if dialer == "missive" {
						check(t, n.Connect(ctx, addrOf(h)))
					} else {
						check(t, h.Connect(ctx, infoOf(n)))
					}
					towardsHost(ctx, t, n, h)
					towardsNode(ctx, t, h, n)
					conns := n.Stats().Conns
					if len(conns) != 1 || conns[0].Outbound != (dialer == "missive") || conns[0].Route.String() != c.route {
						t.Errorf("connections: %+v", conns)
					}
					check(t, n.Close())
				})
			}
		}
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// A log is the messages that reached a handler.
type log struct {
	mu  sync.Mutex
	got []string
}

func (l *log) add(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.got = append(l.got, string(data))
}

func (l *log) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.got)
}

func (l *log) want(t testing.TB, want ...string) {
	t.Helper()
	eventually(t, "the messages", func() bool { return len(l.all()) >= len(want) })
	if got := l.all(); !slices.Equal(got, want) {
		t.Fatalf("got %d messages, want %d: %.200s", len(got), len(want), fmt.Sprintf("%q", got))
	}
}

func (l *log) serve(h host.Host) *log {
	serveFrames(h, "/log", func(_ network.Stream, data []byte) { l.add(data) })
	return l
}

func (l *log) handle(n *missive.Node) *log {
	n.Handle("/log", func(_ context.Context, m *missive.Message) error { l.add(m.Data()); return nil })
	return l
}

var samples = []string{"one", "", "a line\n", strings.Repeat("x", 70<<10), "last"}

func towardsHost(ctx context.Context, t *testing.T, n *missive.Node, h host.Host) {
	to, large := missive.AddrOf(h.ID()), random(300<<10)
	serveFrames(h, "/echo", echoFrame)
	reply, err := n.Request(ctx, to, "/echo", large)
	if err != nil || !bytes.Equal(reply, large) {
		t.Fatalf("a reply of %d bytes, error %v", len(reply), err)
	}

	arrived := new(log).serve(h)
	for _, sample := range samples {
		check(t, n.Send(ctx, to, "/log", []byte(sample)))
	}
	check(t, n.Flush(ctx))
	arrived.want(t, samples...)

	h.SetStreamHandler("/copy", func(s network.Stream) { io.Copy(s, s); s.Close() })
	s := must(n.OpenStream(ctx, to, "/copy"))
	defer s.Close()
	must(s.Write([]byte("bytes")))
	check(t, s.CloseWrite())
	if got, err := io.ReadAll(s); string(got) != "bytes" || err != nil {
		t.Fatalf("read %q, error %v", got, err)
	}

	_, err = n.Request(ctx, to, "/nobody", large[:100])
	wantError(t, err, missive.ErrUnsupported)
	_, err = n.Ping(ctx, to)
	check(t, err)
	info, err := n.Identify(ctx, to)
	check(t, err)
	if !info.PublicKey.Equals(h.Peerstore().PubKey(h.ID())) || info.SignedRecord == nil || info.ObservedAddr == nil ||
		len(info.ListenAddrs) != 1 || !slices.Contains(info.Protocols, ping.ID) {
		t.Errorf("identify: %+v", info)
	}
}

func towardsNode(ctx context.Context, t *testing.T, h host.Host, n *missive.Node) {
	// The host keeps whichever it reads last, of this answer and a push.
	eventually(t, "identify", func() bool { agent, _ := h.Peerstore().Get(n.ID(), "AgentVersion"); return agent == "missive" })
	// Both are new to the host, which must learn of them by a push.
	arrived := new(log).handle(n)
	n.Handle("/echo", func(_ context.Context, m *missive.Message) error {
		if m.Peer() != h.ID() {
			t.Errorf("a message from %s", m.Peer())
		}
		return m.Reply(m.Data())
	})
	eventually(t, "identify push", func() bool { return len(must(h.Peerstore().SupportsProtocols(n.ID(), "/log", "/echo"))) == 2 })

	large := random(300 << 10)
	reply, err := ask(ctx, h, n.ID(), "/echo", large)
	if err != nil || !bytes.Equal(reply, large) {
		t.Fatalf("a reply of %d bytes, error %v", len(reply), err)
	}

	s := must(h.NewStream(ctx, n.ID(), "/log"))
	defer s.Close()
	for _, sample := range samples {
		must(s.Write(frame([]byte(sample))))
	}
	check(t, s.CloseWrite())
	if back, err := io.ReadAll(s); len(back) > 0 || err != nil {
		t.Fatalf("with no Reply, %q came back, error %v", back, err)
	}
	arrived.want(t, samples...)

	pinging, cancel := context.WithCancel(ctx)
	defer cancel()
	results := ping.Ping(pinging, h, n.ID())
	check(t, (<-results).Error)
	check(t, (<-results).Error)
}
