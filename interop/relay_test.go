package interop_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
)

// A relayUser is a node or a host, in any role around a relay.
type relayUser struct {
	id      peer.ID
	reserve func(context.Context, peer.AddrInfo) error
	ask     func(context.Context, peer.AddrInfo, []byte) ([]byte, error)
}

// newCircuitHost is a host that can use relays. It announces nothing, so that only a
// circuit or a punched hole leads to it.
func newCircuitHost(t *testing.T, listen string) host.Host {
	h, err := libp2p.New(libp2p.ListenAddrStrings(listen), libp2p.EnableRelay(), libp2p.DisableMetrics(),
		libp2p.AddrsFactory(func([]ma.Multiaddr) []ma.Multiaddr { return nil }))
	check(t, err)
	t.Cleanup(func() { h.Close() })
	serveFrames(h, "/echo", echoFrame)
	return h
}

func hostAsRelayUser(h host.Host) relayUser {
	return relayUser{h.ID(), func(ctx context.Context, r peer.AddrInfo) error {
		_, err := client.Reserve(ctx, h, r)
		return err
	}, func(ctx context.Context, to peer.AddrInfo, data []byte) ([]byte, error) {
		if err := h.Connect(ctx, to); err != nil {
			return nil, err
		}
		return ask(network.WithAllowLimitedConn(ctx, "test"), h, to.ID, "/echo", data)
	}}
}

func nodeAsRelayUser(n *missive.Node) relayUser {
	n.Handle("/echo", echo)
	return relayUser{n.ID(), func(ctx context.Context, r peer.AddrInfo) error {
		return n.Reserve(ctx, missive.AddrOf(r.ID, r.Addrs...))
	}, func(ctx context.Context, to peer.AddrInfo, data []byte) ([]byte, error) {
		return n.Request(ctx, missive.AddrOf(to.ID, to.Addrs...), "/echo", data)
	}}
}

// Both kinds of relay have go-libp2p's default limits.
func startRelay(t *testing.T, kind, listen string) peer.AddrInfo {
	if kind == "missive" {
		return infoOf(newNode(t, missive.Config{Listen: []string{listen}, ServeRelay: &missive.RelayLimits{Duration: 2 * time.Minute, Bytes: 1 << 17}}))
	}
	h := newHost(t, libp2p.ListenAddrStrings(listen))
	service := must(relay.New(h))
	t.Cleanup(func() { service.Close() })
	return peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()}
}

func TestChoosingAndAskingLibp2pRelays(t *testing.T) {
	var relays []missive.Addr
	for _, listen := range []string{onTCP, onQUIC} {
		r := startRelay(t, "libp2p", listen)
		relays = append(relays, missive.AddrOf(r.ID, r.Addrs...))
	}
	node, stock := newNode(t, missive.Config{}), newCircuitHost(t, onTCP)
	node.Handle("/echo", echo)
	check(t, node.ReserveNearest(t.Context(), 1, relays...))
	must(client.Reserve(t.Context(), stock, peer.AddrInfo{ID: relays[0].ID(), Addrs: relays[0].Multiaddrs()}))
	seeker := newNode(t, missive.Config{FindPeer: missive.AskRelays(relays...)})
	for _, id := range []peer.ID{node.ID(), stock.ID()} {
		if reply, err := seeker.Request(t.Context(), missive.AddrOf(id), "/echo", []byte("found")); string(reply) != "found" {
			t.Errorf("%q, %v", reply, err)
		}
	}
}

func behindRelay(r peer.AddrInfo, id peer.ID) peer.AddrInfo {
	return peer.AddrInfo{ID: id, Addrs: []ma.Multiaddr{slices.Concat(r.Addrs[0], ma.StringCast("/p2p/"+r.ID.String()+"/p2p-circuit"))}}
}

func TestRelayInEveryRole(t *testing.T) {
	for _, roles := range []string{
		"missive go missive", "missive go go", "go go missive", "go missive go", "go missive missive", "missive missive go",
	} {
		for transport, listen := range map[string]string{"tcp": onTCP, "quic": onQUIC} {
			t.Run(strings.ReplaceAll(roles, " ", "-")+"/"+transport, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
				defer cancel()
				kinds := strings.Fields(roles)
				user := func(kind string) relayUser {
					if kind == "go" {
						return hostAsRelayUser(newCircuitHost(t, listen))
					}
					return nodeAsRelayUser(newNode(t, missive.Config{NoHolePunching: true}))
				}
				dialer, r, target := user(kinds[0]), startRelay(t, kinds[1], listen), user(kinds[2])
				check(t, target.reserve(ctx, r))
				data := slices.Repeat([]byte("ping"), 10000)
				if reply, err := dialer.ask(ctx, behindRelay(r, target.id), data); err != nil || !slices.Equal(reply, data) {
					t.Fatalf("%d bytes came back: %v", len(reply), err)
				}
				if reply, err := target.ask(ctx, peer.AddrInfo{ID: dialer.id}, []byte("back")); err != nil || string(reply) != "back" {
					t.Fatalf("%q came back: %v", reply, err)
				}
				_, err := dialer.ask(ctx, behindRelay(r, target.id), make([]byte, 200<<10))
				if err == nil || kinds[0] == "missive" && !strings.Contains(err.Error(), r.ID.String()+": over a limit") {
					t.Fatalf("past the relay's limit: %v", err)
				}
			})
		}
	}
}

func TestAReservationAtAGoRelayOutlastsTheIdleTimeout(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		defer must(relay.New(w.stock)).Close()
		check(w, w.node.Reserve(w.ctx, w.to))
		ctx, cancel := context.WithTimeout(w.ctx, 10*time.Minute)
		defer cancel()
		for e := range w.node.Events(ctx) {
			if e.Kind == missive.Unreserved {
				w.Fatal(e.Err)
			}
		}
	})
}

func TestDCUtRWithGoLibp2p(t *testing.T) {
	for _, dialer := range []string{"missive", "go"} {
		for transport, listen := range map[string]string{"tcp": onTCP, "quic": onQUIC} {
			t.Run(dialer+" dials/"+transport, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
				defer cancel()
				r, h := startRelay(t, "go", listen), newCircuitHost(t, listen)
				// The option would wait for a public address.
				holes := must(holepunch.NewService(h, h.(interface{ IDService() identify.IDService }).IDService(), h.Network().ListenAddresses))
				defer holes.Close()
				eventually(t, "the service", func() bool { return slices.Contains(h.Mux().Protocols(), holepunch.Protocol) })
				node := newNode(t, missive.Config{Listen: []string{listen}})
				from, to := nodeAsRelayUser(node), hostAsRelayUser(h)
				if dialer == "go" {
					from, to = to, from
				}
				check(t, to.reserve(ctx, r))
				if dialer == "missive" {
					check(t, node.ConnectDirect(ctx, missive.AddrOf(h.ID(), behindRelay(r, h.ID()).Addrs...)))
				} else {
					check(t, h.Connect(ctx, behindRelay(r, to.id)))
				}
				eventually(t, "a direct connection", func() bool {
					route, err := node.Route(ctx, missive.AddrOf(h.ID()))
					return err == nil && route.Steps[0].Name == transport && h.Network().Connectedness(node.ID()) == network.Connected
				})
				// More than the relay would carry.
				_, err := from.ask(ctx, peer.AddrInfo{ID: to.id}, make([]byte, 1<<20))
				check(t, err)
			})
		}
	}
}
