package libp2phost_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

// An internet is a simulated network with AutoNAT servers and relays.
type internet struct {
	*testing.T
	*missivetest.Network
}

func onInternet(t *testing.T, test func(*testing.T, internet)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, internet{t, missivetest.NewNetwork(delayed)}) })
}

// server starts a relay that serves AutoNAT.
func (w internet) server(on *missivetest.Host) (*missive.Node, peer.AddrInfo) {
	node := on.Node(w.T, missive.Config{ServeRelay: &missive.RelayLimits{}})
	autonat.Serve(node)
	return node, peer.AddrInfo{ID: node.ID(), Addrs: node.Addr().Multiaddrs()}
}

// meet connects h to a new server on each machine.
func (w internet) meet(h *libp2phost.Host, machines ...*missivetest.Host) {
	for _, machine := range machines {
		_, info := w.server(machine)
		must(w, h.Connect(w.Context(), info))
	}
}

func (w internet) host(on *missivetest.Host, config libp2phost.Config) *libp2phost.Host {
	h, _ := onMissive(w.T, missive.Config{Network: on, Listen: []string{"0.0.0.0:1"}}, config)
	return h
}

// latest returns the last event of a stateful kind.
func latest[E any](w internet, h *libp2phost.Host) (e E) {
	sub, err := h.EventBus().Subscribe(new(E))
	must(w, err)
	defer sub.Close()
	synctest.Wait()
	for len(sub.Out()) > 0 {
		e = (<-sub.Out()).(E)
	}
	return e
}

func (w internet) wantReachability(h *libp2phost.Host, after time.Duration, want network.Reachability) {
	w.Helper()
	time.Sleep(after)
	if got := latest[event.EvtLocalReachabilityChanged](w, h).Reachability; got != want {
		w.Fatalf("the host is %v, want %v", got, want)
	}
}

func (w internet) wantRelays(h *libp2phost.Host, want ...peer.AddrInfo) {
	w.Helper()
	var circuits []string
	for _, relay := range want {
		for _, addr := range relay.Addrs {
			circuits = append(circuits, netaddr.Circuit(addr, relay.ID).String())
		}
	}
	wantAddrs(w.T, "in the event", latest[event.EvtAutoRelayAddrsUpdated](w, h).RelayAddrs, circuits...)
	wantAddrs(w.T, "announced", ma.FilterAddrs(h.Addrs(), netaddr.IsRelayed), circuits...)
}

func TestAutoNATFindsAnAddressAndDropsAnother(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		machine := w.Host()
		machine.BlockTCP(true)
		h := w.host(machine, libp2phost.Config{AutoNATv2: true})
		// As on a cloud's machine, this one does not know the address that others see.
		cloud := w.Host()
		translated, _ := onMissive(t, missive.Config{Network: cloud, Listen: []string{"0.0.0.0:1"}, Announce: []string{"/ip4/10.0.0.5/tcp/1"}}, libp2phost.Config{AutoNATv2: true})
		w.wantReachability(h, time.Minute, network.ReachabilityUnknown)
		wantAddrs(t, "unknown", latest[event.EvtHostReachableAddrsChanged](w, h).Unknown, addrsAt(machine.IP(), "/udp/1/noise", "/tcp/1")...)

		must(t, h.Connect(t.Context(), infoOf(w.host(w.Host(), libp2phost.Config{AutoNATv2: true}))))
		w.meet(translated, w.Host())
		w.wantReachability(h, 15*time.Second, network.ReachabilityPublic)
		e := latest[event.EvtHostReachableAddrsChanged](w, h)
		wantAddrs(t, "reachable", e.Reachable, addrsAt(machine.IP(), "/udp/1/noise")...)
		wantAddrs(t, "unreachable", e.Unreachable, addrsAt(machine.IP(), "/tcp/1")...)
		wantAddrs(t, "unknown", e.Unknown)
		wantAddrs(t, "announced", h.Addrs(), addrsAt(machine.IP(), "/udp/1/noise")...)
		wantAddrs(t, "announced in the cloud", translated.Addrs(), append(addrsAt(cloud.IP(), "/tcp/1"), "/ip4/10.0.0.5/tcp/1")...)

		must(t, h.Network().Listen(ma.StringCast("/ip4/0.0.0.0/udp/2/quic-v1")))
		time.Sleep(15 * time.Second)
		wantAddrs(t, "reachable after Listen", latest[event.EvtHostReachableAddrsChanged](w, h).Reachable, addrsAt(machine.IP(), "/udp/1/noise", "/udp/2/quic-v1")...)
	})
}

func TestAutoNATDoesNotBelieveOnePeerAmongSeveral(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		// The firewall lets in only one server.
		machine, favoured := w.Host(), w.Host()
		machine.BlockTCP(true)
		dialled := map[string]bool{}
		w.SetFilter(func(p missivetest.Packet) bool {
			if p.From.Addr() == machine.IP() {
				dialled[p.To.String()] = true
			}
			return p.To.Addr() != machine.IP() || p.From.Addr() == favoured.IP() || dialled[p.From.String()]
		})
		h := w.host(machine, libp2phost.Config{AutoNATv2: true})
		w.meet(h, favoured, favoured, favoured, w.Host())
		w.wantReachability(h, 20*time.Second, network.ReachabilityUnknown)
		w.meet(h, w.Host())
		w.wantReachability(h, 20*time.Second, network.ReachabilityPrivate)
	})
}

func TestAutoNATNeverDials(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		h := w.host(w.Host(), libp2phost.Config{AutoNATv2: true})
		w.meet(h, w.Host())
		w.wantReachability(h, 10*time.Second, network.ReachabilityPublic)
		for _, id := range h.Network().Peers() {
			must(t, h.Network().ClosePeer(id))
		}
		h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) { t.Error("connected:", c) }})
		w.wantReachability(h, 20*time.Minute, network.ReachabilityPublic)
	})
}

func TestAutoNATAsksAboutWhatTheFactoryAnnounces(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		machine := w.Host()
		h := w.host(machine, libp2phost.Config{AutoNATv2: true, AddrsFactory: func([]ma.Multiaddr) []ma.Multiaddr {
			return parseAddrs("/dns4/a.example/tcp/1")
		}})
		w.meet(h, w.Host())
		w.wantReachability(h, 10*time.Second, network.ReachabilityPublic)
		wantAddrs(t, "reachable", latest[event.EvtHostReachableAddrsChanged](w, h).Reachable, addrsAt(machine.IP(), "/tcp/1")...)
		wantAddrs(t, "announced", h.Addrs(), "/dns4/a.example/tcp/1")
	})
}

func TestAutoRelayFollowsReachability(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		nat := w.NAT(missivetest.PortRestricted)
		machine := nat.Host()
		_, relay := w.server(w.Host())
		own, pinned := w.server(w.Host())
		manager, err := connmgr.NewConnManager(10, 20)
		must(t, err)
		h, node := onMissive(t, missive.Config{Network: machine, Listen: []string{"0.0.0.0:1"}}, libp2phost.Config{
			AutoNATv2: true, ConnManager: manager, AutoRelay: &libp2phost.AutoRelay{Static: []peer.AddrInfo{relay}},
		})
		w.wantReachability(h, time.Minute, network.ReachabilityUnknown)
		w.wantRelays(h)

		must(t, node.Reserve(t.Context(), own.Addr()))
		for range 2 {
			w.wantReachability(h, 20*time.Second, network.ReachabilityPrivate)
			w.wantRelays(h, relay, pinned)
			circuit := netaddr.Circuit(relay.Addrs[0], relay.ID)
			must(t, w.NAT(missivetest.Symmetric).Host().Node(t, missive.Config{}).Connect(t.Context(), missive.AddrOf(h.ID(), circuit)))
			wasProtected := manager.IsProtected(relay.ID, "")

			machine.Move(nil)
			w.wantReachability(h, 2*time.Minute, network.ReachabilityPublic)
			w.wantRelays(h, pinned)
			if !wasProtected || manager.IsProtected(relay.ID, "") {
				t.Errorf("the relay was protected: %v, and is: %v", wasProtected, manager.IsProtected(relay.ID, ""))
			}
			machine.Move(nat)
		}
	})
}

func TestAutoRelayWithoutAutoNAT(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		_, relay := w.server(w.Host())
		dead := peer.AddrInfo{ID: w.Host().Node(t, missive.Config{}).ID(), Addrs: parseAddrs(addrsAt(w.Host().IP(), "/tcp/1")...)}
		static := &libp2phost.AutoRelay{Static: []peer.AddrInfo{dead, relay}}
		unsure := w.host(w.NAT(missivetest.Symmetric).Host(), libp2phost.Config{AutoRelay: static})
		forced := w.host(w.Host(), libp2phost.Config{AutoRelay: static, Reachability: network.ReachabilityPrivate})
		named := w.host(w.Host(), libp2phost.Config{AutoRelay: static, AddrsFactory: func(addrs []ma.Multiaddr) []ma.Multiaddr {
			return append(addrs, ma.StringCast("/dns4/example.com/tcp/1"))
		}})
		w.wantReachability(unsure, 20*time.Second, network.ReachabilityPrivate)
		w.wantRelays(unsure, relay)
		w.wantRelays(forced, relay)
		w.wantRelays(named)
		if len(forced.Addrs()) != len(relay.Addrs) {
			t.Errorf("a private host announces %v", forced.Addrs())
		}
	})
}

func TestAutoRelayAsksItsSourceAgain(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		var machines []*missivetest.Host
		var relays []peer.AddrInfo
		for range 3 {
			machine := w.Host()
			_, relay := w.server(machine)
			machines, relays = append(machines, machine), append(relays, relay)
		}
		noRelay := infoOf(w.host(w.Host(), libp2phost.Config{}))
		noisy := peer.AddrInfo{ID: relays[1].ID, Addrs: slices.Concat(parseAddrs("/ip4/10.0.0.1/tcp/1"), relays[1].Addrs, []ma.Multiaddr{netaddr.Circuit(relays[0].Addrs[0], relays[0].ID)})}
		answers := [][]peer.AddrInfo{{}, {{}, noRelay, relays[0], relays[0], noisy}, {{ID: relays[2].ID}}}
		var asked atomic.Int32
		h := w.host(w.NAT(missivetest.Symmetric).Host(), libp2phost.Config{AutoRelay: &libp2phost.AutoRelay{
			PeerSource: func(context.Context, int) <-chan peer.AddrInfo {
				n, found := asked.Add(1), make(chan peer.AddrInfo, 5)
				for _, relay := range answers[n-1] {
					found <- relay
				}
				if n < 3 { // the last waits for more, as kubo's does
					close(found)
				}
				return found
			},
		}})
		h.Peerstore().AddAddrs(relays[2].ID, relays[2].Addrs[:1], time.Hour)
		time.Sleep(5 * time.Minute)
		w.wantRelays(h, relays[0], relays[1])
		if asked.Load() != 2 {
			t.Errorf("the source was asked %d times", asked.Load())
		}

		machines[0].SetDown(true)
		time.Sleep(3 * time.Minute)
		machines[0].SetDown(false) // too late
		time.Sleep(3 * time.Minute)
		w.wantRelays(h, relays[1], peer.AddrInfo{ID: relays[2].ID, Addrs: relays[2].Addrs[:1]})
	})
}

func TestAnAutoRelayThatCouldNeverActIsRefused(t *testing.T) {
	onInternet(t, func(t *testing.T, w internet) {
		_, relay := w.server(w.Host())
		node := w.Host().Node(t, missive.Config{})
		source := func(context.Context, int) <-chan peer.AddrInfo { return nil }
		for cause, config := range map[string]libp2phost.Config{
			"Config.Reachability": {AutoRelay: &libp2phost.AutoRelay{PeerSource: source}, Reachability: network.ReachabilityPublic},
			"not both":            {AutoRelay: &libp2phost.AutoRelay{PeerSource: source, Static: []peer.AddrInfo{relay}}},
			"needs a PeerSource":  {AutoRelay: &libp2phost.AutoRelay{}},
			"other than the host": {AutoRelay: &libp2phost.AutoRelay{Static: []peer.AddrInfo{{ID: node.ID()}}}},
			"no id":               {AutoRelay: &libp2phost.AutoRelay{Static: []peer.AddrInfo{{Addrs: relay.Addrs}}}},
			"at most 64":          {AutoRelay: &libp2phost.AutoRelay{Static: slices.Repeat([]peer.AddrInfo{relay}, 65)}},
		} {
			if _, err := libp2phost.New(node, config); err == nil || !strings.Contains(err.Error(), "AutoRelay") || !strings.Contains(err.Error(), cause) {
				t.Errorf("want %q in %v", cause, err)
			}
		}
	})
}
