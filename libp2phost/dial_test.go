package libp2phost_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p-kad-dht/amino"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/test"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

// A spy is a simulated host that notes each TCP dial, and makes none.
type spy struct {
	*missivetest.Host
	mu      sync.Mutex
	dialled []string
}

func (s *spy) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialled = append(s.dialled, address)
	return nil, errors.New("refused")
}

func (s *spy) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	dialled := s.dialled
	s.dialled = nil
	return dialled
}

func at(id peer.ID, addrs ...string) peer.AddrInfo {
	info := peer.AddrInfo{ID: id}
	for _, addr := range addrs {
		info.Addrs = append(info.Addrs, ma.StringCast(addr))
	}
	return info
}

// onHearsay dials as a DHT does.
func onHearsay(ctx context.Context, h host.Host, to peer.AddrInfo) error {
	h.Peerstore().AddAddrs(to.ID, to.Addrs, peerstore.TempAddrTTL)
	return h.Connect(ctx, peer.AddrInfo{ID: to.ID})
}

func TestHearsayIsNoNearerThanItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, ctx := missivetest.NewNetwork(missivetest.Link{}), t.Context()
		spy := &spy{Host: sim.Host()}
		found := false
		h, node := onMissive(t, missive.Config{Network: spy, FindPeer: func(context.Context, peer.ID) ([]ma.Multiaddr, error) {
			found = true
			return nil, nil
		}}, libp2phost.Config{})
		near := []string{"/ip4/127.0.0.1/tcp/22", "/ip4/10.1.2.3/tcp/22", "/ip6/::ffff:10.1.2.3/tcp/22", "/ip6/fd00::1/tcp/22"}
		never := []string{"/ip4/169.254.7.7/tcp/22", "/ip4/224.0.0.1/tcp/22", "/ip4/0.0.0.0/tcp/22", "/ip4/255.255.255.255/tcp/22"}
		onHearsay(ctx, h, at(test.RandPeerIDFatal(t), near[:2]...))
		onHearsay(ctx, h, at(test.RandPeerIDFatal(t), never...))
		h.Connect(ctx, at(test.RandPeerIDFatal(t), never...))
		if dialled := spy.take(); len(dialled) != 2 {
			t.Errorf("before any peer could have spoken, dialled %v", dialled)
		}

		identified := watch[event.EvtPeerIdentificationCompleted](t, h)
		stranger, _ := onMissive(t, missive.Config{Network: sim.Host(), Announce: append(near, never...)}, libp2phost.Config{})
		must(t, stranger.Connect(ctx, infoOf(h)))
		if e := identified(nil); len(e.ListenAddrs)+len(h.Peerstore().Addrs(e.Peer)) > 0 {
			t.Errorf("a far peer was believed to be at %v", e.ListenAddrs)
		}
		id := test.RandPeerIDFatal(t)
		err := onHearsay(ctx, h, at(id, append(near, never...)...))
		if dialled := spy.take(); len(dialled) > 0 || !errors.Is(err, missive.ErrNoAddress) || !strings.Contains(err.Error(), "hearsay") {
			t.Errorf("dialled %v: %v", dialled, err)
		}
		h.Peerstore().AddAddr(id, ma.StringCast(near[1]), peerstore.PermanentAddrTTL)
		h.Connect(ctx, at(id))
		if dialled := spy.take(); len(dialled) != 1 || found || node.Stats().Drops["hearsay"] == 0 {
			t.Errorf("with one address verified, dialled %v; looked up: %v; drops: %v", dialled, found, node.Stats().Drops)
		}
	})
}

func TestNameIsJudgedByWhereItLeads(t *testing.T) {
	sim := missivetest.NewNetwork(missivetest.Link{})
	spy := &spy{Host: sim.Host()}
	h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{})
	trusting, _ := onMissive(t, missive.Config{Network: spy, Listen: []string{}}, libp2phost.Config{Hearsay: func(ma.Multiaddr) bool { return true }})
	stranger, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
	for h, want := range map[*libp2phost.Host]int{h: 0, trusting: 1} {
		must(t, h.Connect(limited(t), infoOf(stranger)))
		spy.take()
		err := onHearsay(limited(t), h, at(test.RandPeerIDFatal(t), "/dns4/localhost/tcp/22"))
		if dialled := spy.take(); len(dialled) != want {
			t.Errorf("dialled %v: %v", dialled, err)
		}
	}
}

// silentDNS never answers.
type silentDNS struct{ madns.BasicResolver }

func (silentDNS) LookupIPAddr(ctx context.Context, _ string) ([]net.IPAddr, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestDeadNameDoesNotSpoilAGoodAddress(t *testing.T) {
	defer func(usual *madns.Resolver) { madns.DefaultResolver = usual }(madns.DefaultResolver)
	madns.DefaultResolver, _ = madns.NewResolver(madns.WithDefaultResolver(silentDNS{}))
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		a, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		b, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		must(t, a.Connect(ctx, at(b.ID(), "/dns4/dead.invalid/tcp/1", b.Addrs()[0].String())))
	})
}

func TestUnansweredDialsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		spy := &spy{Host: sim.Host()}
		h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{})
		victim := func(i int) string {
			return fmt.Sprintf("/ip4/%v/tcp/%d", netip.AddrFrom4([4]byte{198, 18, 200, byte(i)}), 1+i)
		}

		id := test.RandPeerIDFatal(t)
		var many []string
		for i := range 100 {
			many = append(many, victim(i))
		}
		for range 50 {
			soon, stop := context.WithTimeout(t.Context(), 80*time.Millisecond)
			h.Connect(soon, at(id, many...))
			stop()
		}
		if dialled := spy.take(); len(dialled) != 32 {
			t.Errorf("50 calls in 4 s, for a peer with 100 addresses, made %d attempts", len(dialled))
		}

		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for i := range 200 {
			id := test.RandPeerIDFatal(t)
			calls.Go(func() { h.Connect(ctx, at(id, victim(i))) })
		}
		time.Sleep(time.Second)
		honest, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		soon, stop := context.WithTimeout(ctx, time.Second)
		defer stop()
		must(t, h.Connect(soon, infoOf(honest)))
		calls.Wait()
		if dialled := spy.take(); len(dialled) != 3*32 {
			t.Errorf("200 peers on one network drew %d attempts in 12 s", len(dialled))
		}
	})
}

func TestTheProgramsOwnAddressIsNeverHearsay(t *testing.T) {
	const lan = "/ip4/192.168.1.20/tcp/4001"
	type way func(h host.Host, own peerstore.Peerstore, to peer.AddrInfo)
	stored := func(ttl time.Duration) way {
		return func(h host.Host, _ peerstore.Peerstore, to peer.AddrInfo) {
			h.Peerstore().AddAddrs(to.ID, to.Addrs, ttl)
		}
	}
	ways := map[string]way{
		"for an hour": stored(time.Hour), "for a day": stored(24 * time.Hour), "for ever": stored(peerstore.PermanentAddrTTL),
		"in its own peerstore": func(_ host.Host, own peerstore.Peerstore, to peer.AddrInfo) {
			own.AddAddrs(to.ID, to.Addrs, time.Hour)
		},
		"to Connect": nil,
	}
	for name, give := range ways {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim, ctx := missivetest.NewNetwork(missivetest.Link{}), t.Context()
				spy := &spy{Host: sim.Host()}
				own, err := pstoremem.NewPeerstore()
				must(t, err)
				h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{Peerstore: own})
				stranger, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
				must(t, stranger.Connect(ctx, infoOf(h)))
				time.Sleep(time.Second)

				to := at(test.RandPeerIDFatal(t), lan)
				if give != nil {
					give(h, own, to)
					to.Addrs = nil
				}
				h.Peerstore().AddAddrs(to.ID, at(to.ID, lan, "/ip4/192.168.1.21/tcp/22").Addrs, peerstore.TempAddrTTL)
				h.Connect(ctx, to)
				if dialled := spy.take(); !slices.Equal(dialled, []string{"192.168.1.20:4001"}) {
					t.Errorf("dialled %v", dialled)
				}
			})
		})
	}
}

func TestAProvidersWordIsHearsay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		spy := &spy{Host: sim.Host()}
		h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{})
		stranger, node := onMissive(t, missive.Config{Network: sim.Host(), Listen: []string{}}, libp2phost.Config{})
		must(t, stranger.Connect(t.Context(), infoOf(h)))
		time.Sleep(time.Second)
		h.Peerstore().AddAddr(node.ID(), ma.StringCast("/ip4/127.0.0.1/tcp/22"), amino.DefaultProviderAddrTTL)
		must(t, stranger.Close())
		time.Sleep(time.Second)
		if err := h.Connect(t.Context(), at(node.ID())); len(spy.take()) > 0 || !errors.Is(err, missive.ErrNoAddress) {
			t.Error(err)
		}
	})
}

func TestAFunctionForHearsayIsAskedAboutConnectToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spy{Host: missivetest.NewNetwork(missivetest.Link{}).Host()}
		h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{Hearsay: func(ma.Multiaddr) bool { return false }})
		if err := h.Connect(t.Context(), at(test.RandPeerIDFatal(t), "/ip4/192.168.1.20/tcp/1")); len(spy.take()) > 0 || !errors.Is(err, missive.ErrNoAddress) {
			t.Error(err)
		}
	})
}

func TestAGoodAddressIsFoundAmongManyBad(t *testing.T) {
	docker := []string{"127.0.0.1", "172.17.0.1", "172.18.0.1", "172.19.0.1"}
	var crowd []string
	for i := range 100 {
		crowd = append(crowd, fmt.Sprintf("10.%d.0.1", i))
	}
	for name, c := range map[string]struct {
		bad     []string
		connect func(context.Context, host.Host, peer.AddrInfo) error
		within  time.Duration
	}{
		"a Docker host":             {docker, connect, 3 * time.Second},
		"a Docker host, on hearsay": {docker, onHearsay, 3 * time.Second},
		"200 that never answer":     {crowd, connect, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim := missivetest.NewNetwork(delayed)
				a, _ := onMissive(t, missive.Config{Network: deaf{sim.Host()}, Listen: []string{}}, libp2phost.Config{})
				b, _ := onMissive(t, missive.Config{Network: sim.Host(), Listen: []string{"/ip4/0.0.0.0/tcp/4001"}}, libp2phost.Config{})
				to := infoOf(b)
				for _, ip := range c.bad {
					to.Addrs = append(at("", "/ip4/"+ip+"/tcp/4002", "/ip4/"+ip+"/udp/4002/quic-v1").Addrs, to.Addrs...)
				}
				ctx, cancel := context.WithTimeout(t.Context(), c.within)
				defer cancel()
				began := time.Now()
				must(t, c.connect(ctx, a, to))
				t.Log(time.Since(began))
			})
		})
	}
}

func connect(ctx context.Context, h host.Host, to peer.AddrInfo) error { return h.Connect(ctx, to) }

// A deaf is a simulated host on which a TCP dial to any port but 4001 is never answered.
type deaf struct{ *missivetest.Host }

func (d deaf) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !strings.HasSuffix(address, ":4001") {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return d.Host.DialContext(ctx, network, address)
}

func TestHearsayTakesNoRoomFromTheProgram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		a, _ := onMissive(t, missive.Config{Network: deaf{sim.Host()}}, libp2phost.Config{})
		where := sim.Host()
		b, _ := onMissive(t, missive.Config{Network: where}, libp2phost.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		for range 100 {
			go onHearsay(ctx, a, at(test.RandPeerIDFatal(t), fmt.Sprintf("/ip4/%v/tcp/22", where.IP())))
		}
		time.Sleep(time.Second)
		must(t, a.Connect(ctx, infoOf(b)))
	})
}

// deadAddrs returns addresses at which nothing answers a deaf, each on a subnet of its own.
func deadAddrs(count int) (addrs []ma.Multiaddr) {
	for i := range count {
		addrs = append(addrs, ma.StringCast(fmt.Sprintf("/ip4/198.19.%d.1/tcp/1", i)))
	}
	return addrs
}

func TestHearsayDoesNotEvictTheProgramsAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		a, _ := onMissive(t, missive.Config{Network: deaf{sim.Host()}}, libp2phost.Config{})
		b, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
		a.Peerstore().AddAddrs(b.ID(), b.Addrs(), time.Minute)
		must(t, onHearsay(t.Context(), a, peer.AddrInfo{ID: b.ID(), Addrs: deadAddrs(64)}))
	})
}

// slowDNS takes longer over an IP address than over the entries of a /dnsaddr.
type slowDNS struct{ *madns.MockResolver }

func (r slowDNS) LookupIPAddr(ctx context.Context, name string) ([]net.IPAddr, error) {
	time.Sleep(100 * time.Millisecond)
	return r.MockResolver.LookupIPAddr(ctx, name)
}

func TestTheProgramsNameGoesBeforeHearsay(t *testing.T) {
	defer func(usual *madns.Resolver) { madns.DefaultResolver = usual }(madns.DefaultResolver)
	synctest.Test(t, func(t *testing.T) {
		sim := missivetest.NewNetwork(missivetest.Link{})
		a, _ := onMissive(t, missive.Config{Network: deaf{sim.Host()}}, libp2phost.Config{})
		where := sim.Host()
		b, _ := onMissive(t, missive.Config{Network: where, Listen: []string{"/ip4/0.0.0.0/tcp/4001"}}, libp2phost.Config{})
		dns := &madns.MockResolver{IP: map[string][]net.IPAddr{"peer.invalid": {{IP: where.IP().AsSlice()}}}, TXT: map[string][]string{}}
		for i, addr := range deadAddrs(256) {
			name := fmt.Sprintf("crowd%d.invalid", i%4)
			dns.TXT["_dnsaddr."+name] = append(dns.TXT["_dnsaddr."+name], "dnsaddr="+addr.String())
			a.Peerstore().AddAddr(b.ID(), ma.StringCast("/dnsaddr/"+name), peerstore.TempAddrTTL)
		}
		madns.DefaultResolver, _ = madns.NewResolver(madns.WithDefaultResolver(slowDNS{dns}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must(t, a.Connect(ctx, at(b.ID(), "/dns4/peer.invalid/tcp/4001")))
	})
}

func TestADeadRelayStartsNoLookUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spy{Host: missivetest.NewNetwork(missivetest.Link{}).Host()}
		h, _ := onMissive(t, missive.Config{Network: spy, FindPeer: func(context.Context, peer.ID) ([]ma.Multiaddr, error) {
			t.Error("the relay was looked up")
			return nil, nil
		}}, libp2phost.Config{})
		onHearsay(t.Context(), h, at(test.RandPeerIDFatal(t), "/ip4/198.19.1.1/tcp/1/p2p/"+test.RandPeerIDFatal(t).String()+"/p2p-circuit"))
		if dialled := spy.take(); len(dialled) != 1 {
			t.Errorf("dialled %v", dialled)
		}
	})
}

func TestCloseEndsTheDialsThatWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := onMissive(t, missive.Config{Network: deaf{missivetest.NewNetwork(missivetest.Link{}).Host()}}, libp2phost.Config{})
		var calls sync.WaitGroup
		for range 40 {
			to := peer.AddrInfo{ID: test.RandPeerIDFatal(t), Addrs: deadAddrs(1)}
			calls.Go(func() {
				if err := h.Connect(t.Context(), to); !errors.Is(err, swarm.ErrSwarmClosed) {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		began := time.Now()
		must(t, h.Close())
		calls.Wait()
		if took := time.Since(began); took > 0 {
			t.Errorf("they went on for %v", took)
		}
	})
}

func TestClosePeerFailsNoDial(t *testing.T) {
	for name, meanwhile := range map[string]func(h host.Host, p peer.AddrInfo){
		"that is under way": func(h host.Host, p peer.AddrInfo) {
			time.AfterFunc(time.Millisecond, func() { h.Network().ClosePeer(p.ID) })
		},
		"while it waits for what was written": func(h host.Host, p peer.AddrInfo) {
			h.Peerstore().AddAddrs(p.ID, p.Addrs, time.Hour)
			s, _ := h.NewStream(context.Background(), p.ID, "/echo")
			s.Write([]byte("hello"))
			s.Close()
			go h.Network().ClosePeer(p.ID)
			synctest.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sim := missivetest.NewNetwork(delayed)
				a, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
				b, _ := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{})
				b.SetStreamHandler("/echo", echo)
				meanwhile(a, infoOf(b))
				must(t, a.Connect(t.Context(), infoOf(b)))
				time.Sleep(time.Second)
				if state := a.Network().Connectedness(b.ID()); state != network.Connected {
					t.Error(state)
				}
			})
		})
	}
}

// Pubsub's peer exchange passes strangers' addresses to Connect.
func TestDialsOnTheLANAreBoundedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spy{Host: missivetest.NewNetwork(missivetest.Link{}).Host()}
		h, _ := onMissive(t, missive.Config{Network: spy}, libp2phost.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for i := range 3 {
			var ports []string
			for port := range 200 {
				ports = append(ports, fmt.Sprintf("/ip4/192.168.1.%d/tcp/%d", 1+i, 1+port))
			}
			h.Connect(ctx, at(test.RandPeerIDFatal(t), ports...))
		}
		if dialled := spy.take(); len(dialled) != 512 {
			t.Errorf("600 addresses drew %d attempts", len(dialled))
		}
	})
}
