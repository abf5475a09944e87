package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	libp2pws "github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"golang.org/x/text/encoding/unicode"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

// A webCertificate is self-signed, in PEM, and in files.
type webCertificate struct{ certPEM, keyPEM, certFile, keyFile string }

// newWebCertificate returns one that is valid for two hours, until life from now.
func newWebCertificate(t *testing.T, life time.Duration, names ...string) webCertificate {
	key, end := clitest.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), time.Now().Add(life)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: end.Add(-2 * time.Hour), NotAfter: end}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certPEM := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: clitest.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))}))
	keyPEM := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: clitest.Must(x509.MarshalPKCS8PrivateKey(key))}))
	return webCertificate{certPEM, keyPEM, clitest.TempFile(t, certPEM), clitest.TempFile(t, keyPEM)}
}

func (c webCertificate) trusted() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.certPEM))
	return &tls.Config{RootCAs: roots}
}

func (c webCertificate) client(t *testing.T) *missive.Node {
	node := clitest.Must(missive.New(missive.Config{NoHolePunching: true, Transports: []route.Transport{websocket.New(websocket.Config{DialTLS: c.trusted()})}}))
	t.Cleanup(func() { node.Close() })
	return node
}

func wssRelay(t *testing.T, certFile, keyFile string, flags ...string) *clitest.Invocation {
	return clitest.Execute(t, "", append([]string{"relay", "--wss", "127.0.0.1:0", "--tls-cert", certFile, "--tls-key", keyFile}, flags...)...)
}

// statusOf returns the code and the text of a page of the relay's --status.
func statusOf(t *testing.T, relay *clitest.Invocation, page string) string {
	answer, err := http.Get(regexp.MustCompile(`http://[^/]+`).FindString(relay.Stderr.Await(t, "/metrics\n")) + page)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	return fmt.Sprintf("%d %s", answer.StatusCode, clitest.Must(io.ReadAll(answer.Body)))
}

func wantText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %s in:\n%.3000s", pattern, text)
		}
	}
}

func TestWebRelayServesGoLibp2p(t *testing.T) {
	t.Parallel()
	certificate := newWebCertificate(t, time.Hour, "*.example.com", "localhost")
	relay := wssRelay(t, certificate.certFile, certificate.keyFile, "--addr", "127.0.0.1:0", "--status", "0")
	defer relay.Stop()
	wantText(t, relay.Address(), `^/ip4/127.0.0.1/udp/[^,]+,/ip4/127.0.0.1/tcp/[^,]+,/dns/localhost/tcp/\d+/tls/ws/p2p/\w+$`)
	wss := clitest.Only(relay.Address(), "/tls/ws/")

	bob := certificate.client(t)
	if err := bob.Reserve(t.Context(), clitest.Must(missive.ParseAddr(wss))); err != nil {
		t.Fatal(err)
	}
	stock := clitest.Must(libp2p.New(libp2p.NoListenAddrs, libp2p.EnableRelay(), libp2p.Transport(libp2pws.New, libp2pws.WithTLSClientConfig(certificate.trusted()))))
	defer stock.Close()
	if _, err := client.Reserve(t.Context(), stock, *clitest.Must(peer.AddrInfoFromString(wss))); err != nil {
		t.Fatal(err)
	}
	if err := stock.Connect(t.Context(), *clitest.Must(peer.AddrInfoFromString(bob.Addr().String()))); err != nil {
		t.Fatal(err)
	}
	if result := <-ping.Ping(network.WithAllowLimitedConn(t.Context(), "test"), stock, bob.ID()); result.Error != nil {
		t.Error(result.Error)
	}

	wantText(t, statusOf(t, relay, "/healthz"), "^200 ok\n$")
	wantText(t, statusOf(t, relay, "/metrics"), `missive_connections\{direction="inbound",route="websocket [^"]*yamux"\} 1\n`,
		`missive_certificate_expiry_timestamp_seconds [1-9]`, `missive_relay_reservations 2\n`, `missive_relay_circuits 1\n`, `go_goroutines`)
	wantText(t, statusOf(t, relay, "/"), "^404")
}

func TestWebRelayTakesUpARenewedCertificate(t *testing.T) {
	t.Parallel()
	old, renewed := newWebCertificate(t, time.Hour, "127.0.0.1"), newWebCertificate(t, 90*time.Minute, "127.0.0.1")
	relay := wssRelay(t, old.certFile, old.keyFile)
	defer relay.Stop()
	wantText(t, relay.Address(), `^/ip4/127.0.0.1/tcp/\d+/tls/ws/p2p/\w+$`)
	at, early := clitest.Must(missive.ParseAddr(relay.Address())), old.client(t)
	ping := func(from *missive.Node) {
		t.Helper()
		if _, err := from.Ping(t.Context(), at); err != nil {
			t.Fatal(err)
		}
	}
	ping(early)

	os.Rename(renewed.certFile, old.certFile)
	wantText(t, relay.Stderr.Await(t, "does not match"), "Keeping the certificate in use")
	ping(old.client(t))

	os.Rename(renewed.keyFile, old.keyFile)
	leaf := clitest.Must(tls.LoadX509KeyPair(old.certFile, old.keyFile)).Leaf
	relay.Stderr.Await(t, "valid until "+leaf.NotAfter.UTC().Format("2006-01-02 15:04"))
	ping(renewed.client(t))
	ping(early)
}

func TestWebRelayReadsFilesAsTheyAreSaved(t *testing.T) {
	certificate := newWebCertificate(t, time.Hour, "*.example.com")
	both := "Bag Attributes\n" + certificate.keyPEM + certificate.certPEM
	for _, text := range []string{
		both,
		"\ufeff" + strings.ReplaceAll(certificate.certPEM+certificate.keyPEM, "\n", "\r\n"),
		clitest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(both)),
	} {
		file := clitest.TempFile(t, text)
		relay := wssRelay(t, file, file, "--domain", " Relay.Example.com. ", "--announce", "192.0.2.1:4001")
		wantText(t, relay.Address(), `^/ip4/192.0.2.1/udp/4001/noise/[^,]+,/ip4/192.0.2.1/tcp/4001/[^,]+,/dns/relay.example.com/tcp/[1-9]\d*/tls/ws/p2p/\w+$`)
		relay.Stop()
	}
}

func TestWebRelayPrintsATicket(t *testing.T) {
	certificate := newWebCertificate(t, time.Hour, "relay.test")
	relay := wssRelay(t, certificate.certFile, certificate.keyFile, "--ticket")
	defer relay.Stop()
	wantText(t, relay.Address(), `^\w+$`)
	wantText(t, clitest.Must(missive.ParseAddr(relay.Address())).String(), `^/dns/relay.test/tcp/\d+/tls/ws/p2p/\w+$`)
}

func TestWebRelayNamesWhatIsWrongWithACertificate(t *testing.T) {
	good, other := newWebCertificate(t, time.Hour, "relay.test"), newWebCertificate(t, time.Hour, "*.test")
	expired, early := newWebCertificate(t, -time.Hour, "relay.test"), newWebCertificate(t, 5*time.Hour, "relay.test")
	for cause, args := range map[string][]string{
		"--tls-cert: open":          {filepath.Join(t.TempDir(), "missing.pem"), good.keyFile},
		"--tls-key: read":           {good.certFile, t.TempDir()},
		"may have been switched":    {good.keyFile, good.certFile},
		"does not match":            {good.certFile, other.keyFile},
		"any PEM data":              {clitest.TempFile(t, ""), good.keyFile},
		"cut short":                 {clitest.TempFile(t, good.certPEM+other.certPEM[:200]), good.keyFile},
		"over 1 MiB":                {clitest.TempFile(t, strings.Repeat("x", 2<<20)), good.keyFile},
		"passphrase":                {good.certFile, clitest.TempFile(t, "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----\n")},
		"expired on":                {expired.certFile, expired.keyFile},
		"not valid before":          {early.certFile, early.keyFile},
		"give --domain":             {other.certFile, other.keyFile},
		"relay.test, not elsewhere": {good.certFile, good.keyFile, "--domain", "elsewhere"},
	} {
		wssRelay(t, args[0], args[1], args[2:]...).Exits(cli.ExitFailure, cause)
	}
}

func TestWebRelayNamesWhatIsWrongWithItsFlags(t *testing.T) {
	const acme = "--wss 127.0.0.1:0 --acme https://127.0.0.1:1/directory " // never asked
	for args, cause := range map[string]string{
		"--domain relay.test":                               "need a certificate",
		"--wss 127.0.0.1:0":                                 "need a certificate",
		"--tls-cert file":                                   "tls-key",
		"--tls-cert= --tls-key=":                            "file name",
		"--addr /ip4/127.0.0.1/tcp/0/wss":                   "give --wss",
		"--acme-accept-terms":                               "need --acme",
		"--acme http://127.0.0.1:1":                         "https URL",
		"--status localhost":                                "--status must be",
		"--announce=":                                       "--announce is empty",
		acme:                                                "needs --domain",
		acme + "--domain 192.0.2.1":                         "needs --domain",
		acme + "--domain https://a.test/":                   "a name alone",
		acme + "--domain relay.test":                        "needs --acme-cache",
		acme + "--tls-cert a --tls-key b":                   "none of the others",
		acme + "--domain a.test --acme-cache " + os.DevNull: "needs --acme-accept-terms",
	} {
		clitest.Execute(t, "", append([]string{"relay"}, strings.Fields(args)...)...).Exits(cli.ExitUsage, cause)
	}
	unwritable := append(strings.Fields("relay --domain a.test --acme-accept-terms "+acme), "--acme-cache", clitest.TempFile(t, ""))
	clitest.Execute(t, "", unwritable...).Exits(cli.ExitFailure, "--acme-cache: ")
}
