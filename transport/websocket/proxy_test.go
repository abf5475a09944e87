package websocket

// Nothing here opens a socket. Real proxies are tested in network namespaces, by .ci/suites/web.sh.

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
	"unicode"

	ma "github.com/multiformats/go-multiaddr"
)

func setProxies(t *testing.T, settings string) {
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy", "no_proxy", "request_method"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToUpper(name), "")
	}
	for setting := range strings.SplitSeq(settings, ";") {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func chosenProxy(t *testing.T, addr string) (*proxy, error) {
	a, err := parse(ma.StringCast(addr))
	if err != nil {
		t.Fatal(err)
	}
	return newTransport(Config{}).proxyFor(a)
}

func TestTheEnvironmentChoosesTheProxy(t *testing.T) {
	const ws, wss, direct = "/dns/relay.test/tcp/80/ws", "/dns4/relay.test/tcp/443/wss", "direct"
	for _, c := range []struct{ settings, addr, want string }{
		{"HTTPS_PROXY=http://a:3128", wss, "http://a:3128"},
		{"https_proxy=a:3128", wss, "http://a:3128"},
		{"HTTPS_PROXY=user:secret@a", wss, "http://a:80"},
		{`HTTPS_PROXY= "HTTP://a:3128/" `, wss, "http://a:3128"},
		{"HTTPS_PROXY=https://[2001:db8::1]", wss, "https://[2001:db8::1]:443"},
		{"ALL_PROXY=socks5h://a", wss, "socks5h://a:1080"},
		{"all_proxy=socks://a:9050/", ws, "socks://a:9050"},
		{"ALL_PROXY=socks5://a;HTTPS_PROXY=b", wss, "http://b:80"},
		{"HTTP_PROXY=a;HTTPS_PROXY=b", ws, "http://a:80"},
		{"HTTP_PROXY=a;HTTPS_PROXY=b", wss, "http://b:80"},
		{"HTTPS_PROXY=b", ws, "http://b:80"},
		{"HTTP_PROXY=a", wss, direct},
		{"HTTP_PROXY=a;REQUEST_METHOD=GET", ws, direct},
		{"HTTPS_PROXY=a", "/ip4/10.1.2.3/tcp/80/ws", "http://a:80"},
		{"HTTPS_PROXY=a;NO_PROXY=10.0.0.0/8", "/ip4/10.1.2.3/tcp/80/ws", direct},
		{"HTTPS_PROXY=a;no_proxy=other.example .TEST", wss, direct},
		{"HTTPS_PROXY=a;NO_PROXY=*", wss, direct},
		{"HTTPS_PROXY=a;NO_PROXY=relay.test:8443", wss, "http://a:80"},
		{"HTTPS_PROXY=a;NO_PROXY=relay.test", "/ip4/192.0.2.1/tcp/443/tls/sni/relay.test/ws", direct},
		{"HTTPS_PROXY=a", "/ip4/127.0.0.2/tcp/443/wss", direct},
		{"HTTPS_PROXY=a", "/ip4/0.0.0.0/tcp/443/wss", direct},
		{"HTTPS_PROXY=a", "/ip6/::1/tcp/443/wss", direct},
		{"HTTPS_PROXY=a", "/ip6zone/eth0/ip6/fe80::1/tcp/443/wss", direct},
		{"HTTPS_PROXY=a", "/dns/App.LocalHost./tcp/443/wss", direct},
		{"HTTPS_PROXY=ftp://a", "/dns/localhost/tcp/443/wss", direct},
	} {
		setProxies(t, c.settings)
		via, err := chosenProxy(t, c.addr)
		got := direct
		if via != nil {
			got, _, _ = strings.Cut(via.String(), " ")
		}
		if got != c.want || err != nil {
			t.Errorf("%s, to %s: got %s, %v; want %s", c.settings, c.addr, got, err, c.want)
		}
	}
}

func TestABadProxyVariableIsNamedButNotQuoted(t *testing.T) {
	for value, cause := range map[string]string{
		"http://user:s3cr3t/x@a:3128": "%XX",
		"http://user:1234#s3cr3t@a":   "%XX",
		"user:s3cr3t%@a":              "%XX",
		"http://user:s3cr3t@":         "HOST:PORT",
		"http://a/proxy.pac":          "HOST:PORT",
		"socks4://user:s3cr3t@a":      "scheme",
		"user:s3cr3t@a:99999":         "port",
	} {
		setProxies(t, "ALL_PROXY="+value)
		_, err := chosenProxy(t, "/dns/relay.test/tcp/443/wss")
		text := strings.ToUpper(fmt.Sprint(err))
		if !strings.Contains(text, "ALL_PROXY IS NOT") || !strings.Contains(text, strings.ToUpper(cause)) || strings.Contains(text, "S3CR3T") {
			t.Errorf("%s: %v", value, err)
		}
	}
}

type endless struct{}

func (endless) Read(b []byte) (int, error) { return copy(b, strings.Repeat("x", len(b))), nil }

func TestAProxysAnswerIsShortAndHarmless(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.0 200 Connection established\r\n\r\n":                   "<nil>",
		"HTTP/1.1 407 Who are you\r\n\r\n":                              "407 Who are you; put USER:PASSWORD@",
		"HTTP/1.1 403 \x1b[2J" + strings.Repeat("!", 9000) + "\r\n\r\n": `"403 \x1b[2J!!`,
		"SSH-2.0-\x1b[2J" + strings.Repeat("!", 9000) + "\r\n":          "no HTTP answer",
		"HTTP/1.1 200 OK\r\nEndless: ":                                  "no HTTP answer",
	} {
		var asked strings.Builder
		got := fmt.Sprint((&proxy{url: &url.URL{}}).connect(struct {
			io.Reader
			io.Writer
		}{io.MultiReader(strings.NewReader(answer), endless{}), &asked}, "relay.test:443"))
		if !strings.Contains(got, want) || len(got) > 200 || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("%.40q: %q", answer, got)
		}
		if !strings.HasPrefix(asked.String(), "CONNECT relay.test:443 HTTP/1.1\r\nHost: relay.test:443\r\n") {
			t.Errorf("asked %q", &asked)
		}
	}
}

func TestAPeersNameCannotWriteToTheProxy(t *testing.T) {
	for _, name := range []string{"a\r\nX: y", "a b", "user@a"} {
		if _, err := (&proxy{}).dial(t.Context(), name+":443"); err == nil || !strings.Contains(err.Error(), "no valid host name") {
			t.Errorf("%q: %v", name, err)
		}
	}
}
