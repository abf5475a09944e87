package libp2phost_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multihash"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
)

var public = libp2phost.Config{Reachability: network.ReachabilityPublic}

// mixedChain returns eight hosts, half of each kind, and a function that connects each
// to the next. Every kind dials every kind, and the kinds meet over TCP and QUIC.
func mixedChain(t *testing.T) (hosts []host.Host, connect func()) {
	for i, kind := range "mmsmssms" {
		listen := []string{tcpAddr, quicAddr}[i/4]
		if kind == 's' {
			hosts = append(hosts, onGoLibp2p(t, listen))
			continue
		}
		h, _ := onMissive(t, missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0/noise", listen}}, public)
		hosts = append(hosts, h)
	}
	return hosts, func() {
		for i, h := range hosts[1:] {
			must(t, hosts[i].Connect(limited(t), infoOf(h)))
		}
	}
}

// neighbours returns how many host i has in a chain of n.
func neighbours(i, n int) int { return min(2, 1+i, n-i) }

// grafts counts the peers that gossipsub has put in its mesh, to whom it forwards.
type grafts struct{ atomic.Int64 }

func (g *grafts) Trace(e *pubsubpb.TraceEvent) {
	switch e.GetType() {
	case pubsubpb.TraceEvent_GRAFT:
		g.Add(1)
	case pubsubpb.TraceEvent_PRUNE:
		g.Add(-1)
	}
}

func TestMixedGossipsub(t *testing.T) {
	ctx := t.Context()
	hosts, connect := mixedChain(t)
	params := pubsub.DefaultGossipSubParams()
	params.HeartbeatInterval = 100 * time.Millisecond
	topics, subscriptions := make([]*pubsub.Topic, len(hosts)), make([]*pubsub.Subscription, len(hosts))
	grafted := make([]grafts, len(hosts))
	for i, h := range hosts {
		if i == len(hosts)/2 { // so that some start before they have peers, and some after
			connect()
		}
		router, err := pubsub.NewGossipSub(ctx, h, pubsub.WithGossipSubParams(params), pubsub.WithEventTracer(&grafted[i]))
		must(t, err)
		topics[i], err = router.Join("news")
		must(t, err)
		subscriptions[i], err = topics[i].Subscribe(pubsub.WithBufferSize(100))
		must(t, err)
	}
	for i, topic := range topics {
		n := neighbours(i, len(hosts))
		eventually(t, "the mesh", func() bool { return len(topic.ListPeers()) == n && int(grafted[i].Load()) == n })
	}
	for i, topic := range topics {
		must(t, topic.Publish(ctx, slices.Repeat([]byte{byte(i)}, 1+i*30000)))
	}
	for i, subscription := range subscriptions {
		received := map[peer.ID]bool{}
		for len(received) < len(hosts) {
			m, err := subscription.Next(limited(t))
			if err != nil {
				t.Fatalf("host %d received only %v: %v", i, received, err)
			}
			if from := int(m.Data[0]); received[m.GetFrom()] || m.GetFrom() != hosts[from].ID() || len(m.Data) != 1+from*30000 {
				t.Fatalf("host %d received %d bytes of host %d, from %s", i, len(m.Data), from, m.GetFrom())
			}
			received[m.GetFrom()] = true
		}
	}
}

type anyValue struct{}

func (anyValue) Validate(string, []byte) error { return nil }

func (anyValue) Select(string, [][]byte) (int, error) { return 0, nil }

// newDHT has no bootstrap peers. It is in its automatic mode, so serves only if told
// that the host is reachable.
func newDHT(t *testing.T, h host.Host, options ...dht.Option) *dht.IpfsDHT {
	t.Helper()
	d, err := dht.New(h, append(options, dht.BootstrapPeers(), dht.ProtocolPrefix("/test"), dht.NamespacedValidator("v", anyValue{}), dht.DisableAutoRefresh())...)
	must(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func TestMixedDHT(t *testing.T) {
	hosts, connect := mixedChain(t)
	var dhts []*dht.IpfsDHT
	for _, h := range hosts {
		// A look-up ends once so many of the nearest ids have answered, by default three.
		// Along a chain, the one host that knows the way need not be among them.
		dhts = append(dhts, newDHT(t, h, dht.Resiliency(len(hosts))))
	}
	connect()
	for i, d := range dhts {
		eventually(t, "neighbours", func() bool { return d.RoutingTable().Size() == neighbours(i, len(dhts)) })
	}
	for i, d := range dhts {
		for j, other := range hosts {
			if i == j {
				continue
			}
			if j < i { // It has dialled in, so the DHT will say only what identify has.
				eventually(t, "identify", func() bool { return len(hosts[i].Peerstore().Addrs(other.ID())) > 0 })
			}
			found, err := d.FindPeer(limited(t), other.ID())
			if err != nil || !slices.ContainsFunc(found.Addrs, func(a ma.Multiaddr) bool { return ma.Contains(other.Addrs(), a) }) {
				t.Fatalf("host %d found host %d at %v: %v", i, j, found.Addrs, err)
			}
		}
	}
	content := func(i int) cid.Cid {
		hash, _ := multihash.Sum([]byte{byte(i)}, multihash.SHA2_256, -1)
		return cid.NewCidV1(cid.Raw, hash)
	}
	for i, d := range dhts {
		must(t, d.PutValue(limited(t), fmt.Sprint("/v/", i), []byte{byte(i)}))
		must(t, d.Provide(limited(t), content(i), true))
	}
	for i, d := range dhts {
		for j, other := range hosts {
			if value, err := d.GetValue(limited(t), fmt.Sprint("/v/", j)); err != nil || !slices.Equal(value, []byte{byte(j)}) {
				t.Fatalf("host %d read %v from host %d: %v", i, value, j, err)
			}
			if providers, err := d.FindProviders(limited(t), content(j)); err != nil || len(providers) != 1 || providers[0].ID != other.ID() {
				t.Fatalf("host %d found %v to provide for host %d: %v", i, providers, j, err)
			}
		}
	}
}

func TestBareIDIsDialledThroughTheDHT(t *testing.T) {
	ctx := limited(t)
	var a *libp2phost.Host
	var kad *dht.IpfsDHT
	a, alice := onMissive(t, missive.Config{FindPeer: func(ctx context.Context, id peer.ID) ([]ma.Multiaddr, error) {
		return a.Find(ctx, kad, id)
	}}, libp2phost.Config{})
	kad = newDHT(t, a)
	hub := newGoLibp2p(t)
	hubs := newDHT(t, hub)
	b, bob := onMissive(t, missive.Config{}, public)
	gone, _ := onMissive(t, missive.Config{}, public)
	bob.Handle("/greet", func(_ context.Context, m *missive.Message) error { return m.Reply([]byte("hello")) })
	newDHT(t, b)
	newDHT(t, gone)
	for _, h := range []host.Host{a, b, gone} {
		must(t, h.Connect(ctx, infoOf(hub)))
	}
	eventually(t, "the hub's table", func() bool { return hubs.RoutingTable().Size() == 2 && kad.RoutingTable().Size() == 1 })
	must(t, gone.Close())

	if reply, err := alice.Request(ctx, missive.AddrOf(bob.ID()), "/greet", nil); err != nil || string(reply) != "hello" {
		t.Errorf("reply %q, error %v", reply, err)
	}
	for _, id := range []peer.ID{gone.ID(), test.RandPeerIDFatal(t)} {
		if err := alice.Connect(ctx, missive.AddrOf(id)); err == nil || ctx.Err() != nil {
			t.Errorf("a peer that is not there: %v", err)
		}
	}
}
