package punch_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func TestObservedAddressFollowsARebinding(t *testing.T) {
	simulate(t, strict, func(w *world) {
		before, err := w.bob.Identify(w.ctx, w.relay.Addr())
		must(w, err)
		w.bobNAT.Rebind()
		time.Sleep(time.Minute)
		after, err := w.bob.Identify(w.ctx, w.relay.Addr())
		must(w, err)
		if after.ObservedAddr.Equal(before.ObservedAddr) {
			w.Errorf("the relay still reports %v", after.ObservedAddr)
		}
		must(w, w.alice.ConnectDirect(w.ctx, w.to))
	})
}

func TestObservedAddressFollowsARebindingOverQUIC(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		server, nat := network.Host().Node(t, missive.Config{Listen: []string{"/ip4/0.0.0.0/udp/4001/quic-v1"}}), network.NAT(missivetest.PortRestricted)
		node, events := nat.Host().Node(t, missive.Config{}), server.Events(t.Context())
		before, err := node.Identify(t.Context(), server.Addr())
		must(t, err)
		time.Sleep(time.Second)
		nat.Rebind()
		time.Sleep(time.Minute)
		after, err := node.Identify(t.Context(), server.Addr())
		must(t, err)
		if after.ObservedAddr.Equal(before.ObservedAddr) {
			t.Errorf("the server still reports %v", after.ObservedAddr)
		}
		must(t, server.Close())
		for e := range events {
			if e.Kind == missive.Connected && !e.Remote.Equal(before.ObservedAddr) {
				t.Errorf("it took another connection, from %v", e.Remote)
			}
		}
	})
}

// Bob has no listener but the one that Reserve has opened.
func TestANeighbourFindsAPunchingListenerThatHasMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		relay, nat := network.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{}}), network.NAT(missivetest.PortRestricted)
		nat.BlockLoopback(true)
		roamer, dialOnly := network.NAT(missivetest.PortRestricted).Host(), missive.Config{Listen: []string{}}
		alice, bob := nat.Host().Node(t, dialOnly), roamer.Node(t, dialOnly)
		must(t, bob.Reserve(t.Context(), relay.Addr()))
		roamer.Move(nat)
		time.Sleep(5 * time.Second)
		must(t, alice.ConnectDirect(t.Context(), bob.Addr()))
	})
}

func TestAPunchRightAfterARebinding(t *testing.T) {
	simulate(t, strict, func(w *world) {
		w.bobNAT.Rebind()
		_, err := w.bob.Ping(w.ctx, w.relay.Addr())
		must(w, err)
		start := time.Now()
		must(w, w.alice.ConnectDirect(w.ctx, w.to))
		if took := time.Since(start); took > 2*time.Second {
			w.Errorf("it took %v, so the first attempt failed", took)
		}
	})
}

func TestAReservationCountsWhereItsHolderIsNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		relay := network.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{ReservationsPerSource: 1}})
		nat, roamer := network.NAT(missivetest.FullCone), network.Host()
		must(t, nat.Host().Node(t, missive.Config{}).Reserve(t.Context(), relay.Addr()))
		node := roamer.Node(t, missive.Config{Listen: []string{"0.0.0.0:0"}})
		_, err := node.Ping(t.Context(), relay.Addr())
		must(t, err)
		roamer.Move(nat)
		_, err = node.Ping(t.Context(), relay.Addr())
		must(t, err)
		if err := node.Reserve(t.Context(), relay.Addr()); !errors.Is(err, missive.ErrLimit) {
			t.Errorf("a second reservation from one address gave %v", err)
		}
	})
}
