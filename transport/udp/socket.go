package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxPayload = 65507
	maxSources = 16384 // remembered, to spare formatting each datagram's
	errorPause = time.Millisecond
)

type socket struct {
	transport *transport
	conn      net.PacketConn
	system    udpsock.Conn // conn, or nil if that is not the operating system's
	local     netip.AddrPort
	addr      ma.Multiaddr
	locals    *locals        // nil unless it listens on a wildcard
	receiver  route.Receiver // nil if the socket only sends
	dispatch  func(...*message.Message)
	kernel    *kernel // nil where there are no batches
	closed    atomic.Bool
	// fragmenting is held for writing while don't-fragment is off.
	fragmenting sync.RWMutex

	// For the reader alone.
	sources    map[netip.AddrPort]ma.Multiaddr
	lastFrom   netip.AddrPort
	lastSource ma.Multiaddr
}

func newSocket(t *transport, conn net.PacketConn, r route.Receiver, listens bool) (*socket, error) {
	local, err := addrPort(conn.LocalAddr())
	if err != nil {
		return nil, err
	}
	s := &socket{transport: t, conn: conn, local: local, addr: format(local), receiver: r, sources: map[netip.AddrPort]ma.Multiaddr{}}
	if r != nil {
		s.dispatch = udpsock.Dispatch(r)
	}
	s.system, _ = conn.(udpsock.Conn)
	if s.system == nil {
		return s, nil
	}
	udpsock.GrowBuffers(s.system, t.observer)
	udpsock.ForbidFragments(s.system)
	if listens && local.Addr().IsUnspecified() {
		udpsock.ReportDestinations(s.system)
		s.locals = newLocals(s.addr)
	}
	s.kernel = newKernel(s)
	return s, nil
}

func (s *socket) read() {
	if s.kernel != nil {
		s.kernel.read()
		return
	}
	buf, control := make([]byte, maxPayload), make([]byte, udpsock.ControlSize)
	batch := []*message.Message{new(message.Message)}
	for {
		n, controlLen, from, err := s.readOne(buf, control)
		if s.closed.Load() || errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // some systems report here that an earlier send was refused
			time.Sleep(errorPause)
			continue
		}
		s.fill(batch[0], buf[:n], from, s.destination(control[:controlLen]))
		s.dispatch(batch...)
	}
}

func (s *socket) readOne(buf, control []byte) (n, controlLen int, from netip.AddrPort, err error) {
	if s.locals != nil {
		n, controlLen, _, from, err = s.system.ReadMsgUDPAddrPort(buf, control)
		return n, controlLen, from, err
	}
	n, addr, err := s.conn.ReadFrom(buf)
	if err == nil {
		from, err = addrPort(addr)
	}
	return n, 0, from, err
}

// destination returns that of a datagram which came with these control messages.
func (s *socket) destination(control []byte) ma.Multiaddr {
	if s.locals != nil {
		if ip := udpsock.Destination(control); ip.IsValid() {
			return s.locals.copyFor(ip)
		}
	}
	return s.addr
}

// fill makes m the message for a datagram that arrived.
func (s *socket) fill(m *message.Message, data []byte, from netip.AddrPort, to ma.Multiaddr) {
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
	ctx.SetDestination(to)
}

// A way is how datagrams are to leave.
type way struct {
	from        *local // nil if the system chooses
	to          netip.AddrPort
	mayFragment bool
}

func (s *socket) write(run []*message.Message, w way) error {
	if s.kernel != nil {
		return s.kernel.write(run, w)
	}
	var first error
	for _, m := range run {
		first = cmp.Or(first, s.send(m.Data(), 0, w))
	}
	return first
}

// send sends one datagram or, if segment is not zero, several of that size. Once the host has
// lost the address that they should leave from, the system chooses another.
func (s *socket) send(data []byte, segment int, w way) error {
	if w.from == nil || w.from.lost.Load() {
		return s.sendFrom(nil, data, segment, w)
	}
	err := s.sendFrom(w.from.control, data, segment, w)
	if udpsock.SourceLost(err) {
		err = s.sendFrom(nil, data, segment, w)
		w.from.lost.Store(err == nil)
	}
	return err
}

func (s *socket) sendFrom(source, data []byte, segment int, w way) error {
	if s.kernel != nil {
		return s.kernel.send(data, segment, source, w)
	}
	return s.writeMessage(data, source, w)
}

// writeMessage is one call to the socket.
func (s *socket) writeMessage(data, control []byte, w way) (err error) {
	if s.system == nil {
		_, err = s.conn.WriteTo(data, net.UDPAddrFromAddrPort(w.to))
		return err
	}
	if w.mayFragment {
		s.fragmenting.Lock()
		defer s.fragmenting.Unlock()
		udpsock.AllowFragments(s.system)
		defer udpsock.ForbidFragments(s.system)
	} else {
		s.fragmenting.RLock()
		defer s.fragmenting.RUnlock()
	}
	if s.kernel != nil {
		done, err := s.kernel.trySend(data, control, w.to)
		if done {
			return err
		}
	}
	_, _, err = s.system.WriteMsgUDPAddrPort(data, control, w.to)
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
