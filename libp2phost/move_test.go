package libp2phost_test

// The call that docs/libp2p.md moves over, before and after.

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	basicconnmgr "github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
)

type application struct {
	key       crypto.PrivKey
	store     peerstore.Peerstore
	gater     connmgr.ConnectionGater
	trimmer   connmgr.ConnManager
	resources network.ResourceManager
	bandwidth metrics.Reporter
	announce  func([]ma.Multiaddr) []ma.Multiaddr
	upnp      bool
}

func before(app application) (host.Host, error) {
	options := []libp2p.Option{
		libp2p.Identity(app.key),
		libp2p.NoListenAddrs,
		libp2p.DefaultTransports, libp2p.DefaultSecurity, libp2p.DefaultMuxers,
		libp2p.DisableRelay(),
		libp2p.DisableMetrics(),
		libp2p.UserAgent("app/1.0"),
		libp2p.Peerstore(app.store),
		libp2p.ConnectionGater(app.gater),
		libp2p.ConnectionManager(app.trimmer),
		libp2p.ResourceManager(app.resources),
		libp2p.BandwidthReporter(app.bandwidth),
		libp2p.AddrsFactory(app.announce),
	}
	if app.upnp {
		options = append(options, libp2p.NATPortMap())
	}
	return libp2p.New(options...)
}

func after(app application) (host.Host, error) {
	node, err := missive.New(missive.Config{Key: app.key}) // no Listen, so no listener
	if err != nil {
		return nil, err
	}
	h, err := libp2phost.New(node, libp2phost.Config{
		UserAgent:         "app/1.0",
		Peerstore:         app.store,
		ConnectionGater:   app.gater,
		ConnManager:       app.trimmer,
		ResourceManager:   app.resources,
		BandwidthReporter: app.bandwidth,
		AddrsFactory:      app.announce,
		NATPortMap:        app.upnp,

		WaitForIdentify: true, StrictLimitedConns: true, // as go-libp2p does
	})
	if err != nil {
		return nil, errors.Join(err, node.Close())
	}
	return h, nil
}

func TestAMovedApplicationMeetsOneThatHasNot(t *testing.T) {
	gater := newGater(t)
	start := func(build func(application) (host.Host, error)) host.Host {
		app := application{gater: gater, bandwidth: metrics.NewBandwidthCounter(), announce: func(all []ma.Multiaddr) []ma.Multiaddr { return all }}
		var errs [4]error
		app.key, _, errs[0] = crypto.GenerateEd25519Key(nil)
		app.store, errs[1] = pstoremem.NewPeerstore()
		app.trimmer, errs[2] = basicconnmgr.NewConnManager(10, 20)
		app.resources, errs[3] = rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(rcmgr.DefaultLimits.AutoScale()))
		must(t, errors.Join(errs[:]...))
		h, err := build(app)
		must(t, err)
		t.Cleanup(func() { h.Close() })
		must(t, h.Network().Listen(ma.StringCast(tcpAddr), ma.StringCast(quicAddr)))
		h.SetStreamHandler("/echo", echo)
		return h
	}
	old, moved, banned := start(before), start(after), start(after)
	must(t, gater.BlockPeer(banned.ID()))
	must(t, moved.Connect(limited(t), peer.AddrInfo{ID: old.ID(), Addrs: old.Network().ListenAddresses()}))
	for from, to := range map[host.Host]host.Host{old: moved, moved: old} {
		_, err := converse(limited(t), from, to.ID(), "/echo")
		must(t, err)
		eventually(t, "the agent", func() bool {
			agent, _ := from.Peerstore().Get(to.ID(), "AgentVersion")
			return agent == "app/1.0"
		})
		if err := from.Connect(limited(t), infoOf(banned)); !errors.Is(err, swarm.ErrGaterDisallowedConnection) {
			t.Errorf("to a banned peer: %v", err)
		}
	}
}

func TestTheDocsQuoteBothCalls(t *testing.T) {
	source, err := os.ReadFile("move_test.go")
	must(t, err)
	doc, err := os.ReadFile("../docs/libp2p.md")
	must(t, err)
	for _, name := range []string{"before", "after"} {
		_, body, _ := strings.Cut(string(source), "\nfunc "+name+"(app application) (host.Host, error) {")
		body, _, _ = strings.Cut(body, "\n}\n")
		if want := "```go" + strings.ReplaceAll(body, "\n\t", "\n") + "\n```"; !strings.Contains(string(doc), want) {
			t.Errorf("the docs lack:\n%s", want)
		}
	}
}
