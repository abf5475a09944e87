package main

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/missive/missive"
)

const (
	onUDP  = "/ip4/127.0.0.1/udp/0/noise"
	onTCP  = "/ip4/127.0.0.1/tcp/0"
	onQUIC = "/ip4/127.0.0.1/udp/0/quic-v1"
)

// A transport is one way for two nodes to be connected.
type transport struct {
	name, listen string
	// route is words that the connection's address and layers must have.
	route string
	muxer missive.Muxer
	table missive.Table
	// via, if set, puts something before the listener, and returns the address of that.
	via func(t *testing.T, addr string) string
	env []string
}

// withoutAES has a process choose ChaCha20-Poly1305, as on a processor that lacks AES.
var withoutAES = []string{"GODEBUG=cpu.aes=off"}

var transports = []transport{
	{name: "udp", listen: onUDP, route: "udp noise multigram"},
	{name: "udp-lossy", listen: onUDP, route: "udp noise multigram", via: loseSome},
	{name: "udp-chacha-private", listen: onUDP, route: "udp noise multigram", env: withoutAES, table: missive.PrivateTable},
	{name: "tcp-noise-multigram", listen: onTCP, route: "tcp noise multigram"},
	{name: "tcp-noise-yamux", listen: onTCP, route: "tcp noise yamux", muxer: missive.Yamux},
	{name: "tcp-noise-mplex", listen: onTCP, route: "tcp noise mplex", muxer: missive.Mplex},
	{name: "tcp-chacha-private", listen: onTCP, route: "tcp noise multigram", env: withoutAES, table: missive.PrivateTable},
	{name: "tcp-tls-multigram", listen: onTCP, route: "tcp tls multigram", via: refuseNoise},
	{name: "tcp-tls-yamux", listen: onTCP, route: "tcp tls yamux", via: refuseNoise, muxer: missive.Yamux},
	{name: "tcp-tls-mplex", listen: onTCP, route: "tcp tls mplex", via: refuseNoise, muxer: missive.Mplex},
	{name: "quic", listen: onQUIC, route: "quic-v1 multiselect"},
	{name: "websocket", listen: onTCP + "/ws", route: "ws noise multigram"},
	{name: "websocket-secure", listen: onTCP + "/tls/ws", route: "tls ws noise multigram"},
}

func TestTransports(t *testing.T) {
	bothWays(t, func(t *testing.T, dialing, listening version) {
		for _, tr := range transports {
			parallel(t, tr.name, func(t *testing.T) {
				settings := Settings{Table: tr.table}
				if tr.muxer != "" {
					settings.Muxers = []missive.Muxer{tr.muxer}
				}
				if strings.Contains(tr.listen, "/tls/") {
					settings.Certificate, settings.Key = loopbackCertificate(t)
				}
				dialer := dialing.startPeer(t, settings, tr.env...)
				settings.Listen = []string{tr.listen}
				listener := listening.startPeer(t, settings, tr.env...)
				if tr.via != nil {
					listener.addr = tr.via(t, listener.addr)
				}
				converse(dialer, listener, tr.route)
			})
		}
	})
}

// converse takes two peers through all that a connection is for, from the first dial
// to the listener's Close. The dialer must have no address.
func converse(dialer, listener *remote, route string) {
	connect(dialer, listener, route)
	for _, s := range everyday {
		dialer.run(s.name, listener.addr)
		listener.run(s.name, dialer.addr)
	}
	// A broken connection is dialled again, which could hide the break.
	dialer.wantNoted(connectionsWith(listener.id), "connected")
	listener.wantNoted(connectionsWith(dialer.id), "connected")

	dialer.run("disconnect", listener.addr)
	listener.wantNoted(protocolOf("disconnect"), summaries(finalMessages)...)
	for _, s := range openingScenarios {
		awaitParting(dialer, listener)
		dialer.run(s.name, listener.addr)
		dialer.do("Disconnect", listener.addr)
	}

	awaitParting(dialer, listener)
	connect(dialer, listener, route)
	dialer.do("CheckDrops", None{})
	listener.do("CheckDrops", None{})
	listener.run("close", dialer.addr)
	dialer.wantNoted(protocolOf("close"), summaries(finalMessages)...)
	dialer.awaitDisconnected(listener)
}

func awaitParting(a, b *remote) {
	a.t.Helper()
	a.awaitDisconnected(b)
	b.awaitDisconnected(a)
}

// awaitDisconnected waits until each of the peer's connections with another has ended.
func (r *remote) awaitDisconnected(from *remote) {
	r.t.Helper()
	for count, open := 1, 1; open > 0; {
		events := r.noted(Query{Topic: connectionsWith(from.id), Count: count})
		count = len(events) + 1
		open = len(events) - 2*strings.Count(strings.Join(events, " "), "disconnected")
	}
}

// connect connects two peers, by a route that must have the given words.
func connect(dialer, listener *remote, route string) {
	dialer.t.Helper()
	var got string
	dialer.call("Connect", listener.addr, &got)
	words := strings.Fields(strings.ReplaceAll(got, "/", " "))
	for word := range strings.FieldsSeq(route) {
		if !slices.Contains(words, word) {
			dialer.t.Fatalf("the route lacks %q: %s", word, got)
		}
	}
}

// loopbackCertificate returns httptest's certificate and key, in PEM.
func loopbackCertificate(t *testing.T) (certificate, key []byte) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

// The listener's handler must run although the dialer has received nothing from it.
func TestEarlyData(t *testing.T) {
	bothWays(t, func(t *testing.T, dialing, listening version) {
		dialer, listener := dialing.startPeer(t, Settings{}), listening.startPeer(t, Settings{Listen: []string{onUDP}})
		var muted atomic.Bool
		listener.addr = filterUDP(t, listener.addr, func(fromListener bool) bool { return !fromListener || !muted.Load() })
		connect(dialer, listener, "udp")
		dialer.do("Disconnect", listener.addr)
		awaitParting(dialer, listener)

		muted.Store(true)
		replied := make(chan error, 1)
		go func() { replied <- dialer.try("Run", Call{"early-data", listener.addr}, new(None)) }()
		listener.noted(Query{Topic: protocolOf("early-data"), Entry: summary([]byte("early"))})
		muted.Store(false)
		check(t, <-replied)
	})
}

// TestHandshakes has the exchanges that need a listener of their own.
func TestHandshakes(t *testing.T) {
	bothWays(t, func(t *testing.T, dialing, listening version) {
		for _, c := range []struct {
			name, scenario string
			listener       Settings
		}{
			{"single-stream-tcp", "single-stream", Settings{Listen: []string{onTCP}}},
			{"single-stream-websocket", "single-stream", Settings{Listen: []string{onTCP + "/ws"}}},
			{"not-admitted-udp", "not-admitted", Settings{Listen: []string{onUDP}, RefuseAll: true}},
			{"not-admitted-tcp", "not-admitted", Settings{Listen: []string{onTCP}, RefuseAll: true}},
			{"not-admitted-quic", "not-admitted", Settings{Listen: []string{onQUIC}, RefuseAll: true}},
			{"no-muxer", "no-muxer", Settings{Listen: []string{onTCP}, Muxers: []missive.Muxer{missive.Mplex}}},
			{"second-muxer", "request/sizes", Settings{Listen: []string{onTCP}, Muxers: []missive.Muxer{missive.Yamux}}},
			{"complete-table", "request/sizes", Settings{Listen: []string{onUDP}, Table: missive.CompleteTable}},
			{"complete-table-unsupported", "request/unsupported", Settings{Listen: []string{onUDP}, Table: missive.CompleteTable}},
			{"udp-and-tcp", "request/sizes", Settings{Listen: []string{"127.0.0.1:0"}}},
		} {
			parallel(t, c.name, func(t *testing.T) {
				dialing.startPeer(t, Settings{}).run(c.scenario, listening.startPeer(t, c.listener).addr)
			})
		}
	})
}
