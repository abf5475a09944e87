// Package udp is the raw UDP transport. It adds nothing: a plain net.UDPConn at the
// other end sees just the payload.
//
// A message that it emits holds its source and destination, and inherits UDP's
// context, in which every flag is clear. A message that it sends must have a
// destination, no flag, and at most the MTU's bytes. On Linux it sends and receives
// in batches, with segmentation offload where the kernel and the interface allow.
//
// A socket is known by the address that it is bound to. With a wildcard, that is also
// the destination of what arrives. A message whose source is that very destination, and
// not a copy of it, leaves from the address that was dialled, for as long as the host has
// it. For any other the system chooses.
package udp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Why Send refuses a message, besides a [*message.TooLargeError].
var (
	ErrNoDestination = errors.New("udp: the message has no destination")
	ErrFlags         = errors.New("udp: the message has flags that UDP does not give")
)

// Config adjusts the transport. The zero value is right for most uses.
type Config struct {
	// Network is where sockets come from; nil is the operating system.
	Network route.Network
	// MTU is the largest payload that is sent. The default, 1,452, fits Ethernet under IPv6. With that default,
	// a node's busy connections on the system's sockets probe beyond it, up to the interface's MTU.
	MTU int
	// NoGSO and NoGRO turn off segmentation offload for sending and for receiving.
	NoGSO, NoGRO bool
}

// New returns a transport for addresses such as /ip4/192.0.2.1/udp/4001.
func New(config Config) route.Transport {
	t := &transport{config: config, jumbo: config.MTU == 0}
	t.config.Network = osnet.Or(config.Network)
	t.config.MTU = min(cmp.Or(config.MTU, 1452), maxPayload)
	t.ctx.SetProvided(0)
	t.ctx.SetMTU(t.config.MTU)
	t.sockets.Store(new([]*socket))
	if t.jumbo {
		return jumboTransport{t}
	}
	return t
}

// A jumboTransport is a transport whose MTU was left to the default.
type jumboTransport struct{ *transport }

// InterfaceMTU implements route.JumboTransport.
func (t jumboTransport) InterfaceMTU(addr ma.Multiaddr) int {
	remote, err := parse(addr)
	if err != nil || !slices.ContainsFunc(*t.sockets.Load(), func(s *socket) bool { return s.system != nil }) {
		return 0
	}
	return min(udpsock.LargestPayload(remote), maxPayload)
}

type transport struct {
	config   Config
	jumbo    bool
	observer *udpsock.Observer
	ctx      message.Context
	readers  sync.WaitGroup
	sockets  atomic.Pointer[[]*socket] // replaced under mu

	mu        sync.Mutex
	closed    bool
	listeners int // they are the first of sockets
}

var _ udpsock.Observed = (*transport)(nil)

func (t *transport) Observe(o *udpsock.Observer) { t.observer = o }

func (t *transport) Spec() route.Spec {
	return route.Spec{Name: "udp", Cost: 10, MTU: t.config.MTU, Datagram: true}
}

func (*transport) Handles(addr ma.Multiaddr) bool { return netaddr.IsHostPort(addr, ma.P_UDP) }

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	local, err := parse(addr)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s, err := t.open(local, r, true)
	if err != nil {
		return nil, err
	}
	return s.addr, nil
}

func (t *transport) Dial(_ context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	remote, err := parse(addr)
	if err != nil {
		return nil, err
	}
	s, err := t.socketTo(remote, r)
	if err != nil {
		return nil, err
	}
	ctx := new(message.Context)
	ctx.Inherit(&t.ctx)
	ctx.SetSource(s.addr)
	ctx.SetDestination(format(remote))
	return ctx, nil
}

// socketTo returns a socket that reaches remote, or opens one that r receives
// from. A listening socket is preferred, so that peers see the port they can dial.
func (t *transport) socketTo(remote netip.AddrPort, r route.Receiver) (*socket, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range *t.sockets.Load() {
		if netaddr.Reaches(s.local.Addr(), remote.Addr()) && (s.receiver != nil || r == nil) {
			return s, nil
		}
	}
	return t.open(netaddr.BindFor(remote.Addr()), r, false)
}

func (t *transport) open(local netip.AddrPort, r route.Receiver, listens bool) (*socket, error) {
	if t.closed {
		return nil, route.ErrClosed
	}
	network := "udp6"
	if local.Addr().Is4() {
		network = "udp4"
	}
	conn, err := t.config.Network.ListenPacket(context.Background(), network, local.String())
	if err != nil {
		return nil, err
	}
	s, err := newSocket(t, conn, r, listens)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	sockets := slices.Clone(*t.sockets.Load())
	at := len(sockets)
	if listens {
		at = t.listeners
		t.listeners++
	}
	t.sockets.Store(new(slices.Insert(sockets, at, s)))
	if r != nil {
		t.readers.Go(s.read)
	}
	return s, nil
}

// Send sends every message that it can, and returns the first error.
func (t *transport) Send(batch ...*message.Message) error {
	var first error
	for len(batch) > 0 {
		n, err := t.sendRun(batch)
		batch = batch[n:]
		if t.observer != nil && udpsock.QueueFull(err) { // to a node, a loss like any other
			t.observer.SendFailed()
			continue
		}
		first = cmp.Or(first, err)
	}
	return first
}

// sendRun sends the first message, and with it those that follow and go the same
// way. It returns how many it dealt with.
func (t *transport) sendRun(batch []*message.Message) (int, error) {
	ctx := batch[0].Context()
	oversize, _ := route.OversizeKey.Get(ctx)
	limit := t.limit(ctx)
	if err := check(batch[0], limit, oversize); err != nil {
		return 1, err
	}
	source, destination := ctx.Source(), ctx.Destination()
	remote, err := parse(destination)
	if err != nil {
		return 1, err
	}
	s, err := t.socketFrom(source, remote)
	if err != nil {
		return 1, err
	}
	n := 1
	for ; !oversize && n < len(batch) && batch[n].Len() <= limit; n++ {
		next := batch[n].Context()
		if next.Required()|next.Provided() != 0 || !same(next.Destination(), destination) || !netaddr.Identical(next.Source(), source) {
			break
		}
	}
	return n, s.write(batch[:n], way{from: s.locals.find(source), to: remote, mayFragment: oversize})
}

// limit returns the MTU, unless a connection has raised its own.
func (t *transport) limit(ctx *message.Context) int {
	if raised := ctx.MTU(); t.jumbo && raised <= maxPayload {
		return max(raised, t.config.MTU)
	}
	return t.config.MTU
}

func check(m *message.Message, limit int, oversize bool) error {
	switch ctx := m.Context(); {
	case ctx.Required()|ctx.Provided() != 0:
		return fmt.Errorf("%w: %v", ErrFlags, ctx.Required()|ctx.Provided())
	case len(ctx.Destination()) == 0:
		return ErrNoDestination
	case m.Len() > limit && !oversize:
		return &message.TooLargeError{Size: m.Len(), Limit: limit}
	}
	return nil
}

func (t *transport) socketFrom(source ma.Multiaddr, remote netip.AddrPort) (*socket, error) {
	if source == nil {
		return t.socketTo(remote, nil)
	}
	for _, s := range *t.sockets.Load() {
		if same(s.addr, source) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("udp: no socket is bound to the message's source %v", source)
}

func (t *transport) Close() error {
	t.mu.Lock()
	var errs []error
	for _, s := range *t.sockets.Swap(new([]*socket)) {
		s.closed.Store(true)
		errs = append(errs, s.conn.Close())
	}
	t.closed = true
	t.mu.Unlock()
	t.readers.Wait()
	return errors.Join(errs...)
}

// same is Equal, and quick for an address that is shared.
func same(a, b ma.Multiaddr) bool { return netaddr.Identical(a, b) || a.Equal(b) }

// parse turns an address into numbers, resolving a name if it has one.
func parse(addr ma.Multiaddr) (netip.AddrPort, error) {
	if !netaddr.IsHostPort(addr, ma.P_UDP) {
		return netip.AddrPort{}, fmt.Errorf("%v is not a UDP address", addr)
	}
	if code := addr[0].Code(); code == ma.P_IP4 || code == ma.P_IP6 {
		ip, _ := netip.AddrFromSlice(addr[0].RawValue())
		port := addr[1].RawValue()
		return netip.AddrPortFrom(ip.Unmap(), uint16(port[0])<<8|uint16(port[1])), nil
	}
	resolved, err := manet.ToNetAddr(addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return addrPort(resolved)
}
