package route

// Which web pages may connect.

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/pasted"
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// parseOrigins returns each origin as a browser states it (RFC 6454).
func parseOrigins(texts []string) ([]string, error) {
	origins := make([]string, len(texts))
	for i, text := range texts {
		var err error
		origins[i], err = parseOrigin(pasted.Trim(text))
		if err != nil {
			return nil, fmt.Errorf("origin %q: %w", text, err)
		}
	}
	return origins, nil
}

func parseOrigin(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme == "" || u.Hostname() == "":
		return "", errors.New("it needs a scheme and a host, as in https://example.com")
	case u.Scheme == "ws" || u.Scheme == "wss":
		return "", errors.New("it is where the page comes from, with http or https, and not what the page dials")
	case strings.Contains(u.Host, "*"):
		return "", errors.New("there are no wildcards: list each origin")
	case strings.TrimSuffix(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" || u.User != nil:
		return "", fmt.Errorf("it is only a scheme, a host and a port, as in %s://%s", u.Scheme, u.Host)
	}
	host := strings.TrimSuffix(strings.TrimSuffix(u.Host, ":"), ":"+defaultPorts[u.Scheme])
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil {
		host = strings.Replace(host, u.Hostname(), ip.String(), 1)
	}
	host, err = idna.ToASCII(strings.ToLower(host))
	return u.Scheme + "://" + host, err
}

// RefusesOrigin reports whether [Config.Origins] shuts out a dialer with this Origin header, and
// if so counts it as refused. Only a browser sends one, so the empty origin is never refused.
func (p *Port) RefusesOrigin(origin string) bool {
	allowed := p.router.origins
	if origin == "" || len(allowed) == 0 || slices.Contains(allowed, origin) {
		return false
	}
	p.Drop(drop.Origin)
	return true
}
