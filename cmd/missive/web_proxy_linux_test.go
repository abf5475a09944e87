package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

// wantSend has alice send a file, which must be all that the listener adds to its output.
func (l *webLab) wantSend(env, to string, listener *webProcess) {
	l.Helper()
	before, text, start := len(listener.stdout.String()), strings.Repeat(rand.Text(), 100_000)+"end", time.Now()
	l.missive(l.alice.host, env, "send", to, clitest.TempFile(l.T, text)).exits(0)
	if got := listener.stdout.Await(l.T, text[len(text)-40:])[before:]; got != text {
		l.Errorf("got %d bytes, which are not the file's %d", len(got), len(text))
	}
	l.Logf("sent in %v", time.Since(start).Round(time.Millisecond))
}

// The relay's UDP and TCP addresses are dialled too, and hang or are refused.
func TestKernelWebProxiesAreTheOnlyWayOut(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, alice, bob string
		setUp            func(*webLab)
	}{
		{"tinyproxy", "HTTPS_PROXY=http://10.0.1.1:3128", "https_proxy=bob:pass-word@10.0.2.1:3128", func(l *webLab) {
			l.tinyproxy(l.alice, "ConnectPort 443")
			l.tinyproxy(l.bob, "ConnectPort 443\nBasicAuth bob pass-word")
		}},
		{"socks", "ALL_PROXY=socks5h://10.0.1.1", "HTTPS_PROXY=socks5://bob:p%40ss%2Fword@10.0.2.1:1080", func(l *webLab) {
			l.microsocks(l.alice)
			l.microsocks(l.bob, "-u", "bob", "-P", "p@ss/word")
		}},
		{"no route at all", "HTTPS_PROXY=10.0.1.1:3128", "HTTPS_PROXY=10.0.2.1:3128", func(l *webLab) {
			for _, o := range []office{l.alice, l.bob} {
				l.tinyproxy(o, "")
				o.host.Shell("ip route del default")
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newWebLab(t)
			c.setUp(l)
			key := filepath.Join(t.TempDir(), "relay.key")
			relay := l.relay("--key", key)
			bob := l.missive(l.bob.host, c.bob, "listen", "--relay", relay.address())
			to := throughRelays(bob.address())
			wantText(t, to, `/udp/4001/noise/p2p/\w+/p2p-circuit`, `/dns/relay.test/tcp/443/tls/ws/p2p/\w+/p2p-circuit`)
			l.wantSend(c.alice, to, bob)

			relay.stop()
			bob.stderr.Await(t, "No reservation")
			l.relay("--key", key).address()
			start := time.Now()
			bob.stderr.Await(t, "The address is now "+bob.address())
			t.Logf("reserved again in %v", time.Since(start).Round(time.Millisecond))
			l.wantSend(c.alice, clitest.Must(clitest.Must(missive.ParseAddr(to)).Ticket()), bob)
		})
	}
}

func TestKernelWebShareAndGet(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "ConnectPort 443")
	l.tinyproxy(l.bob, "ConnectPort 443")
	text, dir := strings.Repeat(rand.Text(), 100_000), t.TempDir()
	bob := l.missive(l.bob.host, "HTTPS_PROXY=10.0.2.1:3128", "share", clitest.TempFile(t, text), "--relay", l.relay().address())
	l.missive(l.alice.host, "HTTPS_PROXY=10.0.1.1:3128", "get", bob.stdout.Await(t, "\n"), dir).exits(0)
	if got, err := os.ReadFile(filepath.Join(dir, "file")); string(got) != text {
		t.Errorf("got %d bytes, which are not the file's %d: %v", len(got), len(text), err)
	}
}

func TestKernelWebWaitsForARelayBehindAProxy(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "")
	l.microsocks(l.alice)
	key := filepath.Join(t.TempDir(), "relay.key")
	wss := "/dns/relay.test/tcp/443/tls/ws/p2p/" + strings.TrimSpace(clitest.Execute(t, "", "id", "--key", key).Exits(0))
	var listeners []*webProcess
	for env, cause := range map[string]string{"HTTPS_PROXY=10.0.1.1:3128": "it answered 500", "ALL_PROXY=socks5://10.0.1.1": "it answered: connection refused"} {
		listener := l.missive(l.alice.host, env, "listen", "--wait", "--relay", wss)
		listener.stderr.Await(t, cause)
		listeners = append(listeners, listener)
	}
	l.relay("--key", key)
	for _, listener := range listeners {
		listener.stderr.Await(t, "/p2p-circuit/")
	}
}

func TestKernelWebProxyIsNotThePeersAddress(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "")
	l.serveTLS(l.alice.gateway, "10.0.1.1:3129", "10.0.1.1:3128")
	relay := l.relay("--addr", "/ip4/"+webIP+"/tcp/80/ws").address()
	ws, wss := clitest.Only(relay, "/80/ws/"), clitest.Only(relay, "/tls/ws/")
	for _, c := range []struct{ env, to string }{
		{"HTTP_PROXY=10.0.1.1:3128 HTTPS_PROXY=10.0.1.1:1", ws},
		{"HTTPS_PROXY=10.0.1.1:3128", ws},
		{"HTTPS_PROXY=10.0.1.1:3128 NO_PROXY=other.test,10.0.0.0/8", wss},
		{"HTTPS_PROXY=https://10.0.1.1:3129", wss},
	} {
		where, _, _ := strings.Cut(c.to, "/p2p/")
		wantText(t, l.missive(l.alice.host, c.env, "route", c.to).exits(0), `address +`+where+`\n`)
	}
}

// serveTLS puts TLS in front of a server, for tinyproxy has none.
func (l *webLab) serveTLS(ns *netns.Namespace, addr, server string) {
	pair := clitest.Must(tls.LoadX509KeyPair(l.certificate.certFile, l.certificate.keyFile))
	listener := tls.NewListener(l.listen(ns, addr), &tls.Config{Certificates: []tls.Certificate{pair}})
	go func() {
		front, err := listener.Accept()
		if err != nil {
			return
		}
		defer front.Close()
		if back, err := netns.Inside(ns, func() (net.Conn, error) { return net.Dial("tcp", server) }); err == nil {
			defer back.Close()
			go io.Copy(front, back)
			io.Copy(back, front)
		}
	}()
}

func TestKernelWebProxyIsPassedBy(t *testing.T) {
	l := newWebLab(t)
	const dead = "HTTPS_PROXY=10.0.1.1:1 " + knowsNames
	wss := clitest.Only(l.relay().address(), "/tls/ws/")
	l.missive(l.alice.gateway, dead, "route", wss).exits(cli.ExitFailure)
	wantText(t, l.missive(l.alice.gateway, dead+" NO_PROXY=.test", "route", wss).exits(0), `address +/ip4/`+webIP+`/tcp/443/tls/sni/relay.test/ws\n`)
	l.missive(l.wan, dead, "route", strings.Replace(wss, "/dns/relay.test", "/ip4/127.0.0.1", 1)).exits(0)
}

func TestKernelWebProxyFailuresAreNamed(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "ConnectPort 443\nBasicAuth alice s3cr3t")
	l.microsocks(l.alice, "-u", "alice", "-P", "s3cr3t")
	l.listen(l.alice.gateway, "10.0.1.1:9") // which never answers
	wss := clitest.Only(l.relay().address(), "/tls/ws/")
	const good, named = "HTTPS_PROXY=alice:s3cr3t@10.0.1.1:3128", `proxy http://10.0.1.1:3128 \(HTTPS_PROXY\): `
	untrusting := good + " SSL_CERT_FILE=" + newWebCertificate(t, time.Hour, "relay.test").certFile
	failures := map[*webProcess]string{}
	for _, c := range []struct{ env, to, want string }{
		{"HTTPS_PROXY=10.0.1.1:3128", wss, named + "it answered 407 .*USER:PASSWORD@"},
		{"HTTPS_PROXY=alice:s3cr3t2@10.0.1.1:3128", wss, named + "it answered 40[17]"},
		{good, strings.Replace(wss, "/443/", "/8443/", 1), named + "it answered 403"},
		{good, strings.Replace(wss, "relay.test", "unknown.test", 1), named + "it answered 50"},
		{untrusting, wss, "through " + named + ".*unknown authority"},
		{"HTTPS_PROXY=alice:s3cr3t@10.0.1.1:1", wss, `proxy http://10.0.1.1:1 .*refused`},
		{"HTTPS_PROXY=alice:s3cr3t@10.0.1.1:9", wss, `proxy http://10.0.1.1:9 .*did not connect us`},
		{"ALL_PROXY=socks5://alice:s3cr3t@10.0.1.1:9", wss, `proxy socks5://10.0.1.1:9 .*did not connect us`},
		{"ALL_PROXY=socks5://alice:s3cr3t2@10.0.1.1", wss, `proxy socks5://10.0.1.1:1080 \(ALL_PROXY\): .*authentication failed`},
		{"ALL_PROXY=socks5://10.0.1.1", wss, `proxy socks5://10.0.1.1:1080 .*authentication`},
		{"HTTPS_PROXY=alice:s3cr3t#@10.0.1.1:3128", wss, `HTTPS_PROXY is not a proxy's address`},
	} {
		failures[l.missive(l.alice.host, c.env, "send", c.to)] = c.want
	}
	for process, want := range failures {
		said := process.exits(cli.ExitFailure)
		wantText(t, said, want)
		if strings.Contains(said, "s3cr3t") {
			t.Errorf("the password is in: %s", said)
		}
	}
}

// nginxLocation is as in docs/web.md.
func nginxLocation(path, upstream string) string {
	return `location = ` + path + ` {
		proxy_pass http://` + upstream + `;
		proxy_http_version 1.1;
		proxy_set_header Upgrade $http_upgrade;
		proxy_set_header Connection upgrade;
		proxy_set_header X-Real-IP $remote_addr;
	}`
}

func TestKernelWebBehindNginx(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "")
	l.tinyproxy(l.bob, "")
	l.nginx(l.wan, nginxLocation("/apps/node", "127.0.0.1:8080")+nginxLocation("/relay", "127.0.0.1:4002")+"location / { return 404; }")
	const site, alice = "/dns/relay.test/tcp/443/tls/ws", "HTTPS_PROXY=10.0.1.1:3128"

	handler := websocket.NewHandler(websocket.Config{})
	mux := http.NewServeMux()
	mux.HandleFunc("/apps/node", func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = r.Header.Get("X-Real-IP")
		handler.ServeHTTP(w, r)
	})
	go http.Serve(l.listen(l.wan, "127.0.0.1:8080"), mux)
	node := clitest.Must(missive.New(missive.Config{Listen: []string{site + "/http-path/apps%2Fnode"}, Transports: []route.Transport{handler}}))
	defer node.Close()
	node.Handle("/where", func(_ context.Context, m *missive.Message) error {
		return m.Reply([]byte(node.Stats().Conns[0].Route.Remote.String()))
	})
	wantText(t, l.missive(l.alice.host, alice, "request", node.Addr().String(), "--protocol", "/where").exits(0), `^/ip4/198.18.1.2/tcp/0/`)
	wantText(t, l.missive(l.alice.host, alice, "route", site+"/p2p/"+node.ID().String()).exits(cli.ExitFailure), "the web server answered 404")

	relay := l.missive(l.wan, "", "relay", "--addr", "/ip4/127.0.0.1/tcp/4002/ws", "--announce", site+"/http-path/relay")
	bob := l.missive(l.bob.host, "HTTPS_PROXY=10.0.2.1:3128", "listen", "--relay", relay.address())
	l.wantSend(alice, throughRelays(bob.address()), bob)
}
