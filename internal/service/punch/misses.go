package punch

import (
	"net/netip"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

const (
	// A host is dialled in vain at most maxMisses times in missWindow.
	maxMisses  = 12
	missWindow = time.Minute
	maxHosts   = 4096 // whose misses are remembered
)

// misses counts the attempts on a host, an IPv4 address or an IPv6 /64, that have not succeeded.
type misses struct {
	since time.Time
	count int
}

// wholeLAN stands for every private host that a peer behind the same NAT names, so that it cannot sweep them.
var wholeLAN netip.Prefix

// rateLimit counts an attempt on addrs, and returns those whose hosts may have one.
// Refund takes it back, for the host that turned out to be the peer's.
func (v *Service) rateLimit(addrs []ma.Multiaddr, oneNAT bool) (allowed []ma.Multiaddr, refund func(reached ma.Multiaddr)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	charged := map[netip.Prefix]*misses{}
	for _, addr := range addrs {
		host := netaddr.Source(addr)
		account := host
		if oneNAT && netaddr.ScopeOf(host.Addr()) == netaddr.Private {
			account = wholeLAN
		}
		m, _ := v.misses.Get(account)
		if m == nil || time.Since(m.since) > missWindow {
			m = &misses{since: time.Now()}
			v.misses.Add(account, m)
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
