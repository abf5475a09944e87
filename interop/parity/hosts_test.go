package parity

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/simtcp"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

const (
	onTCP  = "/ip4/127.0.0.1/tcp/0"
	onQUIC = "/ip4/127.0.0.1/udp/0/quic-v1"

	echoID protocol.ID = "/echo/1.0.0"
	heldID protocol.ID = "/held/1.0.0"
)

// options describe a host of either implementation.
type options struct {
	machine                    *missivetest.Host // in virtual time; by default a new one
	key                        crypto.PrivKey
	gater                      connmgr.ConnectionGater
	connManager                connmgr.ConnManager
	resources                  network.ResourceManager
	bandwidth                  metrics.Reporter
	peerstore                  peerstore.Peerstore
	userAgent, protocolVersion string
	addrsFactory               func([]ma.Multiaddr) []ma.Multiaddr
	private                    bool // its reachability is forced
	noListen                   bool
	onlyNoise                  bool // for go-libp2p, which would choose TLS
	useRelays                  bool // for go-libp2p, which then lists a listener for them
}

// host starts the host under test, and peer one for it to talk to. Every host serves echoID.
func (w *world) host(o options) host.Host { return w.start(w.pairing.host, o) }
func (w *world) peer(o options) host.Host { return w.start(w.pairing.peer, o) }

func (w *world) start(kind implementation, o options) host.Host {
	w.Helper()
	build := w.newReference
	if kind == ours {
		build = w.newOurs
	}
	if w.net != nil && o.machine == nil {
		o.machine = w.net.Host()
	}
	h, err := build(o)
	w.must("start a host", err)
	w.Cleanup(func() { h.Close() })
	h.SetStreamHandler(echoID, serveEcho)
	return h
}

func (w *world) listenAddr() string {
	if w.pairing.route == "quic" {
		return onQUIC
	}
	return onTCP
}

func (w *world) newReference(o options) (host.Host, error) {
	if o.resources == nil {
		o.resources = &network.NullResourceManager{}
	}
	// With SO_REUSEPORT, hosts of parallel cases could be given the same port.
	transports := libp2p.ChainOptions(libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()), libp2p.Transport(libp2pquic.NewTransport))
	listen := w.listenAddr()
	if o.machine != nil {
		transports, listen = simtcp.On(o.machine), "/ip4/"+o.machine.IP().String()+"/tcp/0"
	}
	all := []libp2p.Option{
		transports, libp2p.DisableMetrics(), libp2p.ResourceManager(o.resources),
		libp2p.UserAgent(o.userAgent), libp2p.ProtocolVersion(o.protocolVersion),
	}
	add := func(wanted bool, option libp2p.Option) {
		if wanted {
			all = append(all, option)
		}
	}
	add(o.key != nil, libp2p.Identity(o.key))
	add(o.gater != nil, libp2p.ConnectionGater(o.gater))
	add(o.connManager != nil, libp2p.ConnectionManager(o.connManager))
	add(o.bandwidth != nil, libp2p.BandwidthReporter(o.bandwidth))
	add(o.peerstore != nil, libp2p.Peerstore(o.peerstore))
	add(o.addrsFactory != nil, libp2p.AddrsFactory(o.addrsFactory))
	add(o.private, libp2p.ForceReachabilityPrivate())
	add(o.noListen, libp2p.NoListenAddrs)
	add(!o.noListen, libp2p.ListenAddrStrings(listen))
	add(o.onlyNoise, libp2p.Security(noise.ID, noise.New))
	add(o.useRelays, libp2p.EnableRelay())
	add(!o.useRelays, libp2p.DisableRelay())
	return libp2p.New(all...)
}

func (w *world) newOurs(o options) (host.Host, error) {
	// Go-libp2p punches no holes unless asked to.
	nodeConfig := missive.Config{Key: o.key, NoHolePunching: true, Logger: slog.New(slog.DiscardHandler)}
	ip := "127.0.0.1"
	if o.machine != nil {
		nodeConfig.Network, ip = o.machine, o.machine.IP().String()
	}
	switch {
	case o.noListen:
	case w.pairing.route == "quic":
		nodeConfig.Listen = []string{onQUIC}
	default:
		nodeConfig.Listen = []string{ip + ":0"}
	}
	node, err := missive.New(nodeConfig)
	if err != nil {
		return nil, err
	}
	w.Cleanup(func() { node.Close() })
	config := libp2phost.Config{
		ConnectionGater: o.gater, ConnManager: o.connManager, ResourceManager: o.resources, BandwidthReporter: o.bandwidth,
		Peerstore: o.peerstore, UserAgent: o.userAgent, ProtocolVersion: o.protocolVersion, AddrsFactory: o.addrsFactory,
		StrictLimitedConns: !w.isLenient, WaitForIdentify: w.waitsForIdentify,
	}
	if o.private {
		config.Reachability = network.ReachabilityPrivate
	}
	return libp2phost.New(node, config)
}

func infoOf(h host.Host) peer.AddrInfo { return peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()} }

// connect returns each end's connection, once each has identified the other.
func (w *world) connect(from, to host.Host) (outbound, inbound network.Conn) {
	w.Helper()
	w.must("Connect", from.Connect(w.ctx(), infoOf(to)))
	return w.identified(from, to), w.identified(to, from)
}

func (w *world) identified(h, p host.Host) network.Conn {
	w.Helper()
	w.await("the peer is identified", func() any { return errOf(h.Peerstore().Get(p.ID(), "AgentVersion")) }, nil)
	var conns []network.Conn
	w.await("connections to the peer", func() any {
		conns = h.Network().ConnsToPeer(p.ID())
		return len(conns)
	}, 1)
	return conns[0]
}

// pair returns the host under test, which has dialled a peer.
func (w *world) pair(o options) (h, p host.Host) {
	w.Helper()
	h, p = w.host(o), w.peer(options{})
	w.connect(h, p)
	return h, p
}

// The stages of eachWay.
const aIsHost, bIsHost = "a is the host: ", "b is the host: "

// eachWay runs steps with the host under test as a, and then on new hosts with it as b.
func (w *world) eachWay(steps func(a, b host.Host)) { w.eachWayWith(options{}, steps) }

func (w *world) eachWayWith(o options, steps func(a, b host.Host)) {
	w.stage = aIsHost
	steps(w.host(o), w.peer(o))
	w.stage = bIsHost
	steps(w.peer(o), w.host(o))
}

func connectedness(h, p host.Host) func() any {
	return func() any { return h.Network().Connectedness(p.ID()) }
}

// disconnect returns once both ends know of it.
func (w *world) disconnect(h, p host.Host) {
	w.Helper()
	w.must("ClosePeer", h.Network().ClosePeer(p.ID()))
	w.await("the peer's connections after ClosePeer", func() any { return len(p.Network().ConnsToPeer(h.ID())) }, 0)
}

func supported(h, p host.Host, ids ...protocol.ID) func() any {
	return func() any { return valueOf(h.Peerstore().SupportsProtocols(p.ID(), ids...)) }
}

// announced waits until h's answers to identify have these protocols: go-libp2p's lag behind its handlers.
func (w *world) announced(h host.Host, ids ...protocol.ID) {
	w.Helper()
	witness := w.start(reference, options{noListen: true})
	w.must("a witness connects", witness.Connect(w.ctx(), infoOf(h)))
	w.await("what a witness is told", supported(witness, h, ids...), ids)
	w.disconnect(witness, h)
}

func serveEcho(s network.Stream) {
	defer s.Close()
	io.Copy(s, s)
}

// echo has a peer echo on a new stream.
func echo(ctx context.Context, h host.Host, to peer.ID, ids ...protocol.ID) error {
	s, err := h.NewStream(ctx, to, ids...)
	if err != nil {
		return err
	}
	return echoOn(s)
}

func echoOn(s network.Stream) error {
	defer s.Close()
	if err := write(bounded(s), "hello"); err != nil {
		return err
	}
	s.CloseWrite()
	reply, err := io.ReadAll(s)
	if err == nil && string(reply) != "hello" {
		return fmt.Errorf("the echo is %q", reply)
	}
	return err
}

// hold has h answer one byte on each stream of heldID, and then pass the stream on.
func hold(h host.Host) <-chan network.Stream {
	held := make(chan network.Stream, 16)
	h.SetStreamHandler(heldID, func(s network.Stream) {
		if _, err := io.CopyN(s, bounded(s), 1); err != nil {
			s.Reset()
			return
		}
		held <- s
	})
	return held
}

// openHeld opens a stream to a peer that holds it, and returns when a byte has gone each way.
func (w *world) openHeld(from, to host.Host) (network.Stream, error) {
	s, err := from.NewStream(w.ctx(), to.ID(), heldID)
	if err != nil {
		return nil, err
	}
	err = write(bounded(s), "?")
	if err == nil {
		err = read(s)
	}
	if err != nil {
		s.Reset()
	}
	return s, err
}

// stream returns both ends of a new stream. The handler of the inbound one has returned, as handlers may.
func (w *world) stream(from, to host.Host) (outbound, inbound network.Stream) {
	w.Helper()
	held := hold(to)
	outbound, err := w.openHeld(from, to)
	w.must("open a stream", err)
	return outbound, <-held
}

// bounded keeps calls on s from hanging.
func bounded(s network.Stream) network.Stream {
	s.SetDeadline(time.Now().Add(*patience))
	return s
}

func write(s network.Stream, text string) error { return errOf(io.WriteString(s, text)) }

// read reads one byte.
func read(s network.Stream) error { return errOf(io.ReadFull(s, make([]byte, 1))) }

func readAll(s network.Stream) any {
	data, err := io.ReadAll(s)
	return valueOf(string(data), err)
}
