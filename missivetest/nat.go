package missivetest

import "net/netip"

// A NATKind says whose datagrams a NAT lets in, in the terms of RFC 3489.
type NATKind int

// The kinds of NAT, from the most open to the least.
const (
	FullCone       NATKind = iota // anyone's, once the socket has sent to anyone
	Restricted                    // those from an IP address that the socket has sent to
	PortRestricted                // those from an address and port that the socket has sent to
	Symmetric                     // the same, and each destination sees a different port
)

// A NAT hides hosts behind one public address. They reach each other directly,
// and share the NAT's links to the rest. TCP connections only go out. Ports are
// not preserved, and mappings last until [NAT.Rebind]. Datagrams from inside to
// the public address loop back, unless [NAT.BlockLoopback] says otherwise.
type NAT struct {
	network *Network
	kind    NATKind
	ip      netip.Addr

	loopbackBlocked bool

	ports  portCounter
	byFlow map[flow]*mapping
	byPort map[uint16]*mapping
}

// A flow is what gets a port of its own. The destination counts only for a symmetric NAT.
type flow struct{ inside, to netip.AddrPort }

type mapping struct {
	flow
	port    uint16
	allowed map[netip.AddrPort]bool
}

// NAT adds a NAT with a fresh public address.
func (n *Network) NAT(kind NATKind) *NAT {
	n.clock.Lock()
	defer n.clock.Unlock()
	nat := &NAT{
		network: n, kind: kind, ip: nextIP(&n.lastPublic),
		ports:  1 << 14, // well away from the hosts' own
		byFlow: map[flow]*mapping{}, byPort: map[uint16]*mapping{},
	}
	n.nats[nat.ip] = nat
	return nat
}

// Host adds a host behind the NAT, with a fresh address in 198.19.0.0/16 that
// nobody outside can reach.
func (nat *NAT) Host() *Host { return nat.network.addHost(nat) }

// IP returns the NAT's public address.
func (nat *NAT) IP() netip.Addr { return nat.ip }

// Rebind forgets every UDP mapping: the old ports go dead, and each socket gets
// a new one when it next sends. TCP connections carry on.
func (nat *NAT) Rebind() {
	nat.network.change(func() {
		clear(nat.byFlow)
		clear(nat.byPort)
	})
}

// BlockLoopback sets whether the NAT drops what its own hosts send to its public
// address, as one without hairpinning does.
func (nat *NAT) BlockLoopback(blocked bool) {
	nat.network.change(func() { nat.loopbackBlocked = blocked })
}

// outbound returns the public source of a datagram on its way out.
func (nat *NAT) outbound(inside, to netip.AddrPort) netip.AddrPort {
	f := flow{inside: inside}
	if nat.kind == Symmetric {
		f.to = to
	}
	m := nat.byFlow[f]
	if m == nil {
		m = &mapping{flow: f, port: nat.ports.next(), allowed: map[netip.AddrPort]bool{}}
		if oldest := nat.byPort[m.port]; oldest != nil {
			delete(nat.byFlow, oldest.flow)
		}
		nat.byFlow[f], nat.byPort[m.port] = m, m
	}
	m.allowed[nat.filterKey(to)] = true
	return netip.AddrPortFrom(nat.ip, m.port)
}

// inbound returns the socket inside that a datagram goes to, or zero.
func (nat *NAT) inbound(from netip.AddrPort, port uint16) netip.AddrPort {
	if nat.loopbackBlocked && from.Addr() == nat.ip {
		return netip.AddrPort{}
	}
	if m := nat.byPort[port]; m != nil && m.allowed[nat.filterKey(from)] {
		return m.inside
	}
	return netip.AddrPort{}
}

// filterKey returns the part of an outside address that the NAT filters on.
func (nat *NAT) filterKey(outside netip.AddrPort) netip.AddrPort {
	switch nat.kind {
	case FullCone:
		return netip.AddrPort{}
	case Restricted:
		return netip.AddrPortFrom(outside.Addr(), 0)
	default:
		return outside
	}
}
