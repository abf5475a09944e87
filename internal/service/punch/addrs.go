package punch

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
)

// Nobody can check the addresses that a peer names for itself. So a node dials few of
// them, no host often in vain, and none nearer than the relay is, unless that says that
// the peer is behind the same NAT.
const lowestPort = 1024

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

// A meeting is what a node knows, from the relay and not from the peer, of where the two are.
type meeting struct {
	relay   peer.ID
	relayIP netip.Addr
	// observed is where the relay sees the node, or nil.
	observed ma.Multiaddr
	// sharedIP is set if the relay sees both at that address: they are behind one NAT.
	sharedIP netip.Addr
	// believed says that the relay's word on that lets the node dial into its LAN.
	believed bool
}

// choose returns what is worth dialling of addrs: the first host of each IP family, and there one
// port for each transport. With lan, that host may be private, and the NAT that both ends are behind
// comes on top.
func (m meeting) choose(addrs []ma.Multiaddr, lan bool) []ma.Multiaddr {
	var chosen []ma.Multiaddr
	for _, addr := range addrs {
		ip, _ := netaddr.IP(addr)
		reach := netaddr.ScopeOf(ip)
		inReach := reach == netaddr.Public || reach == netaddr.ScopeOf(m.relayIP) || reach == netaddr.Private && lan && ip.Is4() == m.sharedIP.Is4()
		if kindOf(addr) == "" || reach == netaddr.Nowhere || !inReach {
			continue
		}
		port := addr[1].RawValue()
		conflicts := func(other ma.Multiaddr) bool {
			otherIP, _ := netaddr.IP(other)
			if otherIP == ip {
				return kindOf(other) == kindOf(addr)
			}
			return otherIP.Is4() == ip.Is4() && (!lan || ip != m.sharedIP && otherIP != m.sharedIP)
		}
		if int(port[0])<<8|int(port[1]) >= lowestPort && !slices.ContainsFunc(chosen, conflicts) {
			chosen = append(chosen, addr)
		}
	}
	return chosen
}

// toDial returns what may be dialled of the addresses that the peer has named, the LAN first.
func (m meeting) toDial(named []ma.Multiaddr) []ma.Multiaddr {
	chosen := m.choose(named, m.believed)
	return slices.Concat(except(chosen, m.sharedIP), only(chosen, m.sharedIP))
}

func only(addrs []ma.Multiaddr, ip netip.Addr) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool { return !isAt(addr, ip) })
}

func except(addrs []ma.Multiaddr, ip netip.Addr) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool { return isAt(addr, ip) })
}

func isAt(addr ma.Multiaddr, ip netip.Addr) bool {
	at, ok := netaddr.IP(addr)
	return ok && at == ip
}

// explain says why nothing may have got through, when the peer named theirs.
func (m meeting) explain(theirs []ma.Multiaddr) string {
	own, _ := netaddr.IP(m.observed)
	switch {
	case m.sharedIP.IsValid():
		return fmt.Sprintf("both ends are behind the NAT at %v; it does not loop back and its LAN keeps them apart, or neither end listens", m.sharedIP)
	case netaddr.ScopeOf(own) >= netaddr.Private && len(only(theirs, own)) > 0:
		return fmt.Sprintf("both ends seem to be behind the NAT at %v, which may not loop back; the relay does not vouch for that, so give the peer's LAN address", own)
	case len(m.observed) == 0:
		return "the relay did not say where it sees this node"
	case kindOf(netaddr.Spell(m.observed)) != "noise":
		return "the relay did not see this node's UDP port, so it was guessed; a NAT changes ports, a firewall is in the way, or neither end listens"
	}
	return "a NAT is symmetric, a firewall is in the way, or neither end listens"
}

// onLAN returns where listeners are reached at the given address of their host.
func onLAN(ip netip.Addr, listening []ma.Multiaddr) []ma.Multiaddr {
	host, err := manet.FromIP(ip.AsSlice())
	if err != nil {
		return nil
	}
	var addrs []ma.Multiaddr
	for _, addr := range listening {
		if at, _ := netaddr.IP(addr); at == ip || at.IsUnspecified() && at.Is4() == ip.Is4() {
			addrs = append(addrs, slices.Concat(host, addr[1:]))
		}
	}
	return addrs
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
