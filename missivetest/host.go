package missivetest

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/missive/missive/route"
)

// A Host is a machine, as seen at one interface with one IPv4 address. It is a
// [route.Network], so a node runs on it when given it as Config.Network.
//
// An unspecified or loopback address stands for the host's own, so
// "127.0.0.1:0" listens where other hosts can reach it. Such a socket is a wildcard:
// it serves whatever addresses the machine has, and gives the first as its own.
// Addresses are [*net.UDPAddr] and [*net.TCPAddr]. No name but localhost resolves.
type Host struct {
	network *Network
	machine *machine
	ip      netip.Addr
	nat     *NAT // nil on the open network

	down, udpBlocked, tcpBlocked bool
}

// A machine is what a host's interfaces share.
type machine struct {
	network     *Network
	interfaces  []*Host // in order of preference
	incarnation *incarnation
	off         bool // killed, and silent until it opens a socket again
	hidesChange bool
	udp         map[uint16]*packetConn
	tcp         map[uint16]*listener
	conns       map[*conn]bool // established, and not closed
	ports       portCounter
}

var _ route.WatchableNetwork = (*Host)(nil)

// Host adds a host with a fresh address in 198.18.0.0/16, a range kept for tests.
func (n *Network) Host() *Host { return n.addHost(nil) }

func (n *Network) addHost(nat *NAT) *Host {
	n.clock.Lock()
	defer n.clock.Unlock()
	m := &machine{network: n}
	m.reset()
	return m.addInterface(nat)
}

func (m *machine) reset() {
	m.incarnation = &incarnation{machine: m}
	m.udp, m.tcp, m.conns = map[uint16]*packetConn{}, map[uint16]*listener{}, map[*conn]bool{}
}

// IP returns the host's own address.
func (h *Host) IP() netip.Addr {
	h.network.clock.Lock()
	defer h.network.clock.Unlock()
	return h.ip
}

// BlockUDP sets whether a firewall drops, in silence, all UDP to and from the host.
func (h *Host) BlockUDP(blocked bool) {
	h.network.change(func() { h.udpBlocked = blocked })
}

// BlockTCP sets whether a firewall drops, in silence, all TCP to and from the host.
// Connections and dials wait, and go on once it lets them.
func (h *Host) BlockTCP(blocked bool) {
	h.network.change(func() { h.tcpBlocked = blocked })
}

// ResetTCP resets the host's open TCP connections at both ends at once, as a
// middlebox would. Listeners stay.
func (h *Host) ResetTCP() {
	h.network.change(func() {
		for c := range h.machine.conns {
			if c.host == h && !c.stranded() && !c.peer.stranded() {
				c.receive(segment{kind: reset})
				c.peer.receive(segment{kind: reset})
			}
		}
	})
}

// Kill acts as a loss of power. Every open socket goes silent for ever, with no FIN
// and no error, and its port is free again. The host answers nothing until it next
// opens a socket; from then on it resets its earlier TCP connections.
func (h *Host) Kill() {
	h.network.change(func() {
		h.machine.reset()
		h.machine.off = true
	})
}

// ListenPacket opens a UDP socket. Like a [net.UDPConn], it also has
// ReadFromUDPAddrPort, WriteToUDPAddrPort and SetReadBuffer.
func (h *Host) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	return h.current().ListenPacket(ctx, network, address)
}

// Listen opens a TCP listener.
func (h *Host) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	return h.current().Listen(ctx, network, address)
}

// DialContext opens a connected UDP socket, or a TCP connection, which takes a
// round trip and also has CloseWrite. Where nothing answers, it gives up after
// two minutes.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return h.current().DialContext(ctx, network, address)
}

func (h *Host) current() *incarnation {
	h.network.clock.Lock()
	defer h.network.clock.Unlock()
	return h.machine.incarnation
}

// An incarnation is one run of a host, which lasts until the host is next killed. Each
// socket belongs to one, and reaches nobody once that has been killed.
type incarnation struct {
	machine  *machine
	watchers []*func()
}

func (l *incarnation) killed() bool { return l.machine.incarnation != l }

func (l *incarnation) ListenPacket(_ context.Context, network, address string) (net.PacketConn, error) {
	return open(l, "listen", "udp", network, address, func(at netip.AddrPort) (net.PacketConn, error) {
		return l.listenUDP(at)
	})
}

func (l *incarnation) Listen(_ context.Context, network, address string) (net.Listener, error) {
	return open(l, "listen", "tcp", network, address, l.listenTCP)
}

func (l *incarnation) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network == "udp" || network == "udp4" {
		return open(l, "dial", "udp", network, address, l.dialUDP)
	}
	return open(l, "dial", "tcp", network, address, func(to netip.AddrPort) (net.Conn, error) {
		return l.dialTCP(ctx, to)
	})
}

// open checks the arguments of a call that makes a socket, and makes it under the clock.
func open[S any](l *incarnation, op, protocol, network, address string, create func(netip.AddrPort) (S, error)) (S, error) {
	var none S
	m := l.machine
	if network != protocol && network != protocol+"4" {
		return none, &net.OpError{Op: op, Net: network, Err: syscall.EAFNOSUPPORT}
	}
	at, err := parse(address)
	if err != nil {
		return none, &net.OpError{Op: op, Net: network, Err: err}
	}
	m.network.clock.Lock()
	defer m.network.clock.Unlock()
	if m.off && !l.killed() {
		m.off = false
		m.network.retryStalled()
	}
	s, err := create(at)
	if err != nil {
		return none, &net.OpError{Op: op, Net: network, Addr: netAddr(protocol, m.resolve(at)), Err: err}
	}
	return s, nil
}

func parse(address string) (netip.AddrPort, error) {
	name, digits, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return netip.AddrPort{}, &net.AddrError{Err: "invalid port", Addr: digits}
	}
	ip := netip.IPv4Unspecified()
	if name != "" && name != "localhost" {
		ip, err = netip.ParseAddr(name)
		if err != nil {
			return netip.AddrPort{}, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
		}
	}
	return normalize(netip.AddrPortFrom(ip, uint16(port)))
}

// normalize turns a machine's names for itself into 0.0.0.0.
func normalize(a netip.AddrPort) (netip.AddrPort, error) {
	a = unmap(a)
	switch ip := a.Addr(); {
	case !ip.IsValid() || ip.IsUnspecified() || ip.IsLoopback():
		return netip.AddrPortFrom(netip.IPv4Unspecified(), a.Port()), nil
	case ip.Is6():
		return a, syscall.ENETUNREACH
	}
	return a, nil
}

// bind gives s the address at, or a fresh port for port zero, in one of the
// machine's port tables.
func bind[S any](s *socket, at netip.AddrPort, table map[uint16]*S, owner *S) error {
	m := s.incarnation.machine
	s.wildcard = at.Addr().IsUnspecified()
	at = m.resolve(at)
	if m.interfaceAt(at.Addr()) == nil {
		return syscall.EADDRNOTAVAIL
	}
	port := at.Port()
	if port == 0 {
		port = m.freshPort()
	}
	if port == 0 || table[port] != nil {
		return syscall.EADDRINUSE
	}
	s.local = netip.AddrPortFrom(at.Addr(), port)
	if !s.incarnation.killed() {
		table[port] = owner
	}
	return nil
}

// freshPort returns a port that is free for both UDP and TCP, or zero.
func (m *machine) freshPort() uint16 {
	for range ephemeralPorts {
		if port := m.ports.next(); m.udp[port] == nil && m.tcp[port] == nil {
			return port
		}
	}
	return 0
}

const ephemeralPorts = 1 << 15

// A portCounter goes round the upper half of the ports.
type portCounter uint16

func (c *portCounter) next() uint16 {
	*c++
	return uint16(*c) | ephemeralPorts
}

func (h *Host) publicIP() netip.Addr {
	if h.nat != nil {
		return h.nat.ip
	}
	return h.ip
}

// leavesNAT reports whether what h sends to an address goes out through a NAT.
func (h *Host) leavesNAT(to netip.Addr) bool {
	if h.nat == nil {
		return false
	}
	neighbour := h.network.hosts[to]
	return neighbour == nil || neighbour.nat != h.nat
}
