package libp2phost

// Asking connected peers, by AutoNAT, which of the host's addresses are public.

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/peers/addrbook"
)

const (
	answersWanted = 3 // in each IP family
	recheckPause  = 15 * time.Minute
	// A server that fails is left alone for failurePause, and while maxFailures are, so are all.
	failurePause, maxFailures = time.Minute, 9
	// lanBits is the prefix within which an IPv6 peer may be on our side of the router.
	lanBits = 56
)

// A prober asks in rounds. One begins when the node's addresses change or the last is old, and takes
// in servers as they connect. Servers count by where they are, since ids cost nothing.
type prober struct {
	h       *Host
	client  *autonat.Client
	publish func(consensus)

	own     []ma.Multiaddr // the node's direct and mapped addresses, as the round began
	began   time.Time
	answers map[netip.Prefix][]autonat.Result
	failed  map[netip.Prefix]time.Time
}

func newProber(h *Host, publish func(consensus)) *prober {
	return &prober{
		h: h, client: autonat.NewClient(h.node), publish: publish,
		answers: map[netip.Prefix][]autonat.Result{}, failed: map[netip.Prefix]time.Time{},
	}
}

func (p *prober) run() {
	for {
		select {
		case <-time.After(pollInterval):
			p.probe()
		case <-p.h.ctx.Done():
			return
		}
	}
}

func (p *prober) probe() {
	own := slices.DeleteFunc(slices.Clone(p.h.bridge.KnownAddrs()), netaddr.IsRelayed)
	// The last consensus stands until there is another, unless it may be of addresses that are gone.
	isVoid := len(p.own) == 0 || len(addrbook.Without(p.own, own)) > 0
	if !sameAddrs(own, p.own) || time.Since(p.began) >= recheckPause {
		p.own, p.began = own, time.Now()
		clear(p.answers)
		clear(p.failed)
	}
	if len(own) == 0 {
		p.publish(consensus{reachability: network.ReachabilityPrivate})
		return
	}
	maps.DeleteFunc(p.failed, func(_ netip.Prefix, at time.Time) bool { return time.Since(at) >= failurePause })
	p.ask(p.nextServers())
	if len(p.answers) >= quorum || len(p.answers) > 0 && len(p.nextServers()) == 0 {
		p.publish(tally(slices.Collect(maps.Values(p.answers)), own))
	} else if isVoid {
		p.publish(consensus{})
	}
}

// nextServers picks as many as are lacking, at random.
func (p *prober) nextServers() map[netip.Prefix]peer.ID {
	if len(p.failed) >= maxFailures {
		return nil
	}
	have := map[bool]int{} // by whether it is IPv4
	for source := range p.answers {
		have[source.Addr().Is4()]++
	}
	servers, conns := map[netip.Prefix]peer.ID{}, p.h.net.Conns()
	for _, i := range rand.Perm(len(conns)) {
		id, remote := conns[i].RemotePeer(), conns[i].RemoteMultiaddr()
		source := netaddr.Source(remote)
		isNew := p.answers[source] == nil && p.failed[source].IsZero() && servers[source] == ""
		if isNew && have[source.Addr().Is4()] < answersWanted && isOutside(remote, p.own) && p.serves(id) {
			servers[source] = id
			have[source.Addr().Is4()]++
		}
	}
	return servers
}

func (p *prober) serves(id peer.ID) bool {
	found, _ := p.h.store.FirstSupportedProtocol(id, autonatv2.DialProtocol) // it is empty after a failure
	return found != ""
}

// isOutside reports whether a peer at remote is on the internet, and not beside a host that has the given addresses.
func isOutside(remote ma.Multiaddr, own []ma.Multiaddr) bool {
	ip, _ := netaddr.IP(remote)
	lan := netip.PrefixFrom(ip, min(ip.BitLen(), lanBits))
	return isPublic(remote) && !slices.ContainsFunc(own, func(addr ma.Multiaddr) bool {
		ours, _ := netaddr.IP(addr)
		return lan.Contains(ours)
	})
}

func (p *prober) ask(servers map[netip.Prefix]peer.ID) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	for source, id := range servers {
		asking.Go(func() {
			results, err := p.client.Check(p.h.ctx, missive.AddrOf(id))
			mu.Lock()
			defer mu.Unlock()
			// It sees us at its own address if it is behind our NAT.
			if err == nil && isPublic(results[0].Addr) && netaddr.Source(results[0].Addr) != source {
				p.answers[source] = results
				return
			}
			p.failed[source] = time.Now()
			p.h.bridge.Logger().Debug("a peer cannot tell which addresses are public", "peer", id, "error", err)
		})
	}
	asking.Wait()
}
