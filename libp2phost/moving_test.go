package libp2phost_test

// Between Missive nodes a connection is a session, which moves from path to path.

import (
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

var delayed = missivetest.Link{Delay: 20 * time.Millisecond}

// wantEcho checks that a stream to echo still works.
func wantEcho(t *testing.T, s network.Stream) {
	t.Helper()
	_, err := s.Write([]byte("x"))
	must(t, err)
	_, err = io.ReadFull(s, make([]byte, 1))
	must(t, err)
}

func TestAConnectionFollowsItsSessionOffARelayAndBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, ctx := missivetest.NewNetwork(delayed), t.Context()
		relayHost := sim.Host()
		relay := relayHost.Node(t, missive.Config{ServeRelay: &missive.RelayLimits{Duration: time.Hour}})
		var canPunch atomic.Bool
		sim.SetFilter(func(p missivetest.Packet) bool {
			return canPunch.Load() || p.From.Addr() == relayHost.IP() || p.To.Addr() == relayHost.IP()
		})
		a, _ := onMissive(t, missive.Config{Network: sim.NAT(missivetest.PortRestricted).Host()}, libp2phost.Config{})
		b, bob := onMissive(t, missive.Config{Network: sim.NAT(missivetest.PortRestricted).Host()}, libp2phost.Config{})
		b.SetStreamHandler("/echo", echo)
		must(t, bob.Reserve(ctx, relay.Addr()))
		var topics []*pubsub.Topic
		for _, h := range []*libp2phost.Host{a, b} {
			flood, err := pubsub.NewFloodSub(ctx, h)
			must(t, err)
			topic, err := flood.Join("news")
			must(t, err)
			_, err = topic.Subscribe()
			must(t, err)
			topics = append(topics, topic)
		}
		changed := watch[event.EvtPeerConnectednessChanged](t, a)
		must(t, a.Connect(ctx, infoOf(b)))
		s, err := a.NewStream(ctx, b.ID(), "/echo")
		must(t, err)
		defer s.Reset()

		for _, want := range []network.Connectedness{network.Limited, network.Connected, network.Limited} {
			canPunch.Store(want == network.Connected)
			for range 60 {
				wantEcho(t, s)
				time.Sleep(200 * time.Millisecond)
			}
			if e := changed(func(e event.EvtPeerConnectednessChanged) bool { return e.Peer == b.ID() }); e.Connectedness != want {
				t.Fatalf("want %v, and the event says %v", want, e.Connectedness)
			}
			limited, conns := want == network.Limited, slices.Concat(a.Network().ConnsToPeer(b.ID()), b.Network().ConnsToPeer(a.ID()))
			for _, c := range conns {
				if c.Stat().Limited != limited || netaddr.IsRelayed(c.RemoteMultiaddr()) != limited || netaddr.IsRelayed(c.LocalMultiaddr()) != limited {
					t.Errorf("want %v: from %v to %v, %+v", want, c.LocalMultiaddr(), c.RemoteMultiaddr(), c.Stat())
				}
			}
			if len(conns) != 2 || conns[0] != s.Conn() || s.Stat().Limited != limited {
				t.Errorf("want %v: the ends have %d connections, and the stream is %+v", want, len(conns), s.Stat())
			}
			if !limited && len(topics[0].ListPeers())+len(topics[1].ListPeers()) != 2 {
				t.Error("pubsub has not taken up the direct path")
			}
		}
	})
}

// whileDetached runs test when a's session to b has just lost its only path, and gets another a second later.
func whileDetached(t *testing.T, test func(t *testing.T, a *missive.Node, b *libp2phost.Host)) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(delayed)
		bobHost := sim.Host()
		b, bob := onMissive(t, missive.Config{Network: bobHost, Listen: []string{"/ip4/0.0.0.0/tcp/4001"}}, libp2phost.Config{})
		alice := sim.Host().Node(t, missive.Config{Listen: []string{}})
		_, err := alice.Ping(t.Context(), bob.Addr())
		must(t, err)
		time.Sleep(time.Second)
		bobHost.ResetTCP()
		bobHost.BlockTCP(true)
		time.Sleep(100 * time.Millisecond)
		if len(alice.Stats().Conns)+len(bob.Stats().Conns) > 0 {
			t.Fatal("there is a path still")
		}
		time.AfterFunc(time.Second, func() { bobHost.BlockTCP(false) })
		test(t, alice, b)
	})
}

func TestAStreamWaitsForAConnectionThatHasNoPath(t *testing.T) {
	for name, noDial := range map[string]bool{"with no address": false, "with no dial": true} {
		t.Run(name, func(t *testing.T) {
			whileDetached(t, func(t *testing.T, alice *missive.Node, b *libp2phost.Host) {
				ctx, before := t.Context(), b.Network().ConnsToPeer(alice.ID())
				if noDial {
					ctx = network.WithNoDial(ctx, "a test")
				}
				s, err := b.NewStream(ctx, alice.ID(), "/ipfs/ping/1.0.0")
				must(t, err)
				defer s.Reset()
				if len(before) != 1 || s.Conn() != before[0] {
					t.Errorf("the stream is on %v, and the connections were %v", s.Conn().ID(), before)
				}
			})
		})
	}
}

func TestANewHostTakesOnASessionThatHadNoPath(t *testing.T) {
	whileDetached(t, func(t *testing.T, alice *missive.Node, b *libp2phost.Host) {
		a, err := libp2phost.New(alice, libp2phost.Config{})
		must(t, err)
		defer a.Close()
		time.Sleep(5 * time.Second)
		if state := a.Network().Connectedness(b.ID()); state != network.Connected {
			t.Error(state)
		}
	})
}

// The dialer must not take the port from which the listener has dialled back for one that listens.
func TestThePeerstoreKeepsOnlyTheAddressThatWasDialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, listen := missivetest.NewNetwork(delayed), []string{"/ip4/0.0.0.0/tcp/4001"}
		bobHost := sim.Host()
		a, _ := onMissive(t, missive.Config{Network: sim.Host(), Listen: listen}, libp2phost.Config{})
		b, _ := onMissive(t, missive.Config{Network: bobHost, Listen: listen}, libp2phost.Config{})
		b.SetStreamHandler("/echo", echo)
		dialled := infoOf(b)
		must(t, a.Connect(t.Context(), dialled))
		s, err := a.NewStream(t.Context(), b.ID(), "/echo")
		must(t, err)
		defer s.Reset()
		wantEcho(t, s)
		bobHost.Move(nil)
		wantEcho(t, s)
		time.Sleep(time.Second)
		if ip, _ := netaddr.IP(s.Conn().RemoteMultiaddr()); ip != bobHost.IP() {
			t.Errorf("the connection goes to %v", ip)
		}
		for _, addr := range a.Peerstore().Addrs(b.ID()) {
			if !ma.Contains(slices.Concat(dialled.Addrs, b.Addrs()), addr) {
				t.Errorf("the peerstore has %v", addr)
			}
		}
	})
}
