package route

import (
	"strings"
	"testing"
)

func TestOriginsAsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"https://example.com":           "https://example.com",
		"'HTTPS://Example.COM:443/'\r":  "https://example.com",
		"http://localhost:8080/":        "http://localhost:8080",
		"http://localhost:443":          "http://localhost:443",
		"http://[::1]:80":               "http://[::1]",
		"http://[0:0:0:0:0:0:0:1]:8080": "http://[::1]:8080",
		"https://Bücher.example:8443":   "https://xn--bcher-kva.example:8443",
		"chrome-extension://abcdef":     "chrome-extension://abcdef",
	} {
		if got, err := parseOrigins([]string{text}); err != nil || got[0] != want {
			t.Errorf("%q became %q, error %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                         "a scheme and a host",
		"example.com":              "a scheme and a host",
		"localhost:8080":           "a scheme and a host",
		"wss://example.com":        "not what the page dials",
		"https://*.example.com":    "no wildcards",
		"https://example.com/game": "as in https://example.com",
	} {
		if _, err := New(Config{Origins: []string{text}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
