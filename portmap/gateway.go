package portmap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/libp2p/go-netroute"

	"github.com/missive/missive/internal/base/netaddr"
)

// requestTimeout bounds a request to the gateway. Nothing else cancels one, for only its answer
// tells what there is to undo.
const requestTimeout = 3 * time.Second

var (
	errNotSpoken = errors.New("the gateway does not speak the protocol") // so the search for it failed
	errNoAnswer  = errors.New("no answer")                               // to a later request
	errOffline   = errors.New("the gateway has no public address: it is offline, or behind a second NAT")
)

// A gateway is a router, as one protocol shows it.
type gateway interface {
	externalIP() (netip.Addr, error)
	// forward makes or renews a mapping, from the wanted external port if that is free.
	forward(p port, wanted uint16) (mapping, error)
	remove(port, mapping) error
}

// A protocol is a way to talk to gateways.
type protocol struct {
	name string
	find func(context.Context, route) (gateway, error)
}

// A port is one of this host's.
type port struct {
	network string // "udp" or "tcp"
	number  uint16
}

func (p port) String() string { return fmt.Sprintf("%s port %d", p.network, p.number) }

// A mapping is what a gateway has granted.
type mapping struct {
	external uint16
	lease    time.Duration
}

// A route is the host's way to the Internet.
type route struct{ local, gateway netip.Addr }

// systemRoute looks up an address that is kept for documentation, and so has no route of its own.
func systemRoute() (route, error) {
	table, err := netroute.New()
	if err != nil {
		return route{}, fmt.Errorf("read the host's routes: %w", err)
	}
	_, gateway, local, err := table.Route(net.IPv4(203, 0, 113, 1))
	if err != nil {
		return route{}, fmt.Errorf("no gateway: the host has no default IPv4 route: %w", err)
	}
	r := route{netaddr.FromIP(local), netaddr.FromIP(gateway)}
	if !r.gateway.Is4() || r.gateway.IsUnspecified() {
		return route{}, errors.New("no gateway: the host's default IPv4 route names none, as on a VPN")
	}
	return r, nil
}

var dualStackLite = netip.MustParsePrefix("192.0.0.0/29") // RFC 6333

// publicIP returns the gateway's external address, if the Internet can reach that.
func publicIP(g gateway) (netip.Addr, error) {
	ip, err := g.externalIP()
	switch {
	case err != nil:
		return ip, err
	case !ip.Is4() || !ip.IsGlobalUnicast():
		return ip, errOffline
	case netaddr.ScopeOf(ip) == netaddr.Private || dualStackLite.Contains(ip):
		return ip, fmt.Errorf("the gateway's own address, %s, is private: it is behind a second NAT", ip)
	}
	return ip, nil
}
