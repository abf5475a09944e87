package webtransport

import (
	"net"
	"net/netip"
	"sync"
)

// handshakes counts the connections that the node has yet to hear of, in all and by source.
type handshakes struct {
	mu       sync.Mutex
	total    int
	bySource map[netip.Prefix]int
}

// A slot is one of them.
type slot struct {
	table    *handshakes
	source   netip.Prefix // invalid until it is assigned
	released bool
}

func (h *handshakes) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total
}

// take returns nil if limit slots are taken.
func (h *handshakes) take(limit int) *slot {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.total >= limit {
		return nil
	}
	h.total++
	return &slot{table: h}
}

// assign counts the slot against an IPv4 address or an IPv6 /64. It reports false if that has limit already.
func (s *slot) assign(remote net.Addr, limit int) bool {
	ip := remote.(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
	source, h := netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked(), s.table
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.released || h.bySource[source] >= limit {
		return false
	}
	if h.bySource == nil {
		h.bySource = map[netip.Prefix]int{}
	}
	s.source = source
	h.bySource[source]++
	return true
}

// release frees the slot, and reports whether this call did.
func (s *slot) release() bool {
	h := s.table
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.released {
		return false
	}
	s.released = true
	h.total--
	if h.bySource[s.source] > 1 {
		h.bySource[s.source]--
	} else {
		delete(h.bySource, s.source)
	}
	return true
}
