package missivetest

import (
	"net/netip"
	"slices"
)

// Move gives the host a fresh address: behind nat, which may be the one that it is
// behind already, or on the open network if nat is nil. What was set for the links of
// the old address does not follow it.
//
// Wildcard sockets and listeners go on at the new address. Packets to the old one
// vanish, its TCP connections go silent for ever, and UDP sockets that are bound to it
// fail to write.
func (h *Host) Move(nat *NAT) {
	h.machine.change(func() {
		delete(h.network.hosts, h.ip)
		h.attach(nat)
	})
}

// AddInterface gives the machine another interface with a fresh address: behind nat, or
// on the open network if nat is nil. It returns the same machine as seen at that
// interface. Addresses, links, firewalls and resets are each interface's own; ports,
// sockets, nodes and [Host.Kill] are the machine's.
//
// A packet leaves by an interface on its destination's LAN, or else by the oldest that is
// up. A wildcard UDP socket answers from the address at which it last heard that peer.
func (h *Host) AddInterface(nat *NAT) *Host {
	var added *Host
	h.machine.change(func() { added = h.machine.addInterface(nat) })
	return added
}

// SetDown sets whether the interface is down. It keeps its address, but nothing passes:
// its TCP connections wait, and what has no other interface to leave by fails
// with ENETUNREACH.
func (h *Host) SetDown(down bool) {
	h.machine.change(func() { h.down = down })
}

// HideChanges sets whether the machine's nodes are left to find out for themselves about
// [Host.Move], [Host.AddInterface] and [Host.SetDown]. They are told by default.
func (h *Host) HideChanges(hidden bool) {
	h.network.change(func() { h.machine.hidesChange = hidden })
}

// InterfaceAddrs returns the addresses of the machine's interfaces that are up.
func (h *Host) InterfaceAddrs() ([]netip.Addr, error) { return h.current().InterfaceAddrs() }

// Watch has changed called after each change of the machine's interfaces, by the
// goroutine that made it, until stop is called or the machine is killed.
func (h *Host) Watch(changed func()) (stop func()) { return h.current().Watch(changed) }

func (l *incarnation) InterfaceAddrs() ([]netip.Addr, error) {
	l.machine.network.clock.Lock()
	defer l.machine.network.clock.Unlock()
	var addrs []netip.Addr
	for _, h := range l.machine.interfaces {
		if !h.down {
			addrs = append(addrs, h.ip)
		}
	}
	return addrs, nil
}

func (l *incarnation) Watch(changed func()) (stop func()) {
	clock := &l.machine.network.clock
	clock.Lock()
	defer clock.Unlock()
	l.watchers = append(l.watchers, &changed)
	return func() {
		clock.Lock()
		defer clock.Unlock()
		l.watchers = slices.DeleteFunc(l.watchers, func(w *func()) bool { return w == &changed })
	}
}

// change applies an edit of the interfaces, and then tells the watchers, outside the clock.
func (m *machine) change(edit func()) {
	var watchers []*func()
	m.network.change(func() {
		edit()
		if !m.hidesChange {
			watchers = slices.Clone(m.incarnation.watchers)
		}
	})
	for _, changed := range watchers {
		(*changed)()
	}
}

func (m *machine) addInterface(nat *NAT) *Host {
	h := &Host{network: m.network, machine: m}
	h.attach(nat)
	m.interfaces = append(m.interfaces, h)
	return h
}

func (h *Host) attach(nat *NAT) {
	last := &h.network.lastPublic
	if nat != nil {
		last = &h.network.lastPrivate
	}
	h.ip, h.nat = nextIP(last), nat
	h.network.hosts[h.ip] = h
}

// interfaceAt returns the machine's interface that has an address, or nil.
func (m *machine) interfaceAt(ip netip.Addr) *Host {
	if h := m.network.hosts[ip]; h != nil && h.machine == m {
		return h
	}
	return nil
}

// primary returns the first interface that is up, or the first of all if none is.
func (m *machine) primary() *Host {
	return m.interfaces[max(0, slices.IndexFunc(m.interfaces, func(h *Host) bool { return !h.down }))]
}

// resolve turns 0.0.0.0 into the machine's address.
func (m *machine) resolve(a netip.AddrPort) netip.AddrPort {
	if a.Addr().IsUnspecified() {
		return netip.AddrPortFrom(m.primary().ip, a.Port())
	}
	return a
}

// route returns the interface that leads to an address, or nil if all are down.
func (m *machine) route(to netip.Addr) *Host {
	if own := m.interfaceAt(to); own != nil && !own.down {
		return own
	}
	for _, h := range m.interfaces {
		if !h.down && h.nat != nil && !h.leavesNAT(to) {
			return h
		}
	}
	if h := m.primary(); !h.down {
		return h
	}
	return nil
}
