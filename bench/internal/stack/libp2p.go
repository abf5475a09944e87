package stack

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-msgio"
)

// The protocols of the stacks that name theirs.
const (
	messageProtocol  = "/bench/message/1"
	requestProtocol  = "/bench/request/1"
	pipelineProtocol = "/bench/pipeline/1"
	streamProtocol   = "/bench/stream/1"
)

// Libp2p is go-libp2p, by default over TCP with TLS and yamux.
type Libp2p struct {
	QUIC, Noise bool
	Tuning      Tuning
	Host        Host
}

// Tuning is how much care the user of go-libp2p has taken.
type Tuning int

const (
	// Plain is what go-libp2p's examples do: a Write for each message on a
	// long-lived stream, and a new stream for each request.
	Plain Tuning = iota

	// Buffered is the usual remedy for one-way messages: a channel, and a 64 KiB
	// bufio.Writer that is flushed when the channel is empty.
	Buffered

	// Tuned is the best we could make of it: messages go straight into a batch,
	// requests are pipelined on one stream, and yamux starts with a wide window.
	Tuned
)

// newHost keeps the resource manager but lifts its limits, which would reset
// streams under this load, and lets no connection manager trim connections.
func (l Libp2p) newHost(listen libp2p.Option) (host.Host, error) {
	resources, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(rcmgr.InfiniteLimits), rcmgr.WithMetricsDisabled())
	if err != nil {
		return nil, err
	}
	transport, security := libp2p.Transport(tcp.NewTCPTransport), libp2p.Security(libp2ptls.ID, libp2ptls.New)
	if l.QUIC {
		transport = libp2p.Transport(libp2pquic.NewTransport)
	}
	if l.Noise {
		security = libp2p.Security(noise.ID, noise.New)
	}
	muxer := *yamux.DefaultTransport
	if l.Tuning == Tuned {
		muxer.InitialStreamWindowSize = 2 << 20
	}
	if limit := l.Host.MaxReceiveBuffer; l.QUIC && limit > 0 {
		capped := quicreuse.OverrideListenUDP(func(network string, addr *net.UDPAddr) (net.PacketConn, error) {
			return (&cappedNetwork{limit: limit}).ListenPacket(context.Background(), network, addr.String())
		})
		transport = libp2p.ChainOptions(transport, libp2p.QUICReuse(quicreuse.NewConnManager, capped))
	}
	return libp2p.New(listen, transport, security, libp2p.Muxer(yamux.ID, &muxer),
		libp2p.ResourceManager(resources), libp2p.ConnectionManager(connmgr.NullConnMgr{}),
		libp2p.DisableRelay(), libp2p.DisableMetrics())
}

// Listen implements [Stack].
func (l Libp2p) Listen(sink *Sink) (Server, error) {
	addr := "/ip4/" + l.Host.ip() + "/tcp/0"
	if l.QUIC {
		addr = "/ip4/" + l.Host.ip() + "/udp/0/quic-v1"
	}
	h, err := l.newHost(libp2p.ListenAddrStrings(addr))
	if err != nil {
		return Server{}, err
	}
	for id, handle := range map[protocol.ID]func(io.ReadWriter) error{
		messageProtocol:  func(s io.ReadWriter) error { return readFrames(s, sink.Count) },
		streamProtocol:   func(s io.ReadWriter) error { return sink.drain(s) },
		pipelineProtocol: echoFrames,
		requestProtocol:  echoOnce,
	} {
		h.SetStreamHandler(id, func(s network.Stream) {
			if handle(s) != nil || s.Close() != nil {
				_ = s.Reset() // which is how the client learns of it
			}
		})
	}
	return Server{
		Addr:  h.Addrs()[0].String() + "/p2p/" + h.ID().String(),
		Close: h.Close,
		Peers: func() int { return len(h.Network().Peers()) },
	}, nil
}

func echoOnce(s io.ReadWriter) error {
	data, err := msgio.NewVarintReader(s).ReadMsg()
	if err != nil {
		return err
	}
	return writeFrames(s)(data)
}

// writeFrames sends each message as a frame, in one Write.
func writeFrames(w io.Writer) Send {
	var frame []byte
	return func(data []byte) error {
		frame = appendFrame(frame[:0], nil, data)
		_, err := w.Write(frame)
		return err
	}
}

// NewClient implements [Stack].
func (l Libp2p) NewClient(addr string) (io.Closer, error) {
	server, err := peer.AddrInfoFromString(addr)
	if err != nil {
		return nil, err
	}
	h, err := l.newHost(libp2p.NoListenAddrs)
	if err != nil {
		return nil, err
	}
	h.Peerstore().AddAddrs(server.ID, server.Addrs, peerstore.PermanentAddrTTL)
	return &libp2pClient{closers{h.Close}, h, server.ID, l.Tuning}, nil
}

type libp2pClient struct {
	closers
	host   host.Host
	server peer.ID
	tuning Tuning
}

func (c *libp2pClient) Messages(ctx context.Context) (Send, error) {
	s, err := c.host.NewStream(ctx, c.server, messageProtocol)
	if err != nil {
		return nil, err
	}
	switch c.tuning {
	case Plain:
		return writeFrames(s), nil
	case Buffered:
		return bufferFrames(ctx, s), nil
	default:
		return newBatcher(s, &c.closers).send, nil
	}
}

// bufferFrames queues messages, without copying them, until ctx ends.
func bufferFrames(ctx context.Context, w io.Writer) Send {
	queue := make(chan []byte, 4096)
	var failure atomic.Pointer[error]
	go func() {
		out := bufio.NewWriterSize(w, batchSize)
		write := writeFrames(out)
		for {
			var data []byte
			select {
			case data = <-queue:
			default:
				if err := out.Flush(); err != nil {
					failure.Store(&err)
				}
				select {
				case data = <-queue:
				case <-ctx.Done():
					return
				}
			}
			_ = write(data) // Flush repeats the error
		}
	}()
	return func(data []byte) error {
		if err := failure.Load(); err != nil {
			return *err
		}
		queue <- data
		return nil
	}
}

func (c *libp2pClient) Requests(ctx context.Context) (Request, error) {
	if c.tuning != Tuned {
		return func(data []byte) ([]byte, error) { return c.requestOnNewStream(ctx, data) }, nil
	}
	s, err := c.host.NewStream(ctx, c.server, pipelineProtocol)
	if err != nil {
		return nil, err
	}
	return pipelineOver(s, &c.closers), nil
}

func (c *libp2pClient) requestOnNewStream(ctx context.Context, data []byte) ([]byte, error) {
	s, err := c.host.NewStream(ctx, c.server, requestProtocol)
	if err != nil {
		return nil, err
	}
	if err := writeFrames(s)(data); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	reply, err := msgio.NewVarintReader(s).ReadMsg()
	_ = s.Close() // over QUIC this fails if the server closed first, which is no fault
	return reply, err
}

func (c *libp2pClient) Stream(ctx context.Context) (Send, error) {
	s, err := c.host.NewStream(ctx, c.server, streamProtocol)
	if err != nil {
		return nil, err
	}
	return writeTo(s), nil
}
