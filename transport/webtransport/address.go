package webtransport

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

var suffix = ma.StringCast("/quic-v1/webtransport")

// An address is HOST/udp/PORT/quic-v1, perhaps /sni/NAME, /webtransport, and any number of /certhash/HASH.
type address struct {
	udp, bare  ma.Multiaddr // as far as the port, and as far as the hashes
	serverName string
	hashes     []certHash
}

func split(addr ma.Multiaddr) (a address, ok bool) {
	rest := addr
	take := func(codes ...int) *ma.Component {
		if len(rest) == 0 || !slices.Contains(codes, rest[0].Code()) {
			return nil
		}
		taken := &rest[0]
		rest = rest[1:]
		return taken
	}
	take(ma.P_IP6ZONE)
	if take(ma.P_IP4, ma.P_IP6, ma.P_DNS, ma.P_DNS4, ma.P_DNS6) == nil || take(ma.P_UDP) == nil {
		return a, false
	}
	a.udp = addr[:len(addr)-len(rest)]
	if take(ma.P_QUIC_V1) == nil {
		return a, false
	}
	if name := take(ma.P_SNI); name != nil {
		a.serverName = name.Value()
	}
	if take(ma.P_WEBTRANSPORT) == nil {
		return a, false
	}
	a.bare = addr[:len(addr)-len(rest)]
	for hash := take(ma.P_CERTHASH); hash != nil; hash = take(ma.P_CERTHASH) {
		a.hashes = append(a.hashes, certHash(hash.RawValue()))
	}
	return a, len(rest) == 0
}

func (*transport) Handles(addr ma.Multiaddr) bool {
	_, ok := split(addr)
	return ok
}

// resolve is split for an address that is to be used.
func (t *transport) resolve(addr ma.Multiaddr) (address, *net.UDPAddr, error) {
	a, ok := split(addr)
	if !ok {
		return a, nil, fmt.Errorf("%v is not a WebTransport address", addr)
	}
	if t.node.Key == nil {
		return a, nil, errors.New("webtransport: the transport is attached to no node")
	}
	udp, err := manet.ToNetAddr(a.udp)
	if err != nil {
		return a, nil, err
	}
	return a, udp.(*net.UDPAddr), nil
}

func networkOf(udp *net.UDPAddr) string {
	if udp.IP.To4() != nil {
		return "udp4"
	}
	return "udp6"
}

// format returns the address of a socket, with no hashes.
func format(udp net.Addr) ma.Multiaddr {
	addr, _ := manet.FromNetAddr(udp) // fails only without an IP
	return slices.Concat(addr, suffix)
}

// Renew implements [route.Renewer].
func (t *transport) Renew(addr ma.Multiaddr) (ma.Multiaddr, time.Time) {
	a, ok := split(addr)
	if !ok || t.node.Key == nil {
		return addr, time.Time{}
	}
	p := t.schedule.at(time.Now())
	return slices.Concat(a.bare, p.current.multiaddr(), p.next.multiaddr()), p.end
}
