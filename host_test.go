package missive_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

// wantAnnounced checks that a node announces UDP and TCP on port 4001 of each address, and no more.
func wantAnnounced(t *testing.T, got []ma.Multiaddr, ips ...netip.Addr) {
	t.Helper()
	var want []ma.Multiaddr
	for _, form := range []string{"/ip4/%v/udp/4001/noise", "/ip4/%v/tcp/4001"} {
		for _, ip := range ips {
			want = append(want, ma.StringCast(fmt.Sprintf(form, ip)))
		}
	}
	if !slices.EqualFunc(got, want, ma.Multiaddr.Equal) {
		t.Fatalf("it announces %v, not %v", got, want)
	}
}

func TestAWildcardListenerFollowsItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		host := network.Host()
		bob := host.Node(t, missive.Config{Listen: []string{":4001"}})
		wantAnnounced(t, bob.Addr().Multiaddrs(), host.IP())

		host.Move(nil)
		time.Sleep(100 * time.Millisecond)
		wantAnnounced(t, bob.Addr().Multiaddrs(), host.IP())
		for _, transport := range []string{"udp", "tcp"} {
			_, err := network.Host().Node(t, missive.Config{}).Ping(t.Context(), over(transport, bob.Addr()))
			must(t, err)
		}

		second := host.AddInterface(nil)
		time.Sleep(time.Second)
		wantAnnounced(t, bob.Addr().Multiaddrs(), host.IP(), second.IP())
		host.SetDown(true)
		time.Sleep(time.Second)
		wantAnnounced(t, bob.Addr().Multiaddrs(), second.IP())
	})
}

func TestABurstOfChangesIsPushedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(clean)
		host := network.Host()
		alice, bob := network.Host().Node(t, missive.Config{}), host.Node(t, missive.Config{Listen: []string{":4001"}})
		_, err := alice.Identify(t.Context(), bob.Addr())
		must(t, err)
		events := alice.Events(t.Context())
		second := host.AddInterface(nil)
		for range 20 {
			time.Sleep(time.Millisecond)
			second.Move(nil)
		}
		time.Sleep(time.Second)
		second.SetDown(false) // which it is already
		time.Sleep(time.Second)
		must(t, alice.Close())
		pushes := 0
		for e := range events {
			if e.Kind == missive.Identified {
				pushes++
				wantAnnounced(t, e.Info.ListenAddrs, host.IP(), second.IP())
			}
		}
		if pushes != 1 {
			t.Errorf("%d pushes", pushes)
		}
	})
}

func TestAddressesThatDoNotFollowTheHost(t *testing.T) {
	for name, adjust := range map[string]func(*missivetest.Host, *missive.Config){
		"the change is hidden":        func(h *missivetest.Host, _ *missive.Config) { h.HideChanges(true) },
		"the network reports nothing": func(h *missivetest.Host, c *missive.Config) { c.Network = struct{ route.Network }{h} },
		"they are given":              func(h *missivetest.Host, c *missive.Config) { c.Announce = []string{h.IP().String() + ":4001"} },
		"it is no wildcard":           func(h *missivetest.Host, c *missive.Config) { c.Listen = []string{h.IP().String() + ":4001"} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := missivetest.NewNetwork(clean).Host()
				config, first := missive.Config{Network: host, Listen: []string{":4001"}}, host.IP()
				adjust(host, &config)
				bob := newNode(t, config)
				host.AddInterface(nil)
				time.Sleep(time.Minute)
				wantAnnounced(t, bob.Addr().Multiaddrs(), first)
			})
		})
	}
}
