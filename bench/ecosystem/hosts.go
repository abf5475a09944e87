package ecosystem

import (
	"context"
	"errors"
	"net"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// listeners are the ends of each peer's addresses.
var listeners = map[string][]string{
	missiveDefault: {"/udp/0/noise", "/tcp/0"},
	missiveUDP:     {"/udp/0/noise"},
	missive1452:    {"/udp/0/noise"},
	missiveTCP:     {"/tcp/0"},
	missiveQUIC:    {"/udp/0/quic-v1"},
	libp2pDefault:  {"/udp/0/quic-v1", "/tcp/0"},
	libp2pTCP:      {"/tcp/0"},
	libp2pQUIC:     {"/udp/0/quic-v1"},
}

// newHost starts a peer's host on a simulated machine, or on loopback if that is nil.
// Go-libp2p has its default security and muxer, and no resource manager to slow it.
func newHost(peer string, sim *missivetest.Host) (host.Host, error) {
	ip := "127.0.0.1"
	if sim != nil {
		ip = sim.IP().String()
	}
	var listen []string
	for _, end := range listeners[peer] {
		listen = append(listen, "/ip4/"+ip+end)
	}
	options := []libp2p.Option{
		libp2p.ListenAddrStrings(listen...), libp2p.ResourceManager(&network.NullResourceManager{}),
		libp2p.ConnectionManager(connmgr.NullConnMgr{}), libp2p.DisableRelay(), libp2p.DisableMetrics(),
	}
	switch {
	case peer == libp2pDefault:
	case peer == libp2pTCP && sim == nil:
		options = append(options, libp2p.Transport(tcp.NewTCPTransport))
	case peer == libp2pTCP:
		options = append(options, libp2p.Transport(simulated{sim}.newTCP))
	case peer == libp2pQUIC && sim == nil:
		options = append(options, libp2p.Transport(libp2pquic.NewTransport))
	case peer == libp2pQUIC:
		options = append(options, libp2p.Transport(libp2pquic.NewTransport), simulated{sim}.quic())
	case peer == missive1452:
		return newMissive(missive.Config{Listen: listen, Transports: []route.Transport{udp.New(udp.Config{MTU: 1452})}}, sim)
	default:
		return newMissive(missive.Config{Listen: listen}, sim)
	}
	return libp2p.New(options...)
}

func newMissive(config missive.Config, sim *missivetest.Host) (host.Host, error) {
	if sim != nil {
		config.Network = sim
	}
	node, err := missive.New(config)
	if err != nil {
		return nil, err
	}
	h, err := libp2phost.New(node, libp2phost.Config{})
	if err != nil {
		return nil, errors.Join(err, node.Close())
	}
	return h, nil
}

// simulated gives go-libp2p's own transports the sockets of a simulated machine.
type simulated struct{ *missivetest.Host }

func (s simulated) quic() libp2p.Option {
	closedWithHost := func(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey, options ...quicreuse.Option) (*quicreuse.ConnManager, error) {
		manager, err := quicreuse.NewConnManager(reset, token, options...)
		if err == nil {
			life.Append(fx.StopHook(manager.Close))
		}
		return manager, err
	}
	return libp2p.QUICReuse(closedWithHost,
		quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return s, nil }),
		quicreuse.OverrideListenUDP(func(network string, addr *net.UDPAddr) (net.PacketConn, error) {
			return s.ListenPacket(context.Background(), network, addr.String())
		}))
}

func (s simulated) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return s.IP().AsSlice(), nil
}

func (s simulated) newTCP(upgrader transport.Upgrader, resources network.ResourceManager) (*simulatedTCP, error) {
	inner, err := tcp.NewTCPTransport(upgrader, resources, nil,
		tcp.WithDialerForAddr(func(ma.Multiaddr) (tcp.ContextDialer, error) { return s.Host, nil }))
	return &simulatedTCP{inner, s.Host, upgrader}, err
}

type simulatedTCP struct {
	*tcp.TcpTransport
	sim      *missivetest.Host
	upgrader transport.Upgrader
}

func (t *simulatedTCP) Listen(addr ma.Multiaddr) (transport.Listener, error) {
	network, address, err := manet.DialArgs(addr)
	if err != nil {
		return nil, err
	}
	plain, err := t.sim.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	listener, err := manet.WrapNetListener(plain)
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return t.upgrader.UpgradeGatedMaListener(t, t.upgrader.GateMaListener(listener)), nil
}
