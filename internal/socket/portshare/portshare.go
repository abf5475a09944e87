// Package portshare lets QUIC listen on a port that the UDP transport has. A QUIC
// packet begins with a byte of 0x40 or more, and a native one never does.
//
// Only sockets on the named ports are touched. QUIC's packets are copied on the way in,
// and go out one at a time.
package portshare

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	firstQUICByte = 0x40
	minPacket     = 1200 // that QUIC cannot do without
	maxPacket     = 1500
	maxWaiting    = 2048 // packets; more are dropped
)

// A Borrower is a QUIC transport that can listen on another transport's sockets.
type Borrower interface {
	// Borrow comes before any other use. The transport is to replace its network with what
	// lend makes of it, and to send packets of at most mtu bytes.
	Borrow(lend func(route.Network) route.Network, mtu int)
}

// Ports says which ports are shared by the sockets that are opened next. The zero value names none.
type Ports struct{ numbers atomic.Pointer[[]string] }

// Set replaces the ports.
func (p *Ports) Set(numbers []string) { p.numbers.Store(&numbers) }

func (p *Ports) has(number string) bool {
	numbers := p.numbers.Load()
	return numbers != nil && slices.Contains(*numbers, number)
}

// Share returns transports, changed so that QUIC finds the UDP transport's sockets on the
// given ports. So UDP must listen first. As in a router, each is the first of its kind.
func Share(transports []route.Transport, ports *Ports) []route.Transport {
	udp, quic := UDP(transports), first(transports, "/ip4/0.0.0.0/udp/0/quic-v1")
	borrower, ok := transports[quic].(Borrower)
	if !ok {
		return transports
	}
	h := &host{Transport: transports[udp], ports: ports, mtu: cmp.Or(transports[udp].Spec().MTU, maxPacket)}
	borrower.Borrow(func(n route.Network) route.Network { return guests{n, h} }, max(h.mtu, minPacket))
	shared := slices.Clone(transports)
	shared[udp] = h
	if jumbo, ok := h.Transport.(route.JumboTransport); ok {
		shared[udp] = jumboHost{h, jumbo}
	}
	return shared
}

// UDP returns the index of the transport that a router would use for UDP.
func UDP(transports []route.Transport) int { return first(transports, "/ip4/0.0.0.0/udp/0") }

func first(transports []route.Transport, addr string) int {
	example := ma.StringCast(addr)
	return slices.IndexFunc(transports, func(t route.Transport) bool { return t.Handles(example) })
}

type jumboHost struct {
	*host
	route.JumboTransport
}

// A host is the UDP transport, with a guest on each shared port.
type host struct {
	route.Transport
	ports *Ports
	mtu   int
	spare sync.Map // of *guest by address, until it is claimed
}

func (h *host) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	if port, _ := addr.ValueForProtocol(ma.P_UDP); !h.ports.has(port) {
		return h.Transport.Listen(addr, r)
	}
	g := &guest{Receiver: r, dispatch: udpsock.Dispatch(r), udp: h.Transport}
	var err error
	g.addr, err = h.Transport.Listen(addr, g)
	if err != nil {
		return nil, err
	}
	g.local, err = manet.ToNetAddr(g.addr)
	if err != nil {
		return nil, err
	}
	key := g.local
	if asked, err := manet.ToNetAddr(addr); err == nil && manet.IsIPUnspecified(addr) {
		key = asked // a network may name one of its addresses instead
	}
	h.spare.Store(key.String(), g)
	return g.addr, nil
}

// guests is QUIC's network: the host's sockets where it has them, and otherwise new ones.
type guests struct {
	route.Network
	host *host
}

func (n guests) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	g, ok := n.host.spare.LoadAndDelete(address)
	switch {
	case !ok:
		return n.Network.ListenPacket(ctx, network, address)
	case n.host.mtu < minPacket:
		return nil, fmt.Errorf("QUIC needs packets of %d bytes, and the UDP transport on its port has an MTU of %d", minPacket, n.host.mtu)
	}
	return g.(*guest), nil
}

// A guest is a receiver to the UDP transport, and a socket to QUIC.
type guest struct {
	route.Receiver
	dispatch func(...*message.Message)
	udp      route.Transport
	addr     ma.Multiaddr
	local    net.Addr

	mu       sync.Mutex
	changed  wait.Cond
	deadline wait.Deadline
	waiting  []packet
	closed   bool
	last     *Sender // of the packet that was read last
}

type packet struct {
	data     []byte
	from, to ma.Multiaddr
}

// A Sender is where a packet came from, as QUIC is told. What QUIC sends back to it leaves from
// the address that the packet came to.
type Sender struct {
	*net.UDPAddr
	text     string
	from, to ma.Multiaddr
}

// String is quick, for it is how QUIC compares each packet's address with its connection's.
func (s *Sender) String() string { return s.text }

func (g *guest) senderOf(p packet) (net.Addr, error) {
	if s := g.last; s != nil && netaddr.Identical(s.from, p.from) && netaddr.Identical(s.to, p.to) {
		return s, nil
	}
	addr, err := manet.ToNetAddr(p.from)
	udp, ok := addr.(*net.UDPAddr)
	if !ok || len(p.to) == 0 {
		return addr, err
	}
	g.last = &Sender{udp, udp.String(), p.from, p.to}
	return g.last, nil
}

// ends returns the source and the destination of a packet for addr.
func (g *guest) ends(addr net.Addr) (source, destination ma.Multiaddr, err error) {
	if s, ok := addr.(*Sender); ok {
		return s.to, s.from, nil
	}
	destination, err = manet.FromNetAddr(addr)
	return g.addr, destination, err
}

func (g *guest) Receive(batch ...*message.Message) { g.divide(batch, g.Receiver.Receive) }

// Dispatch implements route.Dispatcher.
func (g *guest) Dispatch(batch ...*message.Message) { g.divide(batch, g.dispatch) }

// divide keeps QUIC's packets, and passes the rest on.
func (g *guest) divide(batch []*message.Message, pass func(...*message.Message)) {
	start := 0
	for i, m := range batch {
		if m.Len() > 0 && m.Data()[0] >= firstQUICByte {
			pass(batch[start:i]...)
			g.keep(m)
			start = i + 1
		}
	}
	pass(batch[start:]...)
}

func (g *guest) keep(m *message.Message) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case m.Len() > maxPacket:
		netconn.Drop(g.Receiver, drop.Malformed)
	case len(g.waiting) == maxWaiting:
		netconn.Drop(g.Receiver, drop.ReceiverFull)
	default:
		g.waiting = append(g.waiting, packet{bytes.Clone(m.Data()), m.Context().Source(), m.Context().Destination()})
		g.changed.Broadcast()
	}
}

func (g *guest) ReadFrom(b []byte) (int, net.Addr, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for {
		switch {
		case g.closed:
			return 0, nil, net.ErrClosed
		case g.deadline.Passed():
			return 0, nil, os.ErrDeadlineExceeded
		case len(g.waiting) > 0:
			p := g.waiting[0]
			g.waiting[0] = packet{}
			g.waiting = g.waiting[1:]
			from, err := g.senderOf(p)
			return copy(b, p.data), from, err
		}
		_ = g.changed.Wait(context.Background(), &g.mu) // never cancelled
	}
}

func (g *guest) WriteTo(b []byte, to net.Addr) (int, error) {
	source, destination, err := g.ends(to)
	if err != nil {
		return 0, err
	}
	m := message.New(b)
	defer m.Release()
	m.Context().SetSource(source)
	m.Context().SetDestination(destination)
	// The socket may report the failure of any earlier packet, and QUIC would close on that.
	if g.udp.Send(m) != nil {
		netconn.Drop(g.Receiver, drop.SendFailed)
	}
	return len(b), nil
}

// Close leaves the socket to the UDP transport.
func (g *guest) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.deadline.Stop()
	g.changed.Broadcast()
	return nil
}

func (g *guest) LocalAddr() net.Addr { return g.local }

func (g *guest) SetDeadline(t time.Time) error { return g.SetReadDeadline(t) }

func (g *guest) SetReadDeadline(t time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deadline.Set(t, &g.mu, &g.changed)
	return nil
}

func (*guest) SetWriteDeadline(time.Time) error { return nil } // a datagram does not wait
