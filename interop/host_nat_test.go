package interop_test

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

// stockAutoNAT starts a go-libp2p host with AutoNAT v2. Its own option would take no simulated address for public.
func (w *world) stockAutoNAT(on *missivetest.Host, options ...libp2p.Option) (host.Host, *autonatv2.AutoNAT) {
	h := w.newHost(on, options...)
	service := must(autonatv2.New(w.newHost(on), autonatv2.AllowPrivateAddrs))
	check(w, service.Start(h))
	w.Cleanup(service.Close)
	return h, service
}

// lateListener starts a host that listens only once it runs, as kubo's does.
func (w *world) lateListener(on *missivetest.Host, config libp2phost.Config) *libp2phost.Host {
	h := must(libp2phost.New(must(missive.New(missive.Config{Network: on})), config))
	w.Cleanup(func() { h.Close() })
	check(w, h.Network().Listen(ma.StringCast(w.listen)))
	return h
}

func TestAHostUsesLibp2pForAutoNATAndAsARelay(t *testing.T) {
	t.Parallel()
	onBoth(t, setup{options: []libp2p.Option{libp2p.EnableRelay()}}, func(w *world) {
		var servers []peer.AddrInfo
		for range 2 {
			server, _ := w.stockAutoNAT(w.net.Host(), libp2p.EnableRelay(), libp2p.EnableRelayService(), libp2p.ForceReachabilityPublic())
			servers = append(servers, *host.InfoFromHost(server))
		}
		for want, machine := range map[network.Reachability]*missivetest.Host{
			network.ReachabilityPublic: w.net.Host(), network.ReachabilityPrivate: w.net.NAT(missivetest.PortRestricted).Host(),
		} {
			h := w.lateListener(machine, libp2phost.Config{AutoNATv2: true, AutoRelay: &libp2phost.AutoRelay{Static: servers[:1]}})
			for _, server := range servers {
				check(w, h.Connect(w.ctx, server))
			}
			time.Sleep(30 * time.Second)
			sub := must(h.EventBus().Subscribe(new(event.EvtLocalReachabilityChanged)))
			got := (<-sub.Out()).(event.EvtLocalReachabilityChanged).Reachability
			sub.Close()
			if got != want || slices.ContainsFunc(h.Addrs(), netaddr.IsRelayed) != (want == network.ReachabilityPrivate) {
				w.Fatalf("a %v host is %v, at %v", want, got, h.Addrs())
			}
			check(w, w.stock.Connect(w.ctx, *host.InfoFromHost(h)))
		}
	})
}

func TestAHostServesAutoNATToLibp2p(t *testing.T) {
	t.Parallel()
	onBoth(t, setup{}, func(w *world) {
		server := w.lateListener(w.net.Host(), libp2phost.Config{AutoNATv2: true})
		h, client := w.stockAutoNAT(w.net.Host())
		check(w, h.Connect(w.ctx, *host.InfoFromHost(server)))
		wantReachability(w.T, client, h.Addrs()[0], network.ReachabilityPublic)

		nat := w.net.NAT(missivetest.PortRestricted)
		h, client = w.stockAutoNAT(nat.Host())
		check(w, h.Connect(w.ctx, *host.InfoFromHost(server)))
		wantReachability(w.T, client, ma.StringCast("/ip4/"+nat.IP().String()).Encapsulate(h.Addrs()[0][1:]), network.ReachabilityPrivate)
	})
}
