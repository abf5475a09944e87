package websocket

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// An address is a WebSocket multiaddr, taken apart.
type address struct {
	tcp, suffix ma.Multiaddr
	secure      bool
	name        string // from /sni
	path        string // from /http-path: escaped as in a URL, without the first slash

	network, hostPort string // tcp, as package net takes it
}

// split fills in all but network and hostPort.
func split(addr ma.Multiaddr) (a address, ok bool) {
	end := slices.IndexFunc(addr, has(ma.P_TCP)) + 1
	a.tcp, a.suffix = addr[:end], addr[end:]
	rest := a.suffix
	// The specification puts the path last, but it is also met with before /ws.
	if i := slices.IndexFunc(rest, has(ma.P_HTTP_PATH)); i >= 0 {
		a.path = strings.TrimPrefix(string(rest[i].RawValue()), "/") // js-libp2p writes the slash
		rest = slices.Concat(rest[:i], rest[i+1:])
	}
	is := func(codes ...int) bool {
		return slices.EqualFunc(rest, codes, func(c ma.Component, code int) bool { return c.Code() == code })
	}
	if is(ma.P_TLS, ma.P_SNI, ma.P_WS) {
		a.name = rest[1].Value()
	}
	a.secure = a.name != "" || is(ma.P_TLS, ma.P_WS) || is(ma.P_WSS)
	return a, (a.secure || is(ma.P_WS)) && netaddr.IsHostPort(a.tcp, ma.P_TCP)
}

func has(code int) func(ma.Component) bool {
	return func(c ma.Component) bool { return c.Code() == code }
}

func parse(addr ma.Multiaddr) (a address, err error) {
	a, ok := split(addr)
	if !ok {
		return a, fmt.Errorf("%v is not a WebSocket address", addr)
	}
	a.network, a.hostPort, err = manet.DialArgs(a.tcp)
	return a, err
}

// url returns what a dial asks the server for.
func (a address) url() (*url.URL, error) {
	path, err := url.PathUnescape(a.path)
	if err != nil {
		return nil, fmt.Errorf("its /http-path: %w", err)
	}
	u := &url.URL{Scheme: "ws", Host: a.hostPort, Path: "/" + path, RawPath: "/" + a.path}
	if a.secure {
		u.Scheme = "wss"
	}
	if a.name != "" {
		u.Host = net.JoinHostPort(a.name, u.Port())
	}
	return u, nil
}

// unknownHost stands for an end that has no TCP address, such as a Unix socket's.
var unknownHost = ma.StringCast("/ip4/0.0.0.0/tcp/0")

// at returns an address of the same kind for another host and port.
func (a address) at(hostPort net.Addr) ma.Multiaddr {
	tcp, err := manet.FromNetAddr(hostPort)
	if err != nil || !netaddr.IsHostPort(tcp, ma.P_TCP) {
		tcp = unknownHost
	}
	return slices.Concat(tcp, a.suffix)
}

// resolvedTo is at for where a dial has led. A name that TLS has checked moves to /sni, so
// that the result can be dialled again.
func (a address) resolvedTo(hostPort net.Addr) ma.Multiaddr {
	host := a.tcp[0]
	if !a.secure || a.name != "" || !slices.Contains([]int{ma.P_DNS, ma.P_DNS4, ma.P_DNS6}, host.Code()) {
		return a.at(hostPort)
	}
	suffix := ma.StringCast("/tls/sni/" + host.Value() + "/ws") // /sni takes whatever /dns does
	if i := slices.IndexFunc(a.suffix, has(ma.P_HTTP_PATH)); i >= 0 {
		suffix = append(suffix, a.suffix[i])
	}
	a.suffix = suffix
	return a.at(hostPort)
}
