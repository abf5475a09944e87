package missive

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/layer/channel/credit"
	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/channel/retransmit"
	"github.com/missive/missive/internal/layer/conn/frame"
	"github.com/missive/missive/internal/layer/conn/multigram"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/layer/conn/perstream"
	"github.com/missive/missive/internal/layer/conn/receipt"
	"github.com/missive/missive/internal/layer/conn/tls"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/internal/socket/portshare"
	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/quic"
	"github.com/missive/missive/transport/tcp"
	"github.com/missive/missive/transport/udp"
	"github.com/missive/missive/transport/websocket"
)

// newRouter assembles the built-in transports and layers, and the user's.
func newRouter(config *Config, env *session.Env, relays route.Transport, shared *portshare.Ports) (*route.Router, session.Stack, error) {
	identity, err := noise.NewIdentity(config.Key, len(config.Muxers) == 0 || config.Muxers[0] == Multigram)
	if err != nil {
		return nil, session.Stack{}, err
	}
	identity.Claims = noise.Claims{Instance: env.Instance, Features: native.EarlyFeatures}
	paths, err := newPathLayer(config)
	if err != nil {
		return nil, session.Stack{}, err
	}
	// A peer opens a stream for each of its channels, and some are still closing.
	maxStreams := 2*config.Limits.Channels + 32
	transports := []route.Transport{
		relays,
		udp.New(udp.Config{Network: config.Network}),
		quic.New(quic.Config{
			Key: config.Key, Network: config.Network, Streams: maxStreams, Handshakes: config.Limits.Handshakes,
			HandshakeTimeout: config.Limits.HandshakeTimeout, PeerTimeout: config.Limits.PeerTimeout,
		}),
		tcp.New(tcp.Config{Network: config.Network}),
		websocket.New(websocket.Config{Network: config.Network}),
	}
	layers := []route.Layer{
		// For a connection, from the wire up.
		noise.Stream(identity, wire.Multiselect, wire.Yamux),
		tls.New(config.Key, wire.Multiselect, wire.Yamux),
		noise.Datagram(identity),
		multistream.MuxerLayer{},
		paths,
		multiselect.Layer{},
		frame.Layer{},
		receipt.Layer{Timeout: config.Limits.PeerTimeout},
		multigram.Layer{},
		perstream.Yamux(&env.Workers, yamux.Limits{Streams: maxStreams, Timeout: config.Limits.PeerTimeout}),
		perstream.Mplex(&env.Workers, maxStreams),
		perstream.BuiltIn(&env.Workers),
		// For each protocol.
		repeat.Layer{},
		retransmit.Layer{},
		order.Layer{},
		credit.Layer{},
		&pack.Layer{},
	}
	layers = append(layers, multistream.New(slices.Concat(config.Layers, layers)...))
	transports = slices.Concat(config.Transports, transports)
	router, err := route.New(route.Config{
		Transports:  portshare.Share(transports, shared),
		Layers:      slices.Concat(config.Layers, layers),
		Limits:      config.Limits.forRouter(),
		QuickLayers: len(config.Layers) == 0,
		Accept:      env.CheckAccepted,
		Origins:     config.Origins,
	})
	if err != nil {
		return nil, session.Stack{}, err
	}
	node := route.Node{Key: config.Key, Network: config.Network, Limits: router.Limits(), Streams: maxStreams, PeerTimeout: config.Limits.PeerTimeout}
	if err := attach(config.Transports, node); err != nil {
		return nil, session.Stack{}, err // the transport may be another node's, so it stays open
	}
	udpsock.Observe(transports, config.Logger, router.Drop)
	stack := session.NewStack(layers, config.Layers)
	_, stack.JumboUDP = transports[portshare.UDP(transports)].(route.JumboTransport)
	return router, stack, nil
}

func attach(transports []route.Transport, node route.Node) error {
	for _, t := range transports {
		if attacher, ok := t.(route.Attacher); ok {
			if err := attacher.Attach(node); err != nil {
				return fmt.Errorf("transport %s: %w", t.Spec().Name, err)
			}
		}
	}
	return nil
}

func newPathLayer(config *Config) (*path.Layer, error) {
	l := &path.Layer{Congestion: config.Congestion, Timeout: config.Limits.PeerTimeout, TestFragmentation: config.TestFragmentation}
	if l.Congestion == nil {
		l.Congestion = congestion.New
	}
	dir := os.Getenv("QLOGDIR")
	if dir == "" {
		return l, nil
	}
	tracer, err := path.NewTracer(dir, cmp.Or(config.Logger, slog.Default()))
	if err != nil {
		return nil, fmt.Errorf("QLOGDIR: %w", err)
	}
	l.Tracer = tracer
	return l, nil
}
