package websocket_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// start returns a node that echoes, with the given transport.
func start(t *testing.T, transport route.Transport, config missive.Config) *missive.Node {
	config.Transports = []route.Transport{transport}
	node := must(missive.New(config))
	t.Cleanup(func() { node.Close() })
	node.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
	return node
}

func wantEcho(t *testing.T, from *missive.Node, to missive.Addr) {
	t.Helper()
	data := bytes.Repeat([]byte("echo"), 50_000)
	if reply, err := from.Request(t.Context(), to, "/echo", data); err != nil || !bytes.Equal(reply, data) {
		t.Fatalf("%v: %d bytes, %v", to, len(reply), err)
	}
}

func tcpOf(l net.Listener) string { return must(manet.FromNetAddr(l.Addr())).String() }

func trusting(server *httptest.Server) route.Transport {
	return websocket.New(websocket.Config{DialTLS: server.Client().Transport.(*http.Transport).TLSClientConfig})
}

func TestOnlyTheNamedOriginsAreUpgraded(t *testing.T) {
	origins, handler := []string{"https://game.example/"}, websocket.NewHandler(websocket.Config{})
	server := httptest.NewServer(handler)
	defer server.Close()
	for _, node := range []*missive.Node{
		start(t, handler, missive.Config{Listen: []string{tcpOf(server.Listener) + "/ws"}, Origins: origins}),
		start(t, websocket.New(websocket.Config{}), missive.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/ws"}, Origins: origins}),
	} {
		url := "http://" + must(manet.ToNetAddr(node.Addr().Multiaddrs()[0][:2])).String()
		for origin, want := range map[string]int{"https://game.example": 101, "": 101, "https://other.example": 403, url: 403} {
			request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
			request.Header = http.Header{
				"Origin": {origin}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"},
				"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if response.StatusCode != want {
				t.Errorf("%q got %s", origin, response.Status)
			}
		}
		if drops := node.Stats().Drops; drops["origin_refused"] != 2 {
			t.Errorf("drops: %v", drops)
		}
	}
}

func TestPathsAreAskedForAsTheyAreSpelled(t *testing.T) {
	handler, asked := websocket.NewHandler(websocket.Config{}), make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.RequestURI
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	bob := start(t, handler, missive.Config{Listen: []string{tcpOf(server.Listener) + "/ws"}})
	at := func(suffix string) missive.Addr {
		return must(missive.ParseAddr(tcpOf(server.Listener) + suffix + "/p2p/" + bob.ID().String()))
	}
	for suffix, want := range map[string]string{
		"/ws":                                "/",
		"/ws/http-path/p2p":                  "/p2p",
		"/http-path/p2p/ws":                  "/p2p",
		"/ws/http-path/%2Fp2p":               "/p2p",
		"/ws/http-path/api%2Fv0%2F":          "/api/v0/",
		"/ws/http-path/tmp%2Ffoo%2F..%2Fbar": "/tmp/foo/../bar",
		"/ws/http-path/a%2520space":          "/a%20space",
		"/ws/http-path/a%252Fslash":          "/a%2Fslash",
		"/ws/http-path/%2F%2Fother.test":     "//other.test",
		"/ws/http-path/a%0D%0AX:%20y%3Fq%23": "/a%0D%0AX:%20y%3Fq%23",
	} {
		alice := start(t, websocket.New(websocket.Config{}), missive.Config{})
		wantEcho(t, alice, at(suffix))
		if got := <-asked; got != want {
			t.Errorf("%s: asked for %q, want %q", suffix, got, want)
		}
		if remote := alice.Stats().Conns[0].Route.Remote; !remote.Equal(at(suffix).Multiaddrs()[0]) {
			t.Errorf("%s: connected to %v", suffix, remote)
		}
	}
	alice := start(t, websocket.New(websocket.Config{}), missive.Config{})
	if err := alice.Connect(t.Context(), at("/ws/http-path/100%25")); err == nil || !strings.Contains(err.Error(), "its /http-path") {
		t.Errorf("a path that is not escaped: %v", err)
	}
	if err := alice.Connect(t.Context(), at("/ws/http-path/a/http-path/b")); !errors.Is(err, route.ErrNoTransport) {
		t.Errorf("two paths: %v", err)
	}
}

// rerouted dials one place, whatever it is asked for.
type rerouted struct {
	route.Network
	to net.Addr
}

func (n rerouted) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	return n.Network.DialContext(ctx, n.to.Network(), n.to.String())
}

func TestTheRemoteAddressKeepsItsName(t *testing.T) {
	handler, names := websocket.NewHandler(websocket.Config{}), make(chan string, 2)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		names <- r.TLS.ServerName + r.RequestURI
		handler.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	const public = "/dns4/example.com/tcp/443/wss/http-path/p2p"
	bob := start(t, handler, missive.Config{Listen: []string{public}})
	if got := bob.Addr().String(); got != public+"/p2p/"+bob.ID().String() {
		t.Errorf("announced %s", got)
	}
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig
	alice := start(t, websocket.New(websocket.Config{Network: rerouted{osnet.Or(nil), server.Listener.Addr()}, DialTLS: roots}), missive.Config{})
	wantEcho(t, alice, bob.Addr())
	remote := alice.Stats().Conns[0].Route.Remote
	if remote.String() != tcpOf(server.Listener)+"/tls/sni/example.com/ws/http-path/p2p" {
		t.Fatalf("connected to %v", remote)
	}
	wantEcho(t, start(t, trusting(server), missive.Config{}), missive.AddrOf(bob.ID(), remote))
	if first, second := <-names, <-names; first != "example.com/p2p" || second != first {
		t.Errorf("asked for %s, and then %s", first, second)
	}
}

func TestAHandlerAnswersWhatItCannotServe(t *testing.T) {
	handler := websocket.NewHandler(websocket.Config{})
	plain, buffered, http2 := httptest.NewServer(handler), httptest.NewServer(http.TimeoutHandler(handler, time.Minute, "")), httptest.NewUnstartedServer(handler)
	http2.EnableHTTP2 = true
	http2.StartTLS()
	defer plain.Close()
	defer buffered.Close()
	defer http2.Close()
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="}}
	want := func(server *httptest.Server, header http.Header, status int, text string) {
		t.Helper()
		request := must(http.NewRequest(http.MethodGet, server.URL, nil))
		request.Header = header
		answer, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer answer.Body.Close()
		if body := must(io.ReadAll(answer.Body)); answer.StatusCode != status || !bytes.Contains(body, []byte(text)) {
			t.Errorf("got %s, %s; want %d, %s", answer.Status, body, status, text)
		}
	}
	want(plain, upgrade, http.StatusServiceUnavailable, "no node")
	bob := start(t, handler, missive.Config{Listen: []string{tcpOf(plain.Listener) + "/ws"}})
	want(plain, http.Header{}, http.StatusUpgradeRequired, "WebSocket")
	want(http2, http.Header{}, http.StatusHTTPVersionNotSupported, "HTTP/1.1")
	want(buffered, upgrade, http.StatusInternalServerError, "hijacked")
	bob.Close()
	want(plain, upgrade, http.StatusServiceUnavailable, "no node")

	for _, listen := range []string{"/ip4/0.0.0.0/tcp/80/ws", "/ip4/127.0.0.1/tcp/0/ws"} {
		_, err := missive.New(missive.Config{Listen: []string{listen}, Transports: []route.Transport{websocket.NewHandler(websocket.Config{})}})
		if err == nil || !strings.Contains(err.Error(), "opens no listener") {
			t.Errorf("%s: %v", listen, err)
		}
	}
}

func TestAHandlerServesAUnixSocket(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Skip(err)
	}
	defer listener.Close()
	handler := websocket.NewHandler(websocket.Config{})
	go http.Serve(listener, handler)
	bob := start(t, handler, missive.Config{Listen: []string{"/dns/example.com/tcp/80/ws"}})
	wantEcho(t, start(t, websocket.New(websocket.Config{Network: rerouted{osnet.Or(nil), listener.Addr()}}), missive.Config{}), bob.Addr())
}

// mountSimulated serves a node through middleware, on a server whose deadlines are short.
func mountSimulated(t *testing.T, network *missivetest.Network, limits missive.Limits, middleware func(*http.Request)) *missive.Node {
	host := network.Host()
	listener := must(host.Listen(t.Context(), "tcp", net.JoinHostPort(host.IP().String(), "80")))
	handler := websocket.NewHandler(websocket.Config{Network: host})
	server := &http.Server{ReadTimeout: time.Second, WriteTimeout: time.Second, IdleTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		middleware(r)
		handler.ServeHTTP(w, r)
	})}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return start(t, handler, missive.Config{Network: host, Limits: limits, Listen: []string{tcpOf(listener) + "/ws/http-path/p2p"}})
}

func TestAMountedConnectionOutlivesTheServersDeadlines(t *testing.T) {
	t.Setenv("http_proxy", "no://such.proxy") // which a simulated network must not look at
	synctest.Test(t, func(t *testing.T) {
		network, upgrades := missivetest.NewNetwork(missivetest.Link{Delay: 10 * time.Millisecond}), 0
		bob := mountSimulated(t, network, missive.Limits{}, func(*http.Request) { upgrades++ })
		alice := network.Host().Node(t, missive.Config{})
		wantEcho(t, alice, bob.Addr())
		time.Sleep(time.Minute)
		wantEcho(t, alice, bob.Addr())
		if upgrades != 1 {
			t.Errorf("connected %d times", upgrades)
		}
	})
}

func TestLimitsCountTheAddressThatMiddlewareGives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, clients := missivetest.NewNetwork(missivetest.Link{}), make(chan string, 1)
		bob := mountSimulated(t, network, missive.Limits{ConnsPerSource: 1}, func(r *http.Request) { r.RemoteAddr = <-clients })
		for _, c := range []struct {
			client string
			want   error
		}{{"192.0.2.1:1000", nil}, {"192.0.2.2", nil}, {"192.0.2.1:1001", missive.ErrLimit}} {
			clients <- c.client
			if _, err := network.Host().Node(t, missive.Config{}).Ping(t.Context(), bob.Addr()); !errors.Is(err, c.want) {
				t.Errorf("from %s: got %v, want %v", c.client, err, c.want)
			}
		}
		for _, conn := range bob.Stats().Conns {
			if ip, _ := conn.Route.Remote.ValueForProtocol(ma.P_IP4); !strings.HasPrefix(ip, "192.0.2.") {
				t.Errorf("a peer is at %v", conn.Route.Remote)
			}
		}
	})
}

func TestAListenerKeepsOnlyTheProtocolsThatItCanServe(t *testing.T) {
	source := httptest.NewTLSServer(nil)
	source.Close()
	config := &tls.Config{Certificates: source.TLS.Certificates, NextProtos: []string{"h2", "http/1.1", "acme-tls/1"}}
	bob := start(t, websocket.New(websocket.Config{ListenTLS: config}), missive.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0/tls/ws"}})
	for offered, want := range map[string]string{"h2 http/1.1": "http/1.1", "acme-tls/1": "acme-tls/1"} {
		c := must(tls.Dial("tcp", "127.0.0.1:"+bob.Addr().Multiaddrs()[0][1].Value(), &tls.Config{InsecureSkipVerify: true, NextProtos: strings.Fields(offered)}))
		if got := c.ConnectionState().NegotiatedProtocol; got != want {
			t.Errorf("offered %s, and got %s", offered, got)
		}
		c.Close()
	}
}
