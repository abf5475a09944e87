package ticket

// Which of a peer's addresses a ticket has room for.

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// A reach sorts hosts by who can get there.
type reach int

const (
	publicHost reach = iota // an IPv4 address or a name
	publicIPv6
	lan
	likelyBridge // of containers, on the peer's own host
	loopback
)

var dockerRange = netip.MustParsePrefix("172.16.0.0/12")

func reachOf(addr ma.Multiaddr) reach {
	ip, isIP := netaddr.IP(addr)
	switch scope := netaddr.ScopeOf(ip); {
	case manet.IsIPLoopback(addr), len(addr) > 0 && addr[0].Value() == "localhost":
		return loopback
	case !isIP, scope == netaddr.Public && ip.Is4():
		return publicHost
	case scope == netaddr.Public:
		return publicIPv6
	case scope == netaddr.Private && ip.Is4() && !dockerRange.Contains(ip):
		return lan
	}
	return likelyBridge
}

func isLoopback(addr ma.Multiaddr) bool { return reachOf(addr) == loopback }
func isRemote(addr ma.Multiaddr) bool   { return !isLoopback(addr) }

// bestFirst orders the addresses that the peer has for itself. The first of each reach comes
// before the second of any, so that a host with many of one kind is still found from elsewhere.
func bestFirst(addrs []ma.Multiaddr) []ma.Multiaddr {
	var hosts [loopback + 1][]string
	rank := map[string]int{}
	for _, addr := range addrs {
		r, host := reachOf(addr), addr[0].String()
		if !slices.Contains(hosts[r], host) {
			rank[host] = int(r)
			if len(hosts[r]) > 0 {
				rank[host] += len(hosts)
			}
			hosts[r] = append(hosts[r], host)
		}
	}
	return slices.SortedStableFunc(slices.Values(addrs), func(a, b ma.Multiaddr) int {
		// WebTransport is the slowest to dial.
		return cmp.Or(rank[a[0].String()]-rank[b[0].String()], countHashes(a)-countHashes(b))
	})
}

// countHashes returns how many SHA-256 hashes of certificates addr ends in.
func countHashes(addr ma.Multiaddr) int {
	n := 0
	for n < len(addr) && bytes.HasPrefix(addr[len(addr)-1-n].Bytes(), hashPrefix) {
		n++
	}
	return n
}

// surestFirst orders a relay's addresses. A WebSocket gets through where nothing else does.
func surestFirst(addrs []ma.Multiaddr) []ma.Multiaddr {
	isPlain := func(addr ma.Multiaddr) int {
		if netaddr.Has(addr, ma.P_WS) || netaddr.Has(addr, ma.P_WSS) {
			return 0
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(addrs), func(a, b ma.Multiaddr) int {
		return cmp.Or(cmp.Compare(reachOf(a), reachOf(b)), isPlain(a)-isPlain(b))
	})
}

// choose takes the first relay's surest address, the peer's own best, and then what else fits.
func choose(t Ticket) (contents, error) {
	c := contents{peer: t.Peer, secret: t.Secret}
	var own, via []ma.Multiaddr
	for _, addr := range t.Addrs {
		switch relay, at := netaddr.RelayOf(addr); {
		case relay == "" && len(addr) > 0:
			own = append(own, addr)
		case relay != "" && cmp.Or(c.relay, relay) == relay:
			c.relay = relay
			if len(at) > 0 {
				via = append(via, at)
			}
		}
	}
	if kindOf(c.peer) < 0 || c.relay != "" && kindOf(c.relay) < 0 {
		return c, errors.New("a ticket needs the id of a peer")
	}
	if slices.ContainsFunc(slices.Concat(own, via), isRemote) {
		own = slices.DeleteFunc(own, isLoopback)
	}
	if slices.ContainsFunc(via, isRemote) {
		via = slices.DeleteFunc(via, isLoopback)
	}
	own, via = bestFirst(own), surestFirst(via)
	if len(via) > 0 && !slices.ContainsFunc(via, func(addr ma.Multiaddr) bool { return c.add(&c.via, addr) }) {
		return c, fmt.Errorf("the relay's address %v is too long for a ticket: give a shorter name, or its IP address", via[0])
	}
	for _, addr := range own {
		if addr[0].Equal(&own[0][0]) {
			c.add(&c.own, addr)
		}
	}
	for _, addr := range via {
		if reachOf(addr) <= max(publicHost, reachOf(via[0])) {
			c.add(&c.via, addr)
		}
	}
	for _, addr := range own {
		c.add(&c.own, addr)
	}
	for _, addr := range via {
		c.add(&c.via, addr)
	}
	if len(own) > 0 && len(c.own) == 0 && c.relay == "" {
		return c, fmt.Errorf("the address %v is too long for a ticket", own[0])
	}
	return c, nil
}

// add puts an address in one of c's lists, and reports whether there was room.
func (c *contents) add(list *[]endpoint, addr ma.Multiaddr) bool {
	before := *list
	*list = merge(slices.Clone(before), endpointOf(addr))
	if len(c.encode()) > maxBytes+c.roomForHashes() {
		*list = before
		return false
	}
	return true
}

// roomForHashes is what a ticket may have beyond the usual. With one hash it could run out at any moment.
func (c *contents) roomForHashes() int {
	hashes := 0
	for _, e := range slices.Concat(c.own, c.via) {
		hashes += countHashes(e.tail)
	}
	return min(hashes, 2) * sha256.Size
}

func merge(list []endpoint, e endpoint) []endpoint {
	for i, other := range list {
		sameTail := e.tail.Equal(other.tail)
		if e.host != nil && (e.transports == isWebTransport || other.transports == isWebTransport) {
			if e.host.Equal(other.host) && e.port == other.port && e.transports == other.transports {
				return list
			}
			continue
		}
		if e.host.Equal(other.host) && e.port == other.port && (sameTail || e.host != nil && (e.tail == nil || other.tail == nil)) {
			list[i].transports |= e.transports
			if e.tail != nil {
				list[i].tail = e.tail
			}
			return list
		}
	}
	return append(list, e)
}

func endpointOf(addr ma.Multiaddr) endpoint {
	raw := endpoint{tail: addr}
	if len(addr) < 2 || !slices.Contains(hostCodes[1:], addr[0].Code()) {
		return raw
	}
	if _, packs := packName(&addr[0]); !packs && !isIP(addr[0].Code()) {
		return raw
	}
	e := endpoint{host: &addr[0], port: string(addr[1].RawValue())}
	switch isTCP := addr[1].Code() == ma.P_TCP; {
	case netaddr.IsNative(addr):
		e.transports = hasNative
	case netaddr.IsQUIC(addr):
		e.transports = hasQUIC
	case addr[1].Code() == ma.P_UDP && addr[2:len(addr)-countHashes(addr)].Equal(webTransport):
		e.transports, e.tail = isWebTransport, addr[2+len(webTransport):]
	case isTCP && len(addr) == 2:
		e.transports = hasTCP
	case isTCP && len(addr[2:].Bytes()) < 1<<tailShift:
		e.transports, e.tail = hasTail, addr[2:]
	default:
		return raw
	}
	return e
}
