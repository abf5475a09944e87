package interop_test

// Two ends of a connection, each a Missive session or go-libp2p's connection, behind one set of calls.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/missivetest"
)

const heldProtocol = "/held"

// An end holds the streams that its peer opens, until the test takes them.
type end struct {
	node    *missive.Node // or
	stock   host.Host
	info    peer.AddrInfo
	other   *end
	streams chan endStream
}

type endStream interface {
	io.ReadWriteCloser
	CloseWrite() error
	SetDeadline(time.Time) error
	ResetWithCode(code uint32) error
}

type stockStream struct{ network.Stream }

func (s stockStream) ResetWithCode(code uint32) error {
	return s.ResetWithError(network.StreamErrorCode(code))
}

// A link is a dialer and a listener, in virtual time.
type link struct {
	*world
	carrier          string
	dialer, listener *end
}

func (l *link) nodeEnd(on *missivetest.Host, config missive.Config) *end {
	config.Network, config.NoHolePunching = on, true
	e := &end{node: newNode(l, config), streams: make(chan endStream, 8)}
	e.info = infoOf(e.node)
	hostbridge.Of(e.node).Handle(heldProtocol, &session.Handler{Stream: func(_ context.Context, s session.Stream) error {
		e.streams <- s
		<-l.ctx.Done()
		return nil
	}})
	return e
}

func (l *link) stockEnd(on *missivetest.Host) *end {
	e := &end{stock: l.newHost(on), streams: make(chan endStream, 8)}
	e.info = peer.AddrInfo{ID: e.stock.ID(), Addrs: e.stock.Addrs()}
	e.stock.SetStreamHandler(heldProtocol, func(s network.Stream) { e.streams <- stockStream{s} })
	return e
}

// Kinds of link, as "dialer-listener/carrier". With go-libp2p at both ends, a test shows that it
// asks of Missive only what that does.
var (
	stockLinks   = []string{"stock-stock/tcp", "stock-stock/quic"}
	mixedLinks   = []string{"node-stock/tcp", "node-stock/quic", "stock-node/tcp", "stock-node/quic"}
	missiveLinks = []string{"node-node/udp", "node-node/tcp", "node-node/yamux", "node-node/mplex", "node-node/quic", "node-node/relayed", "node-node/moved"}
)

// onLinks runs test on each kind, before the dialer has dialled. Adjust sees the config of a listening node.
func onLinks(t *testing.T, kinds []string, test func(*link), adjust ...func(*missive.Config)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(time.Minute) }) // go-libp2p's goroutines leave by timers
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				l := &link{world: &world{T: t, ctx: ctx, net: missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})}}
				l.build(kind, adjust)
				test(l)
			})
		})
	}
}

func (l *link) build(kind string, adjust []func(*missive.Config)) {
	ends, carrier, _ := strings.Cut(kind, "/")
	l.carrier = carrier
	var config missive.Config
	l.listen = onTCP
	switch carrier {
	case "udp":
		l.listen = "/ip4/127.0.0.1/udp/0/noise"
	case "quic":
		l.listen = onQUIC
	case "yamux":
		config.Muxers = []missive.Muxer{missive.Yamux}
	case "mplex":
		config.Muxers = []missive.Muxer{missive.Mplex}
	case "moved":
		l.listen = "127.0.0.1:0"
	}
	l.nodeSocket, l.stockHost = l.net.Host(), l.net.Host()
	if strings.HasPrefix(ends, "stock") {
		l.dialer = l.stockEnd(l.nodeSocket)
	} else {
		l.dialer = l.nodeEnd(l.nodeSocket, config)
	}
	config.Listen = []string{l.listen}
	for _, f := range adjust {
		f(&config)
	}
	if strings.HasSuffix(ends, "stock") {
		l.listener = l.stockEnd(l.stockHost)
	} else {
		l.listener = l.nodeEnd(l.stockHost, config)
	}
	l.dialer.other, l.listener.other = l.listener, l.dialer
	switch carrier {
	case "relayed":
		l.node = newNode(l, missive.Config{Network: l.net.Host(), Listen: []string{onTCP}, ServeRelay: new(missive.RelayLimits)})
		check(l, l.listener.node.Reserve(l.ctx, l.node.Addr()))
		l.listener.info = behindRelay(infoOf(l.node), l.listener.info.ID)
		l.net.Partition(l.nodeSocket, l.stockHost)
	case "moved":
		l.stockHost.BlockUDP(true)
	}
}

func (l *link) connect() {
	l.Helper()
	if e := l.dialer; e.node != nil {
		must(hostbridge.Of(e.node).ConnectAt(l.ctx, e.other.info))
	} else {
		check(l, e.stock.Connect(l.ctx, e.other.info))
	}
}

// settle connects, and waits for the handshake's last word and for identify.
func (l *link) settle() {
	l.connect()
	time.Sleep(10 * rtt)
}

// move takes a "moved" link from TCP to UDP.
func (l *link) move() {
	if l.carrier != "moved" {
		return
	}
	onUDP := func() bool { return strings.Contains(l.dialer.session().Identity().Remote.String(), "/udp/") }
	if onUDP() {
		l.Fatal("the session began on UDP")
	}
	l.stockHost.BlockUDP(false)
	eventually(l, "the move", onUDP)
}

func (e *end) session() session.Session { return hostbridge.Of(e.node).Newest(e.other.info.ID) }

// open waits for nothing from the peer.
func (l *link) open(e *end) endStream {
	var s endStream
	if e.node != nil {
		s = must(e.session().OpenStream(l.ctx, session.Offer{Protocol: heldProtocol}, session.Terms{Require: session.Default}))
	} else {
		s = stockStream{must(e.stock.NewStream(l.ctx, e.other.info.ID, heldProtocol))}
	}
	check(l, s.SetDeadline(time.Now().Add(time.Minute)))
	return s
}

func (l *link) accept(e *end) endStream {
	l.Helper()
	select {
	case s := <-e.streams:
		_ = s.SetDeadline(time.Now().Add(time.Minute))
		return s
	case <-time.After(time.Minute):
		l.Fatal("no handler ran")
		return nil
	}
}

// pair returns both ends of a stream that has carried a byte each way.
func (l *link) pair(opener *end) (opened, accepted endStream) {
	opened = l.open(opener)
	must(opened.Write([]byte{1}))
	accepted = l.accept(opener.other)
	must(io.CopyN(accepted, accepted, 1))
	must(io.CopyN(io.Discard, opened, 1))
	return opened, accepted
}

func (e *end) closeWithCode(code uint32) {
	if e.node != nil {
		e.session().CloseWithCode(code)
	} else {
		_ = e.stock.Network().ConnsToPeer(e.other.info.ID)[0].CloseWithError(network.ConnErrorCode(code))
	}
}

func resetBy(code uint32) string  { return fmt.Sprintf("reset with %#x", code) }
func closedBy(code uint32) string { return fmt.Sprintf("closed with %#x", code) }

// peersDoing says what an error, of either stack, shows that the peer did.
func peersDoing(err error) string {
	var doings []string
	if code, byPeer := fault.ResetCode(err); byPeer {
		doings = append(doings, resetBy(code))
	}
	if code, byPeer := fault.CloseCode(err); byPeer {
		doings = append(doings, closedBy(code))
	}
	if e, ok := errors.AsType[*network.StreamError](err); ok && e.Remote {
		doings = append(doings, resetBy(uint32(e.ErrorCode)))
	}
	if e, ok := errors.AsType[*network.ConnError](err); ok && e.Remote {
		doings = append(doings, closedBy(uint32(e.ErrorCode)))
	}
	return strings.Join(doings, " and ")
}

// wantDoing takes an empty want for an error that is not the peer's doing.
func wantDoing(t testing.TB, err error, want string) {
	t.Helper()
	if got := peersDoing(err); err == nil || got != want {
		t.Errorf("want %q, got %q from: %v", want, got, err)
	}
}

// readError and writeError go on until the call fails. The end of a stream is no error.
func readError(s io.Reader) error {
	_, err := io.Copy(io.Discard, s)
	return err
}

func writeError(s io.Writer) (err error) {
	for block := make([]byte, 8<<10); err == nil; time.Sleep(rtt / 20) {
		_, err = s.Write(block)
	}
	return err
}
