package websocket

// Which proxy, if any, the environment names for an address.

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/missive/missive/internal/base/pasted"
)

// neverProxied is what would mean another host to a proxy, besides the loopback addresses.
const neverProxied = "localhost,0.0.0.0,::,fe80::/10"

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks": "1080", "socks5": "1080", "socks5h": "1080"}

// errProxyURL quotes nothing, since any part of a malformed URL may be of the password.
var errProxyURL = errors.New("it must look like http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT, with any special characters of a password written as %XX")

// proxyFor returns nil if a is to be dialled directly.
func (t *transport) proxyFor(a address) (*proxy, error) {
	if !t.usesProxies {
		return nil, nil
	}
	names := []string{"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}
	if a.secure || os.Getenv("REQUEST_METHOD") != "" { // under CGI, a request's header sets HTTP_PROXY
		names = names[2:]
	}
	variable, value := firstSet(names...)
	if value == "" || isExempt(a) {
		return nil, nil
	}
	at, err := parseProxy(value)
	if err != nil {
		return nil, fmt.Errorf("%s is not a proxy's address: %w", variable, err)
	}
	return &proxy{at, variable}, nil
}

func firstSet(names ...string) (name, value string) {
	for _, name := range names {
		if value := pasted.Trim(os.Getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

// isExempt reports whether a is on this host, or NO_PROXY lists its host or its /sni name.
func isExempt(a address) bool {
	_, listed := firstSet("no_proxy", "NO_PROXY")
	config := httpproxy.Config{HTTPSProxy: "any", NoProxy: strings.Join(pasted.List(listed, neverProxied), ",")}
	choose := config.ProxyFunc()
	host, port, _ := net.SplitHostPort(a.hostPort) // if it is malformed, so is the direct dial
	exempts := func(host string) bool {
		chosen, _ := choose(&url.URL{Scheme: "https", Host: net.JoinHostPort(strings.TrimSuffix(host, "."), port)}) // only CGI fails
		return chosen == nil
	}
	return host == "" || exempts(host) || a.name != "" && exempts(a.name)
}

// parseProxy returns a URL that has a known scheme, a host and a port.
func parseProxy(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return nil, errProxyURL
	}
	if defaultPorts[u.Scheme] == "" {
		return nil, errors.New("its scheme must be http, https, socks5 or socks5h")
	}
	port := cmp.Or(u.Port(), defaultPorts[u.Scheme])
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return nil, errors.New("its port must be a number up to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return u, nil
}
