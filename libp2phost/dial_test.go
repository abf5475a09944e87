package libp2phost_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/test"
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
		h.Connect(ctx, at(test.RandPeerIDFatal(t), near[:2]...))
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
		err := h.Connect(ctx, at(id, append(near, never...)...))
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
		err := h.Connect(limited(t), at(test.RandPeerIDFatal(t), "/dns4/localhost/tcp/22"))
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
		h.Connect(t.Context(), at(id, many...))
		for range 50 {
			h.Connect(t.Context(), at(id))
		}
		if dialled := spy.take(); len(dialled) != 8 {
			t.Errorf("51 calls, for a peer with 100 addresses, made %d attempts", len(dialled))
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
