package libp2phost_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

var noListenAddrs = []string{}

func parseAddrs(texts ...string) (addrs []ma.Multiaddr) {
	for _, text := range texts {
		addrs = append(addrs, ma.StringCast(text))
	}
	return addrs
}

// wantAddrs compares in any order.
func wantAddrs(t *testing.T, what string, got []ma.Multiaddr, want ...string) {
	t.Helper()
	var texts []string
	for _, addr := range got {
		texts = append(texts, addr.String())
	}
	if !slices.Equal(slices.Sorted(slices.Values(texts)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: %v, want %v", what, got, want)
	}
}

func addrsAt(host any, tails ...string) (texts []string) {
	for _, tail := range tails {
		texts = append(texts, fmt.Sprint("/ip4/", host, tail))
	}
	return texts
}

func TestListeningLaterOnEveryTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(delayed)
		machine, tails := sim.Host(), []string{"/udp/1/quic-v1", "/udp/1/noise", "/tcp/1", "/tcp/2/ws"}
		h, _ := onMissive(t, missive.Config{Network: machine, Listen: noListenAddrs}, libp2phost.Config{})
		other, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		must(t, h.Connect(t.Context(), infoOf(other)))
		time.Sleep(time.Second)
		var opened, closed []ma.Multiaddr
		h.Network().Notify(&network.NotifyBundle{
			ListenF:      func(_ network.Network, addr ma.Multiaddr) { opened = append(opened, addr) },
			ListenCloseF: func(_ network.Network, addr ma.Multiaddr) { closed = append(closed, addr) },
		})
		updated := watch[event.EvtLocalAddressesUpdated](t, h)

		wildcards := addrsAt("0.0.0.0", tails...)
		must(t, h.Network().Listen(parseAddrs(append(wildcards, "/ip4/0.0.0.0/udp/3/webrtc-direct")...)...))
		wantAddrs(t, "Listen was called with", opened, wildcards...)
		wantAddrs(t, "ListenAddresses", h.Network().ListenAddresses(), wildcards...)
		for range 2 {
			want := addrsAt(machine.IP(), tails...)
			expanded, err := h.Network().InterfaceListenAddresses()
			must(t, err)
			wantAddrs(t, "InterfaceListenAddresses", expanded, want...)
			wantAddrs(t, "Addrs", h.Addrs(), want...)
			wantAddrs(t, "its own peerstore", h.Peerstore().Addrs(h.ID()), want...)
			updated(func(e event.EvtLocalAddressesUpdated) bool {
				return len(e.Current) == 4 && e.Current[0].Address.Equal(h.Addrs()[0])
			})
			for _, addr := range h.Addrs() {
				must(t, sim.Host().Node(t, missive.Config{}).Connect(t.Context(), missive.AddrOf(h.ID(), addr)))
				if !slices.ContainsFunc(other.Peerstore().Addrs(h.ID()), addr.Equal) {
					t.Errorf("the peer was not told of %v", addr)
				}
			}
			machine.Move(nil)
			time.Sleep(5 * time.Second)
		}

		h.Close()
		wantAddrs(t, "ListenClose was called with", closed, wildcards...)
		if h.Network().Listen(parseAddrs("/ip4/0.0.0.0/tcp/9")...) == nil {
			t.Error("a closed host listens")
		}
	})
}

func TestAPortIsSharedOnlyWithinOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		addrs := addrsAt("0.0.0.0", "/udp/1/noise", "/udp/1/quic-v1")
		for i := range addrs {
			h, _ := onMissive(t, missive.Config{Network: missivetest.NewNetwork(delayed).Host(), Listen: addrs[i : i+1]}, libp2phost.Config{})
			if err := h.Network().Listen(ma.StringCast(addrs[1-i])); err == nil || !strings.Contains(err.Error(), "both are given at once") {
				t.Error(err)
			}
		}
	})
}

// A peer that punches a hole, or tells where it sees the host, must see a port that accepts.
func TestDialsLeaveFromALaterListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(delayed)
		for _, tail := range []string{"/udp/1/noise", "/udp/1/quic-v1"} {
			listen := addrsAt("0.0.0.0", tail)
			h, node := onMissive(t, missive.Config{Network: sim.Host(), Listen: noListenAddrs}, libp2phost.Config{})
			must(t, node.Connect(t.Context(), sim.Host().Node(t, missive.Config{Listen: listen}).Addr()))
			must(t, h.Network().Listen(parseAddrs(listen...)...))
			info, err := node.Identify(t.Context(), sim.Host().Node(t, missive.Config{Listen: listen}).Addr())
			must(t, err)
			wantAddrs(t, "seen at", []ma.Multiaddr{netaddr.Spell(info.ObservedAddr)}, h.Addrs()[0].String())
		}
	})
}

func TestAddrsFactoryDecidesWhatIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(delayed)
		machine := sim.Host()
		var name atomic.Value
		name.Store("/dns4/a.example/tcp/1")
		h, node := onMissive(t, missive.Config{Network: machine, Listen: []string{"0.0.0.0:1"}}, libp2phost.Config{
			AddrsFactory: func(addrs []ma.Multiaddr) []ma.Multiaddr {
				for _, addr := range addrs {
					if netaddr.IsNative(addr) {
						clear(addr)
					}
				}
				addrs = slices.DeleteFunc(addrs, func(addr ma.Multiaddr) bool { return !netaddr.Has(addr, ma.P_TCP) })
				return append(addrs, nil, ma.StringCast(name.Load().(string)), ma.StringCast(name.Load().(string)))
			},
		})
		other, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		must(t, h.Connect(t.Context(), infoOf(other)))
		want := func(tails ...string) {
			t.Helper()
			want := append(addrsAt(machine.IP(), tails...), name.Load().(string))
			wantAddrs(t, "Addrs", h.Addrs(), want...)
			wantAddrs(t, "the node's", node.Addr().Multiaddrs(), want...)
			time.Sleep(time.Second)
			wantAddrs(t, "the peer has", other.Peerstore().Addrs(h.ID()), want...)
			signed, err := watch[event.EvtLocalAddressesUpdated](t, h)(nil).SignedPeerRecord.Record()
			must(t, err)
			wantAddrs(t, "signed", signed.(*peer.PeerRecord).Addrs, want...)
		}
		want("/tcp/1")
		must(t, h.Network().Listen(parseAddrs(addrsAt("0.0.0.0", "/tcp/2", "/udp/2/noise")...)...))
		want("/tcp/1", "/tcp/2")
		name.Store("/dns4/b.example/tcp/1")
		time.Sleep(5 * time.Second)
		want("/tcp/1", "/tcp/2")
		onLAN, _ := hostbridge.Of(node).AnnouncedDirectAddrs()
		wantAddrs(t, "for mDNS", onLAN, addrsAt(machine.IP(), "/tcp/1", "/tcp/2")...)
		wantAddrs(t, "ListenAddresses", h.Network().ListenAddresses(), addrsAt("0.0.0.0", "/tcp/1", "/tcp/2", "/udp/1/noise", "/udp/2/noise")...)
	})
}

// Two hosts behind one NAT that does not loop back meet on their LAN, unless they hide their addresses there.
func TestHolePunchingNamesNoHiddenAddress(t *testing.T) {
	for _, hides := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			sim := missivetest.NewNetwork(delayed)
			relay, nat := sim.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{}}), sim.NAT(missivetest.PortRestricted)
			nat.BlockLoopback(true)
			var nodes []*missive.Node
			for range 2 {
				machine := nat.Host()
				_, node := onMissive(t, missive.Config{Network: machine}, libp2phost.Config{AddrsFactory: func(addrs []ma.Multiaddr) []ma.Multiaddr {
					return slices.DeleteFunc(addrs, func(addr ma.Multiaddr) bool { return hides && addr[0].Value() == machine.IP().String() })
				}})
				must(t, node.Reserve(t.Context(), relay.Addr()))
				nodes = append(nodes, node)
			}
			circuit := netaddr.Circuit(relay.Addr().Multiaddrs()[0], relay.ID())
			if err := nodes[0].ConnectDirect(t.Context(), missive.AddrOf(nodes[1].ID(), circuit)); (err != nil) != hides {
				t.Errorf("hidden: %v, and ConnectDirect: %v", hides, err)
			}
		})
	}
}
