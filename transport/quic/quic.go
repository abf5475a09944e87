// Package quic is the transport for libp2p's QUIC, at addresses such as
// /ip4/192.0.2.1/udp/4001/quic-v1.
//
// Unlike the others it authenticates, encrypts and multiplexes by itself. A node's
// traffic goes on its streams, through [route.Muxer].
// Its own messages are the bytes of the first stream, on
// which two Missive nodes negotiate; with any other peer there are none.
package quic

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/socket/certificate"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/socket/portshare"
	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const props = netconn.Props | message.Encrypted

// usualPacket is the size that the library begins with. On a shared port it stays there.
const usualPacket = 1280

var suffix = ma.StringCast("/quic-v1")

// Config adjusts the transport. Only the key is needed.
type Config struct {
	// Key is the identity, which must be the node's.
	Key crypto.PrivKey
	// Network is where sockets come from; nil is the operating system.
	Network route.Network
	// Streams bounds what a peer may have open on a connection: 1,024.
	Streams int
	// Handshakes bounds those being accepted: 1,024. From a quarter of that, a peer must
	// first prove its address.
	Handshakes int
	// HandshakeTimeout bounds a handshake, and PeerTimeout a peer's silence: 10 s and 20 s.
	HandshakeTimeout, PeerTimeout time.Duration
}

// New returns the transport.
func New(config Config) route.Transport {
	config.Network = osnet.Or(config.Network)
	config.Handshakes = cmp.Or(config.Handshakes, 1024)
	silence := cmp.Or(config.PeerTimeout, 20*time.Second)
	t := &transport{config: config, tls: certificate.Config(config.Key, wire.Multiselect), quic: &quic.Config{
		Versions:                   []quic.Version{quic.Version1},
		HandshakeIdleTimeout:       cmp.Or(config.HandshakeTimeout, 10*time.Second) / 2, // the whole may take twice that
		MaxIdleTimeout:             silence,
		KeepAlivePeriod:            silence / 3,
		MaxIncomingStreams:         int64(cmp.Or(config.Streams, 1024)),
		MaxIncomingUniStreams:      -1,
		MaxStreamReceiveWindow:     16 << 20,
		MaxConnectionReceiveWindow: 32 << 20,
		// Roomy from the start, so that a few streams which nobody reads stall no others.
		InitialConnectionReceiveWindow: 16 << 20,
		EnableDatagrams:                true,
		Tracer:                         newTracker,
	}}
	t.shared.SetProvided(props)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

type transport struct {
	config     Config
	observer   *udpsock.Observer
	tls        func() (*tls.Config, error)
	quic       *quic.Config
	shared     message.Context
	ctx        context.Context
	cancel     context.CancelFunc
	running    sync.WaitGroup
	handshakes atomic.Int64

	mu        sync.Mutex
	sockets   []*quic.Transport
	listeners int // they are the first of sockets
}

var (
	_ portshare.Borrower = (*transport)(nil)
	_ udpsock.Observed   = (*transport)(nil)
)

func (t *transport) Observe(o *udpsock.Observer) { t.observer = o }

func (t *transport) Borrow(lend func(route.Network) route.Network, mtu int) {
	t.config.Network = lend(t.config.Network)
	t.quic.InitialPacketSize = uint16(min(mtu, usualPacket))
}

func (*transport) Spec() route.Spec { return route.Spec{Name: "quic", Provides: props, Cost: 20} }

func (*transport) Handles(addr ma.Multiaddr) bool { return netaddr.IsQUIC(addr) }

func (*transport) Send(batch ...*message.Message) error {
	for _, m := range batch {
		c, ok := m.Context().Conn().(*conn)
		if !ok {
			return netconn.ErrNoConn
		}
		if err := c.send(m.Data()); err != nil {
			return err
		}
	}
	return nil
}

func (t *transport) parse(addr ma.Multiaddr) (*net.UDPAddr, *tls.Config, error) {
	if !t.Handles(addr) {
		return nil, nil, fmt.Errorf("%v is not a QUIC address", addr)
	}
	if t.config.Key == nil {
		return nil, nil, errors.New("quic: the configuration has no key")
	}
	parsed, err := manet.ToNetAddr(addr[:len(addr)-1])
	if err != nil {
		return nil, nil, err
	}
	config, err := t.tls()
	return parsed.(*net.UDPAddr), config, err
}

func format(addr net.Addr) ma.Multiaddr {
	if sender, ok := addr.(*portshare.Sender); ok {
		addr = sender.UDPAddr
	}
	formatted, _ := manet.FromNetAddr(addr) // fails only without an IP
	return slices.Concat(formatted, suffix)
}

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	local, config, err := t.parse(addr)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	socket, err := t.open(local)
	if err != nil {
		return nil, err
	}
	l := &listener{transport: t, receiver: r, listening: make(chan struct{})}
	socket.ConnContext = l.reserve
	l.quic, err = socket.Listen(config, t.quic)
	close(l.listening)
	if err != nil {
		return nil, err
	}
	t.sockets = slices.Insert(t.sockets[:len(t.sockets)-1], t.listeners, socket)
	t.listeners++
	t.running.Go(func() {
		for l.accept(t.ctx) {
		}
	})
	return format(l.quic.Addr()), nil
}

// open binds a socket. It needs the lock.
func (t *transport) open(local *net.UDPAddr) (*quic.Transport, error) {
	if t.ctx.Err() != nil {
		return nil, route.ErrClosed
	}
	secret, err := t.config.Key.Raw()
	if err != nil {
		return nil, err
	}
	network := "udp6"
	if local.IP.To4() != nil {
		network = "udp4"
	}
	conn, err := t.config.Network.ListenPacket(t.ctx, network, local.String())
	if err != nil {
		return nil, err
	}
	// The same after a restart, which then ends the connections of the last run. Another
	// socket would give away the tokens of this one's, if it had the same (RFC 9000, 21.11).
	resetKey, err := hkdf.Key(sha256.New, secret, nil, "missive quic reset key "+conn.LocalAddr().String(), len(quic.StatelessResetKey{}))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	socket := &quic.Transport{
		Conn: tolerant(conn, t.observer), StatelessResetKey: (*quic.StatelessResetKey)(resetKey),
		VerifySourceAddress: func(net.Addr) bool { return t.handshakes.Load() >= int64(t.config.Handshakes+3)/4 },
	}
	t.sockets = append(t.sockets, socket)
	return socket, nil
}

// socketTo returns a socket that reaches ip. Listeners come first, so that peers see
// the port they can dial.
func (t *transport) socketTo(ip netip.Addr) (*quic.Transport, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, socket := range t.sockets {
		local, _ := socket.Conn.LocalAddr().(*net.UDPAddr)
		if local != nil && netaddr.Reaches(netaddr.FromIP(local.IP), ip) {
			return socket, nil
		}
	}
	return t.open(net.UDPAddrFromAddrPort(netaddr.BindFor(ip)))
}

func (t *transport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	remote, config, err := t.parse(addr)
	if err != nil {
		return nil, err
	}
	check := &certificate.Check{Want: route.DialedPeer(ctx)}
	config = check.During(config)
	socket, err := t.socketTo(netaddr.FromIP(remote.IP))
	if err != nil {
		return nil, err
	}
	// A busy listener may be silent for most of the handshake's time.
	dialConfig := t.quic.Clone()
	dialConfig.HandshakeIdleTimeout *= 2
	ctx, cancel := context.WithTimeoutCause(ctx, dialConfig.HandshakeIdleTimeout, route.ErrTimeout)
	defer cancel()
	c, err := socket.Dial(ctx, remote, config, dialConfig)
	if err != nil {
		return nil, cmp.Or(check.Err(), cause(err))
	}
	return t.adopt(c, check, r)
}

// adopt takes over a connection whose handshake is done, and reports it to r. Check is
// the dial's. An accepted connection has none, and is checked only now, when a refusal
// can carry the cause.
func (t *transport) adopt(c *quic.Conn, check *certificate.Check, r route.Receiver) (*message.Context, error) {
	outbound := check != nil
	if !outbound {
		check = new(certificate.Check)
	}
	conn, err := newConn(c, check, &t.shared)
	if err != nil {
		netconn.Drop(r, drop.Handshake)
		return nil, errors.Join(err, c.CloseWithError(codeViolation, badCertificate+": "+err.Error()))
	}
	t.mu.Lock()
	if t.ctx.Err() != nil {
		t.mu.Unlock()
		return nil, errors.Join(route.ErrClosed, conn.Close())
	}
	t.running.Add(1)
	t.mu.Unlock()
	r.Notify(route.Event{Kind: route.Opened, Context: &conn.ctx})
	go func() {
		defer t.running.Done()
		conn.negotiate(t.ctx, outbound, r)
		select {
		case <-c.Context().Done():
		case <-t.ctx.Done():
			_ = conn.Close() // never fails
		}
		err := cause(context.Cause(c.Context()))
		conn.tracker.end(err)
		r.Notify(route.Event{Kind: route.Closed, Context: &conn.ctx, Err: err})
	}()
	return &conn.ctx, nil
}

func (t *transport) Close() error {
	t.mu.Lock()
	t.cancel()
	sockets := t.sockets
	t.sockets = nil
	t.mu.Unlock()
	t.running.Wait()
	var errs []error
	for _, socket := range sockets {
		errs = append(errs, socket.Close(), socket.Conn.Close())
	}
	return errors.Join(errs...)
}
