package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxPayload   = 65507
	kernelBuffer = 8 << 20 // asked for; the system may give less
	maxSources   = 16384   // remembered, to spare formatting each datagram's
	errorPause   = time.Millisecond
)

type socket struct {
	transport *transport
	conn      net.PacketConn
	local     netip.AddrPort
	addr      ma.Multiaddr
	receiver  route.Receiver // nil if the socket only sends
	kernel    *kernel        // nil where there are no batches
	closed    atomic.Bool

	// For the reader alone.
	sources    map[netip.AddrPort]ma.Multiaddr
	lastFrom   netip.AddrPort
	lastSource ma.Multiaddr
}

func newSocket(t *transport, conn net.PacketConn, r route.Receiver) (*socket, error) {
	local, err := addrPort(conn.LocalAddr())
	if err != nil {
		return nil, err
	}
	s := &socket{transport: t, conn: conn, local: local, addr: format(local), receiver: r, sources: map[netip.AddrPort]ma.Multiaddr{}}
	if udp, ok := conn.(*net.UDPConn); ok {
		_, _ = udp.SetReadBuffer(kernelBuffer), udp.SetWriteBuffer(kernelBuffer) // small buffers only cost speed
	}
	s.kernel = newKernel(s)
	return s, nil
}

func (s *socket) read() {
	if s.kernel != nil {
		s.kernel.read()
		return
	}
	buf, batch := make([]byte, maxPayload), []*message.Message{new(message.Message)}
	for {
		n, from, err := s.conn.ReadFrom(buf)
		if s.closed.Load() || errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // some systems report here that an earlier send was refused
			time.Sleep(errorPause)
		} else if source, err := addrPort(from); err == nil {
			s.fill(batch[0], buf[:n], source)
			s.receiver.Receive(batch...)
		}
	}
}

// fill makes m the message for a datagram that arrived.
func (s *socket) fill(m *message.Message, data []byte, from netip.AddrPort) {
	if from != s.lastFrom {
		source, ok := s.sources[from]
		if !ok {
			if len(s.sources) == maxSources {
				clear(s.sources)
			}
			source = format(from)
			s.sources[from] = source
		}
		s.lastFrom, s.lastSource = from, source
	}
	m.Reset(data)
	ctx := m.Context()
	ctx.Inherit(&s.transport.ctx)
	ctx.SetSource(s.lastSource)
	ctx.SetDestination(s.addr)
}

func (s *socket) write(run []*message.Message, to netip.AddrPort) error {
	if s.kernel != nil {
		return s.kernel.write(run, to)
	}
	var first error
	addr := net.UDPAddrFromAddrPort(to)
	for _, m := range run {
		_, err := s.conn.WriteTo(m.Data(), addr)
		first = cmp.Or(first, err)
	}
	return first
}

// writeFragmented sends a datagram that IP may split.
func (s *socket) writeFragmented(data []byte, to netip.AddrPort) error {
	if s.kernel != nil {
		defer s.kernel.allowFragments()()
	}
	_, err := s.conn.WriteTo(data, net.UDPAddrFromAddrPort(to))
	return err
}

func addrPort(addr net.Addr) (netip.AddrPort, error) {
	udp, ok := addr.(*net.UDPAddr)
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("%v is not a UDP address", addr)
	}
	return netip.AddrPortFrom(udp.AddrPort().Addr().Unmap(), udp.AddrPort().Port()), nil
}

func format(addr netip.AddrPort) ma.Multiaddr {
	formatted, _ := manet.FromNetAddr(net.UDPAddrFromAddrPort(addr)) // fails only without an IP
	return formatted
}
