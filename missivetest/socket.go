package missivetest

import (
	"net"
	"net/netip"
	"time"
)

// A socket is what UDP sockets, TCP connections and listeners have in common.
type socket struct {
	incarnation   *incarnation
	network       *Network
	protocol      string
	local, remote netip.AddrPort // remote is zero unless connected
	wildcard      bool           // it serves every interface, and only the port of local counts
	reads, writes gate
	closed        bool
}

func (s *socket) init(l *incarnation, protocol string) {
	s.incarnation = l
	s.network = l.machine.network
	s.protocol = protocol
	s.reads.L, s.writes.L = &s.network.clock, &s.network.clock
}

// serves reports whether the socket gets what arrives at an interface.
func (s *socket) serves(h *Host) bool { return s.wildcard || s.local.Addr() == h.ip }

func (s *socket) LocalAddr() net.Addr {
	s.network.clock.Lock()
	defer s.network.clock.Unlock()
	if s.wildcard {
		return netAddr(s.protocol, netip.AddrPortFrom(s.incarnation.machine.primary().ip, s.local.Port()))
	}
	return netAddr(s.protocol, s.local)
}

func (s *socket) RemoteAddr() net.Addr { return netAddr(s.protocol, s.remote) }

func (s *socket) SetDeadline(t time.Time) error      { return s.setDeadline(t, &s.reads, &s.writes) }
func (s *socket) SetReadDeadline(t time.Time) error  { return s.setDeadline(t, &s.reads) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.setDeadline(t, &s.writes) }

func (s *socket) setDeadline(t time.Time, gates ...*gate) error {
	return s.whileOpen("set", func() {
		for _, g := range gates {
			g.setDeadline(t)
		}
	})
}

// whileOpen runs do under the clock, unless the socket is closed.
func (s *socket) whileOpen(op string, do func()) error {
	s.network.clock.Lock()
	defer s.network.clock.Unlock()
	if s.closed {
		return s.fail(op, net.ErrClosed)
	}
	do()
	return nil
}

// markClosed fails all present and future calls.
func (s *socket) markClosed() {
	s.closed = true
	s.reads.setDeadline(time.Time{})
	s.writes.setDeadline(time.Time{})
}

// await waits at g until ready, the deadline or Close.
func (s *socket) await(op string, g *gate, ready func() bool) error {
	for {
		if s.closed {
			return s.fail(op, net.ErrClosed)
		}
		if err := g.expired(); err != nil {
			return s.fail(op, err)
		}
		if ready() {
			return nil
		}
		g.Wait()
	}
}

func (s *socket) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: s.protocol, Source: netAddr(s.protocol, s.local), Addr: s.RemoteAddr(), Err: err}
}

func netAddr(protocol string, a netip.AddrPort) net.Addr {
	switch {
	case !a.IsValid():
		return nil
	case protocol == "udp":
		return net.UDPAddrFromAddrPort(a)
	}
	return net.TCPAddrFromAddrPort(a)
}

// shift takes the first element off a queue, leaving nothing for it to keep alive.
func shift[T any](queue *[]T) T {
	var none T
	first := (*queue)[0]
	(*queue)[0] = none
	*queue = (*queue)[1:]
	if len(*queue) == 0 {
		*queue = nil
	}
	return first
}
