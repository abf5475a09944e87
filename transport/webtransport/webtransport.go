// Package webtransport is the transport for libp2p's WebTransport, by which a web page reaches a node
// with streams and datagrams. A node listens at an address such as
//
//	/ip4/0.0.0.0/udp/4002/quic-v1/webtransport
//
// and announces it with the hashes of two certificates, so it needs no domain and no authority. The
// certificates follow from the node's key and the date. An address therefore survives a restart,
// and works for two to four weeks.
//
// A node has this transport only if it is given it:
//
//	missive.Config{Key: key, Transports: []route.Transport{webtransport.New(webtransport.Config{Key: key})}}
package webtransport

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// ErrCertificateHash means that the peer's certificates are not those that the dialled address names.
var ErrCertificateHash = errors.New("wrong certificate hash")

const props = message.Encrypted | message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit

// Config adjusts the transport. Only the key is needed.
type Config struct {
	// Key is the identity, which must be the node's.
	Key crypto.PrivKey
	// Network is where sockets come from; nil is the operating system.
	Network route.Network
	// Streams bounds what a peer may have open on a connection: 2,080, which suits a node's default limits.
	Streams int
	// Handshakes bounds the connections whose dialer has yet to prove its id: 1,024, and a quarter of that
	// for one IPv4 address or IPv6 /64. From a quarter, a dialer must first prove its address.
	Handshakes int
	// HandshakeTimeout bounds a handshake, and PeerTimeout a peer's silence: 10 s and 20 s.
	HandshakeTimeout, PeerTimeout time.Duration
}

// New returns the transport, which is a [route.Renewer].
func New(config Config) route.Transport {
	config.Handshakes = cmp.Or(config.Handshakes, 1024)
	config.HandshakeTimeout = cmp.Or(config.HandshakeTimeout, 10*time.Second)
	silence := cmp.Or(config.PeerTimeout, 20*time.Second)
	t := &transport{config: config, quic: &quic.Config{
		Versions:              []quic.Version{quic.Version1},
		HandshakeIdleTimeout:  config.HandshakeTimeout,
		MaxIdleTimeout:        silence,
		KeepAlivePeriod:       silence / 3,
		MaxIncomingStreams:    int64(cmp.Or(config.Streams, 2080)) + 2, // the session's and the handshake's
		MaxIncomingUniStreams: 8,                                       // HTTP/3's own
		// A stranger may fill the first windows. They grow only as they are read.
		InitialStreamReceiveWindow:       128 << 10,
		InitialConnectionReceiveWindow:   2 << 20,
		MaxStreamReceiveWindow:           16 << 20,
		MaxConnectionReceiveWindow:       32 << 20,
		EnableDatagrams:                  true,
		EnableStreamResetPartialDelivery: true,
		Tracer:                           newTrace,
	}}
	t.invalid = t.useKey(config.Key)
	t.shared.SetProvided(props)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

type transport struct {
	config     Config
	invalid    error // why the key is of no use
	secret     []byte
	noise      *noise.Transport
	schedule   *schedule
	quic       *quic.Config
	handshakes handshakes
	shared     message.Context
	ctx        context.Context
	cancel     context.CancelFunc
	running    sync.WaitGroup

	mu      sync.Mutex
	sockets []*quic.Transport
	dialing map[string]*quic.Transport // by network
}

var _ route.Renewer = (*transport)(nil)

func (t *transport) useKey(key crypto.PrivKey) (err error) {
	if key == nil {
		return errors.New("webtransport: the configuration has no key")
	}
	t.secret, err = key.Raw()
	if err != nil {
		return fmt.Errorf("webtransport: key: %w", err)
	}
	t.schedule = newSchedule(t.secret)
	t.noise, err = noise.New(noise.ID, key, nil)
	return err
}

// Spec ranks it after QUIC, whose handshake is three round trips shorter.
func (*transport) Spec() route.Spec {
	return route.Spec{Name: "webtransport", Provides: props, Cost: 25}
}

// Send writes to the stream of the handshake, on which two Missive nodes go on to negotiate.
func (*transport) Send(batch ...*message.Message) error {
	for _, m := range batch {
		c, ok := m.Context().Conn().(*conn)
		if !ok || c.negotiation == nil {
			return errors.New("webtransport: a message must go on a stream")
		}
		if _, err := c.negotiation.Write(m.Data()); err != nil {
			return err
		}
	}
	return nil
}

// start runs f on a goroutine that Close waits for. It reports false if Close has begun.
func (t *transport) start(f func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(f)
	return true
}

// bind opens a socket. It needs the lock.
func (t *transport) bind(network, local string) (*quic.Transport, error) {
	if t.ctx.Err() != nil {
		return nil, route.ErrClosed
	}
	listen := new(net.ListenConfig).ListenPacket
	if t.config.Network != nil {
		listen = t.config.Network.ListenPacket
	}
	udp, err := listen(t.ctx, network, local)
	if err != nil {
		return nil, err
	}
	// With the same key after a restart, the socket ends the connections of the last run at their next packet.
	resetKey, err := hkdf.Key(sha256.New, t.secret, nil, "missive webtransport reset key "+udp.LocalAddr().String(), len(quic.StatelessResetKey{}))
	if err != nil {
		return nil, errors.Join(err, udp.Close())
	}
	if _, isSystems := udp.(*net.UDPConn); !isSystems {
		udp = bufferless{udp}
	}
	socket := &quic.Transport{Conn: udp, StatelessResetKey: (*quic.StatelessResetKey)(resetKey)}
	t.sockets = append(t.sockets, socket)
	return socket, nil
}

// A bufferless socket has no kernel buffers, of which the library would warn.
type bufferless struct{ net.PacketConn }

func (bufferless) SetReadBuffer(int) error { return nil }

func (bufferless) SetWriteBuffer(int) error { return nil }

func (t *transport) Close() error {
	t.mu.Lock()
	t.cancel()
	sockets := t.sockets
	t.sockets, t.dialing = nil, nil
	t.mu.Unlock()
	t.running.Wait() // each connection tells its peer
	var err error
	for _, socket := range sockets {
		err = errors.Join(err, socket.Close(), socket.Conn.Close())
	}
	return err
}
