package nat

// The relay's listener for secure WebSockets, and the name under which it is announced.

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/spf13/cobra"
	"golang.org/x/net/idna"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

type wssFlags struct {
	addr, domain string
	files        certificateFiles
	acme         acmeFlags
}

func (f *wssFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.addr, "wss", ":443", "with a certificate, serve secure WebSockets at `HOST:PORT`")
	cmd.Flags().StringVar(&f.domain, "domain", "", "the `NAME` by which peers dial them (default the first in --tls-cert)")
	cmd.Flags().StringVar(&f.files.chain, "tls-cert", "", "take the certificate and its chain from this PEM `FILE`, also once renewed")
	cmd.Flags().StringVar(&f.files.key, "tls-key", "", "the PEM `FILE` with the certificate's private key")
	f.acme.add(cmd)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("tls-cert", "acme")
}

func (f *wssFlags) listen(ctx context.Context) (net.Listener, error) {
	addr := pasted.Trim(f.addr)
	if !strings.Contains(addr, ":") { // a port alone, which on loopback would serve no peer
		addr = ":" + addr
	}
	return listenTCP(ctx, "--wss", addr)
}

// certificate returns nil if the flags ask for no secure WebSockets.
func (f *wssFlags) certificate(cmd *cobra.Command) (*certificateKeeper, error) {
	given := cmd.Flags().Changed
	if !given("acme") && slices.ContainsFunc([]string{"acme-cache", "acme-email", "acme-accept-terms"}, given) {
		return nil, cli.Usagef("the other --acme flags need --acme, which names the certificate authority")
	}
	if !given("acme") && !given("tls-cert") {
		if given("wss") || given("domain") {
			return nil, cli.Usagef("--wss and --domain need a certificate: give --tls-cert and --tls-key, or --acme")
		}
		return nil, nil
	}
	var domain string
	if given("domain") {
		var err error
		domain, err = parseDomain(f.domain)
		if err != nil {
			return nil, cli.Usagef("--domain must be a name alone, such as relay.example.com, and not %q", f.domain)
		}
	}
	if given("acme") {
		return f.acme.keeper(cmd, domain)
	}
	return f.files.keeper(cmd.ErrOrStderr(), domain)
}

var hostNames = idna.New(idna.MapForLookup(), idna.VerifyDNSLength(true))

// parseDomain returns a DNS name or an IP address as certificates spell it.
func parseDomain(text string) (string, error) {
	text = pasted.Trim(text)
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.WithZone("").String(), nil
	}
	return hostNames.ToASCII(strings.TrimSuffix(text, "."))
}

// firstName returns the first name or IP address in a certificate that can be dialled, or "".
func firstName(leaf *x509.Certificate) string {
	for _, name := range leaf.DNSNames {
		if name, err := parseDomain(name); err == nil { // a wildcard fails
			return name
		}
	}
	if len(leaf.IPAddresses) > 0 {
		return leaf.IPAddresses[0].String()
	}
	return ""
}

func hostPart(domain string) string {
	if host, err := manet.FromIP(net.ParseIP(domain)); err == nil {
		return host.String()
	}
	return "/dns/" + domain
}

func isSecureWebSocket(text string) bool {
	addr, _ := ma.NewMultiaddr(text) // the node says what is wrong with it
	return netaddr.Has(addr, ma.P_WSS) || netaddr.Has(addr, ma.P_TLS) && netaddr.Has(addr, ma.P_WS)
}

// listenTCP listens where a flag says. ":PORT" is every interface, and a port alone is loopback.
func listenTCP(ctx context.Context, flag, text string) (net.Listener, error) {
	addr, err := parseHostPort(flag, text, 0)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(pasted.Trim(text), ":") {
		addr = pasted.Trim(text)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

// addWSS has a node serve the listener, and announce it unless --announce has put it elsewhere.
func addWSS(config *missive.Config, listener net.Listener, certificate *certificateKeeper) {
	public := fmt.Sprintf("%s/tcp/%d/tls/ws", hostPart(certificate.domain), listener.Addr().(*net.TCPAddr).Port)
	transport := websocket.New(websocket.Config{Network: oneListener{osnet.Or(nil), listener}, ListenTLS: certificate.tlsConfig()})
	config.Transports = append(config.Transports, namedListener{transport, ma.StringCast(public)})
	config.Listen = append(config.Listen, public)
	if len(config.Announce) > 0 && !slices.ContainsFunc(config.Announce, isSecureWebSocket) {
		config.Announce = append(config.Announce, public)
	}
}

// oneListener is a network whose listener is open already.
type oneListener struct {
	route.Network
	listener net.Listener
}

func (n oneListener) Listen(context.Context, string, string) (net.Listener, error) {
	return n.listener, nil
}

// A namedListener is a transport for one address, which is announced as it stands and not as it is bound.
type namedListener struct {
	route.Transport
	public ma.Multiaddr
}

func (t namedListener) Handles(addr ma.Multiaddr) bool { return addr.Equal(t.public) }

func (t namedListener) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	_, err := t.Transport.Listen(addr, r)
	return addr, err
}
