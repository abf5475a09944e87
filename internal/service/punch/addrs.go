package punch

import (
	"net/netip"
	"slices"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

// Nobody can check the addresses that a peer names for itself. So a node dials few of
// them, none nearer than the relay is, and no host often in vain.
const (
	lowestPort = 1024
	// A host is dialled in vain at most maxMisses times in missWindow.
	maxMisses  = 12
	missWindow = time.Minute
	maxHosts   = 4096 // whose misses are remembered
)

var sharedSpace = netip.MustParsePrefix("100.64.0.0/10") // RFC 6598

// A scope says how far an address reaches.
type scope int

const (
	nowhere scope = iota
	loopback
	private
	public
)

func scopeOf(ip netip.Addr) scope {
	switch {
	case ip.IsLoopback():
		return loopback
	case ip.IsPrivate() || sharedSpace.Contains(ip):
		return private
	case ip.IsGlobalUnicast() && (ip.Is6() || ip.As4()[0] != 0):
		return public
	}
	return nowhere
}

// kindOf names the transport of an address that can be punched, or returns "".
func kindOf(addr ma.Multiaddr) string {
	switch {
	case len(addr) == 2 && addr[1].Code() == ma.P_TCP:
		return "tcp"
	case len(addr) == 3 && addr[1].Code() == ma.P_UDP && (addr[2].Code() == ma.P_NOISE || addr[2].Code() == ma.P_QUIC_V1):
		return addr[2].Protocol().Name
	}
	return ""
}

// choose returns what is worth dialling of addrs, for peers that meet at the given
// circuit: the first host of each IP family, and there one port for each transport.
func choose(addrs []ma.Multiaddr, circuit ma.Multiaddr) []ma.Multiaddr {
	relay, _ := netaddr.IP(circuit)
	var chosen []ma.Multiaddr
	for _, addr := range addrs {
		ip, _ := netaddr.IP(addr)
		if reach := scopeOf(ip); kindOf(addr) == "" || reach == nowhere || reach != public && reach != scopeOf(relay) {
			continue
		}
		port := addr[1].RawValue()
		conflicts := func(other ma.Multiaddr) bool {
			otherIP, _ := netaddr.IP(other)
			return otherIP.Is4() == ip.Is4() && (otherIP != ip || kindOf(other) == kindOf(addr))
		}
		if int(port[0])<<8|int(port[1]) >= lowestPort && !slices.ContainsFunc(chosen, conflicts) {
			chosen = append(chosen, addr)
		}
	}
	return chosen
}

// candidates returns where a node may be reached, the likeliest first, given where a
// relay sees it. Its other ports are guessed to be the same outside the NAT as inside.
func candidates(observed ma.Multiaddr, listening []ma.Multiaddr) []ma.Multiaddr {
	if len(observed) == 0 {
		return listening
	}
	var addrs []ma.Multiaddr
	observed = netaddr.Spell(observed)
	if kindOf(observed) != "tcp" { // the port of an outgoing TCP connection is ephemeral
		addrs = append(addrs, observed)
	}
	for _, addr := range listening {
		if addr[0].Code() == observed[0].Code() {
			addrs = append(addrs, slices.Concat(observed[:1], addr[1:]))
		}
	}
	return append(addrs, listening...)
}

// misses counts the attempts on a host, an IPv4 address or an IPv6 /64, that have not succeeded.
type misses struct {
	since time.Time
	count int
}

// rateLimit counts an attempt on addrs, and returns those whose hosts may have one.
// Refund takes it back, for the host that turned out to be the peer's.
func (v *Service) rateLimit(addrs []ma.Multiaddr) (allowed []ma.Multiaddr, refund func(reached ma.Multiaddr)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	charged := map[netip.Prefix]*misses{}
	for _, addr := range addrs {
		host := netaddr.Source(addr)
		m, _ := v.misses.Get(host)
		if m == nil || time.Since(m.since) > missWindow {
			m = &misses{since: time.Now()}
			v.misses.Add(host, m)
		}
		if charged[host] == nil && m.count < maxMisses {
			m.count++
			charged[host] = m
		}
		if charged[host] != nil {
			allowed = append(allowed, addr)
		}
	}
	return allowed, func(reached ma.Multiaddr) {
		v.mu.Lock()
		defer v.mu.Unlock()
		if m := charged[netaddr.Source(reached)]; m != nil {
			m.count--
		}
	}
}
