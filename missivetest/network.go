// Package missivetest runs nodes on a simulated network, whose links delay,
// lose, repeat, reorder and corrupt packets from a seed. A link can have a plain
// buffer, CoDel or a policer, and several hosts can share it as a bottleneck.
//
// A network made inside a [testing/synctest] bubble runs in virtual time, so a
// minute of a bad link takes milliseconds; made outside, it runs in real time.
// It never touches a real socket, keeps no goroutine, and needs no closing.
//
// Simulated TCP is an ideal sender: it fills its link and never slows down for
// loss, though a lost segment comes a round trip late and holds up those behind
// it. Use it to count round trips and to test faults, not to predict the
// throughput of a real TCP.
package missivetest

import (
	"net/netip"
	"sync"
	"sync/atomic"
)

// A Network joins hosts with links. Its methods, and those of its hosts and
// NATs, may be called at any time from any goroutine.
type Network struct {
	filter    atomic.Pointer[func(Packet) bool]
	filtering sync.Mutex // held while the filter runs; never taken under the clock

	clock       clock // guards all below, and every host, NAT, link and socket
	defaultLink Link
	links       map[ends]*link
	hosts       map[netip.Addr]*Host
	nats        map[netip.Addr]*NAT
	lastPublic  netip.Addr
	lastPrivate netip.Addr
	stalled     []*conn // those whose next segment cannot get through
}

// A Packet is a UDP datagram, or a run of bytes of a TCP connection. Its
// addresses are those on the wire, outside any NAT.
type Packet struct {
	From, To netip.AddrPort
	TCP      bool
	Data     []byte
}

// ends names one direction between two addresses.
type ends struct{ from, to netip.Addr }

// NewNetwork returns a network in which any two hosts are joined by l, once in
// each direction. All their sockets share it, so their flows compete.
func NewNetwork(l Link) *Network {
	n := &Network{
		defaultLink: l,
		links:       map[ends]*link{},
		hosts:       map[netip.Addr]*Host{},
		nats:        map[netip.Addr]*NAT{},
		lastPublic:  netip.AddrFrom4([4]byte{198, 18, 0, 0}),
		lastPrivate: netip.AddrFrom4([4]byte{198, 19, 0, 0}),
	}
	n.clock.start()
	return n
}

// SetDefaultLink changes every link that [Network.SetLink] has not set.
// Packets already on their way are not affected.
func (n *Network) SetDefaultLink(l Link) {
	n.change(func() {
		n.defaultLink = l
		for _, k := range n.links {
			if !k.custom {
				k.set(l)
			}
		}
	})
}

// SetLink changes the links between a and b, in both directions.
func (n *Network) SetLink(a, b *Host, l Link) {
	n.SetOneWayLink(a, b, l)
	n.SetOneWayLink(b, a, l)
}

// SetOneWayLink changes the link from one host to another, and not the way back.
func (n *Network) SetOneWayLink(from, to *Host, l Link) {
	n.change(func() {
		k := n.between(from, to)
		k.custom = true
		k.set(l)
	})
}

// SetBottleneck sets the link from each sender to each receiver, and has them all
// share one rate and buffer. The ways back stay as they are. Setting one of these
// links afterwards gives it a delay and chances of its own, but changes the rate
// and buffer for all.
func (n *Network) SetBottleneck(senders, receivers []*Host, l Link) {
	n.change(func() {
		shared := new(queue)
		for _, from := range senders {
			for _, to := range receivers {
				if from == to {
					continue
				}
				k := n.between(from, to)
				k.custom = true
				k.queue = shared
				k.set(l)
			}
		}
	})
}

// Traffic returns the counts of the link from one host to another.
func (n *Network) Traffic(from, to *Host) Traffic {
	n.clock.Lock()
	defer n.clock.Unlock()
	return n.between(from, to).traffic
}

// Partition cuts the links between a and b. Datagrams vanish; TCP waits.
func (n *Network) Partition(a, b *Host) { n.setCut(a, b, true) }

// Heal undoes [Network.Partition].
func (n *Network) Heal(a, b *Host) { n.setCut(a, b, false) }

func (n *Network) setCut(a, b *Host, cut bool) {
	n.change(func() { n.between(a, b).cut, n.between(b, a).cut = cut, cut })
}

// SetFilter shows f everything that a host sends, before a link delays, drops or
// alters it. A datagram is dropped if f returns false; TCP bytes cannot be dropped.
// A new filter replaces the old, and nil removes it.
//
// Calls to f are made one at a time, by the sender. It may keep Data, and may
// alter it before returning. It may call the methods of the Network, but must
// not block or write to a socket.
func (n *Network) SetFilter(f func(Packet) (pass bool)) {
	if f == nil {
		n.filter.Store(nil)
		return
	}
	n.filter.Store(&f)
}

// Inject delivers a copy of data as a datagram from any address, as a forger or
// a replayer would. It arrives at once, past links and the filter, but must still
// get through the receiver's NAT and firewall.
func (n *Network) Inject(from, to netip.AddrPort, data []byte) {
	n.clock.Lock()
	defer n.clock.Unlock()
	n.deliver(Packet{From: unmap(from), To: unmap(to), Data: append([]byte{}, data...)})
}

// passes asks the filter about p, releasing the clock meanwhile.
func (n *Network) passes(p Packet) bool {
	f := n.filter.Load()
	if f == nil {
		return true
	}
	n.clock.Unlock()
	defer n.clock.Lock()
	n.filtering.Lock()
	defer n.filtering.Unlock()
	return (*f)(p)
}

// change applies an edit that may have opened a way for stalled connections.
func (n *Network) change(edit func()) {
	n.clock.Lock()
	defer n.clock.Unlock()
	edit()
	n.retryStalled()
}

func (n *Network) retryStalled() {
	for _, c := range n.stalled {
		n.clock.after(c.link.Delay, c.resume)
	}
	n.stalled = nil
}

// between returns the link that carries what one host sends to another.
func (n *Network) between(from, to *Host) *link {
	if from.nat == to.nat {
		return n.link(from, to.ip)
	}
	return n.link(from, to.publicIP())
}

// link returns the link from a host towards an address, making it on first use.
// Hosts behind a NAT share its links to the outside.
func (n *Network) link(from *Host, to netip.Addr) *link {
	e := ends{from.ip, to}
	if from.leavesNAT(to) {
		e.from = from.nat.ip
	}
	k := n.links[e]
	if k == nil {
		k = &link{network: n, ends: e, queue: new(queue), custom: from.ip == to}
		if k.custom {
			k.set(Link{}) // loopback is perfect
		} else {
			k.set(n.defaultLink)
		}
		n.links[e] = k
	}
	return k
}

// reachable returns the host that from reaches by the address to, if there is one.
func (n *Network) reachable(from *Host, to netip.Addr) *Host {
	if h := n.hosts[to]; h != nil && (h.nat == nil || h.nat == from.nat) {
		return h
	}
	return nil
}

// deliver hands an arriving datagram to the socket that it is for, if any.
func (n *Network) deliver(p Packet) {
	to := p.To
	if nat := n.nats[to.Addr()]; nat != nil {
		to = nat.inbound(p.From, to.Port())
	}
	if h := n.hosts[to.Addr()]; h != nil && !h.udpBlocked && !h.down {
		if s := h.machine.udp[to.Port()]; s != nil && s.serves(h) {
			s.receive(p, h)
		}
	}
}

// nextIP advances last within its /16.
func nextIP(last *netip.Addr) netip.Addr {
	ip := last.Next()
	if ip.As4()[1] != last.As4()[1] {
		panic("missivetest: a network has room for 65,535 addresses")
	}
	*last = ip
	return ip
}

func unmap(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}
