package interop_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"
	"go.uber.org/goleak"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/simtcp"
	"github.com/missive/missive/missivetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	rtt    = 100 * time.Millisecond
	onTCP  = "/ip4/127.0.0.1/tcp/0"
	onQUIC = "/ip4/127.0.0.1/udp/0/quic-v1"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is for setting up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("want %q, got %v", want, err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func newNode(t testing.TB, config missive.Config) *missive.Node {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	n, err := missive.New(config)
	check(t, err)
	t.Cleanup(func() { n.Close() })
	return n
}

func newHost(t testing.TB, options ...libp2p.Option) host.Host {
	t.Helper()
	h, err := libp2p.New(append([]libp2p.Option{libp2p.DisableRelay(), libp2p.DisableMetrics()}, options...)...)
	check(t, err)
	t.Cleanup(func() { h.Close() })
	return h
}

func addrOf(h host.Host) missive.Addr {
	return missive.AddrOf(h.ID(), h.Network().ListenAddresses()...)
}

func infoOf(n *missive.Node) peer.AddrInfo {
	return peer.AddrInfo{ID: n.ID(), Addrs: n.Addr().Multiaddrs()}
}

func frame(data []byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(data))), data...) }

func readFrame(r *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(r, data)
	return data, err
}

// serveFrames has h pass each frame of a protocol to handle, as a libp2p program would.
func serveFrames(h host.Host, id protocol.ID, handle func(network.Stream, []byte)) {
	h.SetStreamHandler(id, func(s network.Stream) {
		defer s.Close()
		for r := bufio.NewReader(s); ; {
			data, err := readFrame(r)
			if err != nil {
				return
			}
			handle(s, data)
		}
	})
}

func echoFrame(s network.Stream, data []byte) { s.Write(frame(data)) }

func echo(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) }

// ask is a request as a libp2p program makes one.
func ask(ctx context.Context, h host.Host, id peer.ID, name protocol.ID, data []byte) ([]byte, error) {
	s, err := h.NewStream(ctx, id, name)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if _, err := s.Write(frame(data)); err != nil {
		return nil, err
	}
	return readFrame(bufio.NewReader(s))
}

// A world is a Missive node and a go-libp2p host, which both listen, in virtual time.
type world struct {
	*testing.T
	ctx                   context.Context
	listen                string
	net                   *missivetest.Network
	nodeSocket, stockHost *missivetest.Host
	node                  *missive.Node
	stock                 host.Host
	to                    missive.Addr // the host's
}

type setup struct {
	link    missivetest.Link
	config  missive.Config
	options []libp2p.Option
}

func simulate(t *testing.T, listen string, s setup, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // go-libp2p's goroutines leave by timers
		s.link.Delay = rtt / 2
		w := &world{T: t, listen: listen, net: missivetest.NewNetwork(s.link)}
		var cancel context.CancelFunc
		w.ctx, cancel = context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		w.nodeSocket, w.stockHost = w.net.Host(), w.net.Host()
		w.stock = w.newHost(w.stockHost, s.options...)
		s.config.Network, s.config.Listen = w.nodeSocket, []string{listen}
		w.node, w.to = newNode(t, s.config), addrOf(w.stock)
		serveFrames(w.stock, "/echo", echoFrame)
		w.node.Handle("/echo", echo)
		test(w)
	})
}

func (w *world) newHost(on *missivetest.Host, options ...libp2p.Option) host.Host {
	sockets := must(quicreuse.NewConnManager(quic.StatelessResetKey{}, quic.TokenGeneratorKey{},
		quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return sourceIP(on.IP().AsSlice()), nil }),
		quicreuse.OverrideListenUDP(func(network string, addr *net.UDPAddr) (net.PacketConn, error) {
			return on.ListenPacket(context.Background(), network, addr.String())
		})))
	w.Cleanup(func() { sockets.Close() })
	return newHost(w, append(options,
		libp2p.ListenAddrStrings(strings.Replace(w.listen, "127.0.0.1", on.IP().String(), 1)),
		libp2p.ResourceManager(&network.NullResourceManager{}),
		simtcp.On(on),
		libp2p.Transport(libp2pquic.NewTransport),
		libp2p.QUICReuse(func() *quicreuse.ConnManager { return sockets }),
	)...)
}

type sourceIP net.IP

func (ip sourceIP) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return net.IP(ip), nil
}

// onBoth runs test over yamux and over QUIC.
func onBoth(t *testing.T, s setup, test func(*world)) {
	t.Helper()
	t.Run("tcp", func(t *testing.T) { simulate(t, onTCP, s, test) })
	t.Run("quic", func(t *testing.T) { simulate(t, onQUIC, s, test) })
}

// roundTrips returns how many a request to the host takes.
func (w *world) roundTrips() float64 {
	w.Helper()
	start := time.Now()
	reply, err := w.node.Request(w.ctx, w.to, "/echo", []byte("ping"))
	if err != nil || string(reply) != "ping" {
		w.Fatalf("reply %q, error %v", reply, err)
	}
	return float64(time.Since(start)) / float64(rtt)
}

func (w *world) dialNode() {
	w.Helper()
	check(w, w.stock.Connect(w.ctx, infoOf(w.node)))
}
