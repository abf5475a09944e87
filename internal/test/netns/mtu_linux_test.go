package netns_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/netns"
	"github.com/missive/missive/route"
	udptransport "github.com/missive/missive/transport/udp"
)

// udpInside is the UDP transport, but looks the interface up in a namespace, as a process there would.
type udpInside struct {
	route.Transport
	host *netns.Namespace
}

func (u udpInside) InterfaceMTU(remote ma.Multiaddr) int {
	mtu, _ := netns.Inside(u.host, func() (int, error) { return u.Transport.(route.JumboTransport).InterfaceMTU(remote), nil })
	return mtu
}

func TestKernelSocketsFollowTheMTU(t *testing.T) {
	// The MTUs of the dialer's link and of the listener's, at first and later.
	for name, mtus := range map[string][2][2]int{
		"the interface shrinks": {{9000, 9000}, {1500, 9000}},
		"the far link shrinks":  {{9000, 9000}, {9000, 1500}},
		"the far link is less":  {{9000, 4000}, {9000, 1400}},
		"only we have jumbo":    {{9000, 1500}, {9000, 1500}},
	} {
		t.Run(name, func(t *testing.T) {
			inLabs(t, families, []string{udp}, func(l *lab, port string) { l.followMTU(l.at(2, port), mtus) })
		})
	}
}

func (l *lab) followMTU(to missive.Addr, steps [2][2]int) {
	transport := udpInside{udptransport.New(udptransport.Config{Network: sockets{l.client}}), l.client}
	alice, err := missive.New(missive.Config{Network: sockets{l.client}, Transports: []route.Transport{transport}, Logger: slog.New(slog.DiscardHandler)})
	l.must(err)
	defer alice.Close()
	l.bob.Handle("/discard", func(context.Context, *missive.Message) error { return nil })
	for _, mtus := range steps {
		l.client.Shell(fmt.Sprint("ip link set up0 mtu ", mtus[0]))
		l.router.Shell(fmt.Sprintf("ip link set lan1 mtu %d; ip link set lan2 mtu %d", mtus[0], mtus[1]))
		l.server.Shell(fmt.Sprint("ip link set up0 mtu ", mtus[1]))
		most := min(mtus[0], mtus[1]) - map[string]int{"ip4": 28, "ip6": 48}[l.name]
		least := most * 8 / 9
		if mtus[0] == mtus[1] {
			least = most
		}
		start := time.Now()
		for rounds, mtu := 0, 0; rounds < 10 || mtu < least || mtu > most; rounds++ {
			_, err := alice.Request(l.ctx, to, "/discard", make([]byte, 200<<10))
			if err != nil {
				l.Fatalf("links of %v, and an MTU of %d: %v", mtus, mtu, err)
			}
			mtu = alice.Stats().Conns[0].MTU
			time.Sleep(5 * time.Millisecond)
		}
		l.Logf("links of %v: an MTU of %d after %v", mtus, alice.Stats().Conns[0].MTU, time.Since(start).Round(time.Millisecond))
	}
}
