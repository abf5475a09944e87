package interop_test

// What two Missive nodes do with libp2p's transports and protocols.

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

func wantEcho(t testing.TB, n *missive.Node, to missive.Addr) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	data := random(200 << 10)
	if reply, err := n.Request(ctx, to, "/echo", data); !bytes.Equal(reply, data) {
		t.Fatalf("%v: a reply of %d bytes, error %v", to, len(reply), err)
	}
}

func TestBuiltinsBetweenNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, network := t.Context(), missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
		bob := newNode(t, missive.Config{Network: network.Host(), Listen: []string{"127.0.0.1:0"}, Table: missive.CompleteTable})
		alice := newNode(t, missive.Config{Network: network.Host()})
		events := alice.Events(ctx)
		for range 2 { // the second time, the complete table is known
			wantRoundTrips(t, "a ping", float64(must(alice.Ping(ctx, bob.Addr())))/float64(rtt), 1)
		}
		if info := must(alice.Identify(ctx, bob.Addr())); info.Agent != "missive" || len(info.Protocols) != 4 || len(info.ListenAddrs) != 2 {
			t.Errorf("%+v", info)
		}
		bob.Handle("/ipfs/ping/1.0.0", nil)
		awaitInfo(t, events, bob.ID(), func(info *missive.PeerInfo) bool { return len(info.Protocols) == 3 })
		time.Sleep(5 * time.Second) // a stream outlives its handler's removal
		_, err := alice.Ping(ctx, bob.Addr())
		wantError(t, err, missive.ErrUnsupported)

		time.Sleep(5 * time.Minute)
		if len(alice.Stats().Conns) > 0 {
			t.Error("built-in handlers kept an idle connection open")
		}
	})
}

func TestWebSocketAddresses(t *testing.T) {
	server, client := webCertificate()
	names := new(log)
	server = server.Clone()
	server.VerifyConnection = func(state tls.ConnectionState) error { names.add([]byte(state.ServerName)); return nil }
	bob := newNode(t, missive.Config{
		Listen:     []string{onTCP + "/ws", onTCP + "/tls/ws"},
		Transports: []route.Transport{websocket.New(websocket.Config{ListenTLS: server})},
	})
	bob.Handle("/echo", echo)
	plain, secure := bob.Addr().Multiaddrs()[0][1].Value(), bob.Addr().Multiaddrs()[1][1].Value()
	at := func(text string) missive.Addr { return missive.AddrOf(bob.ID(), ma.StringCast(text)) }
	trusting := func() *missive.Node {
		return newNode(t, missive.Config{Transports: []route.Transport{websocket.New(websocket.Config{DialTLS: client})}})
	}

	alice := newNode(t, missive.Config{})
	if _, ok := errors.AsType[*tls.CertificateVerificationError](alice.Connect(t.Context(), at("/ip4/127.0.0.1/tcp/"+secure+"/wss"))); !ok {
		t.Error("an unknown certificate was not refused")
	}
	wantEcho(t, alice, at("/dns4/localhost/tcp/"+plain+"/ws"))
	if way := alice.Stats().Conns[0].Route.String(); !strings.HasPrefix(way, "websocket > multistream > noise > multiselect") {
		t.Error(way)
	}
	wantEcho(t, trusting(), at("/ip4/127.0.0.1/tcp/"+secure+"/tls/sni/example.com/ws"))
	if !slices.Contains(names.all(), "example.com") {
		t.Errorf("the server was asked for %q", names.all())
	}
	wantEcho(t, trusting(), at("/ip4/127.0.0.1/tcp/"+secure+"/wss"))

	if _, err := missive.Listen(onTCP + "/wss"); err == nil || !strings.Contains(err.Error(), "needs a certificate") {
		t.Errorf("listening without a certificate: %v", err)
	}
}

func TestQUICSharesAPortWithNativeUDP(t *testing.T) {
	var bob *missive.Node
	eventually(t, "a free port", func() bool {
		probe := must(net.ListenPacket("udp4", "127.0.0.1:0"))
		port := probe.LocalAddr().(*net.UDPAddr).Port
		probe.Close()
		bob, _ = missive.Listen(fmt.Sprintf("/ip4/127.0.0.1/udp/%d/quic-v1", port), fmt.Sprintf("127.0.0.1:%d", port))
		return bob != nil
	})
	defer bob.Close()
	bob.Handle("/echo", echo)
	addrs := bob.Addr().Multiaddrs()
	if len(addrs) != 3 {
		t.Fatal(addrs)
	}
	for _, addr := range addrs {
		wantEcho(t, newNode(t, missive.Config{}), missive.AddrOf(bob.ID(), addr))
	}

	h := newHost(t, libp2p.ListenAddrStrings(onQUIC))
	serveFrames(h, "/echo", echoFrame)
	wantEcho(t, bob, addrOf(h))
	if seen := must(bob.Identify(t.Context(), addrOf(h))).ObservedAddr; !slices.ContainsFunc(addrs, seen.Equal) {
		t.Errorf("dialled from %v", seen)
	}
}

const proposeTLS = "\x13/multistream/1.0.0\n\x0b/tls/1.0.0\n"

func TestStalledAndGarbledOpeningsEndAlone(t *testing.T) {
	for listen, openings := range map[string][]string{
		onTCP: {
			proposeTLS, proposeTLS + "\x16\x03\x01\x02\x00half a hello", proposeTLS + "not TLS at all",
			proposeTLS + "\x16\x03\x01\x00\x04\x01\x00\xff\xff" + strings.Repeat("\x16\x03\x01\x40\x00"+strings.Repeat("x", 1<<14), 3),
		},
		onTCP + "/ws": {"", "GET / HTTP/1.1\r\nHost: x\r\n", "GET / HTTP/1.1\r\nHost: x\r\n\r\n", "GET /" + strings.Repeat("x", 1<<20), proposeTLS},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
			bob := newNode(t, missive.Config{Network: network.Host(), Listen: []string{listen}})
			bob.Handle("/echo", echo)
			target := must(manet.ToNetAddr(bob.Addr().Multiaddrs()[0][:2])).String()
			for _, opening := range openings {
				c, start := must(network.Host().DialContext(t.Context(), "tcp", target)), time.Now()
				go c.Write([]byte(opening))
				wantEcho(t, newNode(t, missive.Config{Network: network.Host()}), bob.Addr())
				c.SetReadDeadline(start.Add(time.Minute))
				io.Copy(io.Discard, c)
				if time.Since(start) > 11*time.Second {
					t.Errorf("%.40q was kept for %v", opening, time.Since(start))
				}
				c.Close()
			}
		})
	}
}

// Whatever follows the proposal of TLS, or opens a WebSocket, makes no session and leaves nothing behind.
func FuzzOpening(f *testing.F) {
	const upgrade = "GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
	f.Add([]byte("\x16\x03\x01\x00\x04\x01\x00\x00\x00"), false)
	f.Add([]byte("\x82\x94\x00\x00\x00\x00\x13/multistream/1.0.0\n"), true)
	f.Add([]byte("\x81\xff\x7f\xff\xff\xff\xff\xff\xff\xff"), true)
	f.Fuzz(func(t *testing.T, data []byte, overHTTP bool) {
		synctest.Test(t, func(t *testing.T) {
			listen, first := onTCP, proposeTLS
			if overHTTP {
				listen, first = onTCP+"/ws", upgrade
			}
			network := missivetest.NewNetwork(missivetest.Link{})
			bob := newNode(t, missive.Config{Network: network.Host(), Listen: []string{listen}})
			c := must(network.Host().DialContext(t.Context(), "tcp", must(manet.ToNetAddr(bob.Addr().Multiaddrs()[0][:2])).String()))
			defer c.Close()
			c.SetDeadline(time.Now().Add(time.Minute))
			c.Write(append([]byte(first), data...))
			if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) || len(bob.Stats().Conns) > 0 {
				t.Fatal("the connection was kept")
			}
		})
	})
}
