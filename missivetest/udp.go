package missivetest

import (
	"net"
	"net/netip"
	"syscall"
)

const (
	maxDatagram       = 65535 - udpHeaders
	defaultReadBuffer = 4 << 20
	datagramCost      = 128 // what a queued datagram takes of the buffer, beside its bytes
)

// A packetConn is a UDP socket. Writes never wait; when its read buffer is full
// it drops what arrives.
type packetConn struct {
	socket
	inbox         []Packet
	queued, limit int
	arrivals      map[netip.AddrPort]*Host // where each sender was last heard, if there are several interfaces
}

func (l *incarnation) listenUDP(at netip.AddrPort) (*packetConn, error) {
	c := &packetConn{limit: defaultReadBuffer}
	c.init(l, "udp")
	return c, bind(&c.socket, at, l.machine.udp, c)
}

func (l *incarnation) dialUDP(to netip.AddrPort) (net.Conn, error) {
	to = l.machine.resolve(to)
	h := l.machine.route(to.Addr())
	if h == nil {
		return nil, syscall.ENETUNREACH
	}
	c, err := l.listenUDP(netip.AddrPortFrom(h.ip, 0))
	c.remote = to
	return c, err
}

func (c *packetConn) receive(p Packet, at *Host) {
	if c.queued >= c.limit || c.remote.IsValid() && p.From != c.remote {
		return
	}
	if len(at.machine.interfaces) > 1 {
		if c.arrivals == nil {
			c.arrivals = map[netip.AddrPort]*Host{}
		}
		c.arrivals[p.From] = at
	}
	c.inbox = append(c.inbox, p)
	c.queued += len(p.Data) + datagramCost
	c.reads.Broadcast()
}

func (c *packetConn) ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error) {
	c.network.clock.Lock()
	defer c.network.clock.Unlock()
	if err := c.await("read", &c.reads, func() bool { return len(c.inbox) > 0 }); err != nil {
		return 0, netip.AddrPort{}, err
	}
	p := shift(&c.inbox)
	c.queued -= len(p.Data) + datagramCost
	return copy(b, p.Data), p.From, nil
}

func (c *packetConn) WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error) {
	n := c.network
	if !to.IsValid() {
		return 0, c.fail("write", syscall.EDESTADDRREQ)
	}
	if len(b) > maxDatagram {
		return 0, c.fail("write", syscall.EMSGSIZE)
	}
	to, err := normalize(to)
	if err != nil {
		return 0, c.fail("write", err)
	}
	data := append([]byte{}, b...)

	n.clock.Lock()
	defer n.clock.Unlock()
	if err := c.await("write", &c.writes, func() bool { return true }); err != nil {
		return 0, err
	}
	if c.incarnation.killed() {
		return len(b), nil
	}
	to = c.incarnation.machine.resolve(to)
	h := c.exit(to)
	if h == nil {
		return 0, c.fail("write", syscall.ENETUNREACH)
	}
	if h.udpBlocked {
		return len(b), nil
	}
	p := Packet{From: netip.AddrPortFrom(h.ip, c.local.Port()), To: to, Data: data}
	if h.leavesNAT(to.Addr()) {
		p.From = h.nat.outbound(p.From, to)
	}
	if n.passes(p) && (n.nats[to.Addr()] != nil || n.reachable(h, to.Addr()) != nil) {
		n.link(h, to.Addr()).carry(p)
	}
	return len(b), nil
}

// exit returns the interface by which a datagram leaves, or nil if there is none.
func (c *packetConn) exit(to netip.AddrPort) *Host {
	m := c.incarnation.machine
	h := c.arrivals[to]
	if !c.wildcard {
		h = m.interfaceAt(c.local.Addr())
	}
	switch {
	case h != nil && !h.down:
		return h
	case c.wildcard:
		return m.route(to.Addr())
	}
	return nil
}

func (c *packetConn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, from, err := c.ReadFromUDPAddrPort(b)
	return n, netAddr("udp", from), err
}

func (c *packetConn) WriteTo(b []byte, to net.Addr) (int, error) {
	udp, ok := to.(*net.UDPAddr)
	if !ok {
		return 0, c.fail("write", syscall.EINVAL)
	}
	return c.WriteToUDPAddrPort(b, udp.AddrPort())
}

func (c *packetConn) Read(b []byte) (int, error) {
	n, _, err := c.ReadFromUDPAddrPort(b)
	return n, err
}

func (c *packetConn) Write(b []byte) (int, error) { return c.WriteToUDPAddrPort(b, c.remote) }

func (c *packetConn) SetReadBuffer(size int) error {
	return c.whileOpen("set", func() { c.limit = size })
}

// SetWriteBuffer has no effect, but quic-go logs a warning without it.
func (c *packetConn) SetWriteBuffer(int) error { return nil }

func (c *packetConn) Close() error {
	return c.whileOpen("close", func() {
		c.markClosed()
		c.inbox = nil
		if !c.incarnation.killed() {
			delete(c.incarnation.machine.udp, c.local.Port())
		}
	})
}
