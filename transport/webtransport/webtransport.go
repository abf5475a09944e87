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
//	missive.Config{Transports: []route.Transport{webtransport.New()}}
package webtransport

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// ErrCertificateHash means that the peer's certificates are not those that the dialled address names.
var ErrCertificateHash = errors.New("wrong certificate hash")

const props = message.Encrypted | message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit

// New returns the transport for one node, whose key, network and limits it takes. It is a
// [route.Attacher] and a [route.Renewer].
func New() route.Transport {
	t := new(transport)
	t.shared.SetProvided(props)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

func newQUICConfig(node route.Node) *quic.Config {
	return &quic.Config{
		Versions:              []quic.Version{quic.Version1},
		HandshakeIdleTimeout:  node.Limits.HandshakeTimeout,
		MaxIdleTimeout:        node.PeerTimeout,
		KeepAlivePeriod:       node.PeerTimeout / 3,
		MaxIncomingStreams:    int64(node.Streams) + 2, // the session's and the handshake's
		MaxIncomingUniStreams: 8,                       // HTTP/3's own
		// A stranger may fill the first windows. They grow only as they are read.
		InitialStreamReceiveWindow:       128 << 10,
		InitialConnectionReceiveWindow:   2 << 20,
		MaxStreamReceiveWindow:           16 << 20,
		MaxConnectionReceiveWindow:       32 << 20,
		EnableDatagrams:                  true,
		EnableStreamResetPartialDelivery: true,
		Tracer:                           newTrace,
	}
}

type transport struct {
	node       route.Node // with no key until it is attached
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

var (
	_ route.Attacher = (*transport)(nil)
	_ route.Renewer  = (*transport)(nil)
)

// Attach implements [route.Attacher].
func (t *transport) Attach(node route.Node) (err error) {
	if t.node.Key != nil {
		return errors.New("it has had a node: each needs one of its own")
	}
	t.secret, err = node.Key.Raw()
	if err != nil {
		return fmt.Errorf("key: %w", err)
	}
	t.noise, err = noise.New(noise.ID, node.Key, nil)
	if err != nil {
		return err
	}
	t.node, t.schedule, t.quic = node, newSchedule(t.secret), newQUICConfig(node)
	return nil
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
	if t.node.Network != nil {
		listen = t.node.Network.ListenPacket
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
