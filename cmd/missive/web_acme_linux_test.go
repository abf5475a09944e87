package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
)

// pebble runs an ACME server in wan, which finds every name at ip, and has the lab trust what it issues.
func (l *webLab) pebble(ip, settings string) *webProcess {
	l.start(l.wan, nil, "pebble-challtestsrv", "-defaultIPv4", ip, "-defaultIPv6", "", "-http01", "", "-https01", "", "-tlsalpn01", "")
	l.awaitPort(l.wan, 8053)
	config := fmt.Sprintf(`{"pebble": {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000",
		"certificate": %q, "privateKey": %q, "httpPort": 80, "tlsPort": 443 %s}}`, l.certificate.certFile, l.certificate.keyFile, settings)
	p := l.start(l.wan, []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}, "pebble", "-config", clitest.TempFile(l.T, config), "-dnsserver", "127.0.0.1:8053")
	l.awaitPort(l.wan, 14000)
	l.awaitPort(l.wan, 15000)
	_, root, _ := strings.Cut(l.get("https://127.0.0.1:15000/roots/0"), " ")
	l.roots = clitest.TempFile(l.T, l.certificate.certPEM+root)
	return p
}

// get returns the code and the text of a page in wan.
func (l *webLab) get(url string) string {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: l.certificate.trusted(), DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			return netns.Inside(l.wan, func() (net.Conn, error) { return net.Dial(network, addr) })
		},
	}}
	answer, err := client.Get(url)
	if err != nil {
		l.Fatal(err)
	}
	defer answer.Body.Close()
	return fmt.Sprintf("%d %s", answer.StatusCode, clitest.Must(io.ReadAll(answer.Body)))
}

func (l *webLab) acmeRelay(state string) *webProcess {
	return l.missive(l.wan, "", "relay", "--addr", ":4001", "--key", filepath.Join(state, "relay.key"), "--status", "9090",
		"--domain", "relay.test", "--acme", "https://127.0.0.1:14000/dir", "--acme-accept-terms", "--acme-cache", state, "--acme-email", "admin@relay.test")
}

const healthURL = "http://127.0.0.1:9090/healthz"

func TestKernelWebACME(t *testing.T) {
	l := newWebLab(t)
	l.tinyproxy(l.alice, "")
	l.tinyproxy(l.bob, "")
	pebble, state := l.pebble(webIP, ""), t.TempDir()
	relay := l.acmeRelay(state)
	// Bob does not wait to hear of the certificate.
	bob := l.missive(l.bob.host, "HTTPS_PROXY=10.0.2.1:3128", "listen", "--relay", relay.address())
	l.wantSend("HTTPS_PROXY=10.0.1.1:3128", throughRelays(bob.address()), bob)
	wantText(t, relay.stderr.String(), "Accepting the terms of service at ", "Serving a certificate for relay.test")
	wantText(t, l.get(healthURL), "^200 ok")

	pebble.stop()
	relay.stop()
	bob.stderr.Await(t, "No reservation")
	again := l.acmeRelay(state)
	bob.stderr.Await(t, "Reserved at")
	l.wantSend("HTTPS_PROXY=10.0.1.1:3128", throughRelays(bob.address()), bob)
	if said := again.stderr.String(); strings.Contains(said, "ACME") || again.address() != relay.address() {
		t.Errorf("after a restart: %s", said)
	}
}

func TestKernelWebACMERenewsAndSaysWhenItCannot(t *testing.T) {
	l := newWebLab(t)
	pebble := l.pebble(webIP, `, "certificateValidityPeriod": 9`)
	relay := l.acmeRelay(t.TempDir())
	pebble.stdout.Await(t, "Issued certificate")
	expiry := func() string {
		_, rest, _ := strings.Cut(l.get("http://127.0.0.1:9090/metrics"), "\nmissive_certificate_expiry_timestamp_seconds ")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	relay.stderr.Await(t, "Serving a certificate")
	first := expiry()
	l.await("a renewal", func() bool { return expiry() != first })
	pebble.stop()
	wantText(t, relay.stderr.Await(t, "the certificate expired"), "ACME: no answer from 127.0.0.1:14000: .*refused")
	wantText(t, l.get(healthURL), "^503 the certificate expired")
}

func TestKernelWebACMESaysWhyAChallengeFails(t *testing.T) {
	l := newWebLab(t)
	l.wan.Shell("ip addr add 198.18.9.9/32 dev lo")
	l.wan.Filter(`chain closed { type filter hook input priority filter; ip daddr 198.18.9.9 tcp dport 443 reject with tcp reset; }`)
	l.pebble("198.18.9.9", "")
	relay := l.acmeRelay(t.TempDir())
	wantText(t, relay.stderr.Await(t, "trying again in 2 minutes"), "ACME: 127.0.0.1:14000 says: its check of the domain, on port 443, failed: .*198.18.9.9")
	wantText(t, l.get(healthURL), "^503 there is no certificate")
	l.missive(l.wan, "", "route", clitest.Only(relay.address(), "/ip4/127.0.0.1/udp/")).exits(0)
}
