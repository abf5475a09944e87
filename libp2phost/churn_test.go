package libp2phost_test

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/x/rate"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/simtcp"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

var (
	churnPeers = flag.Int("churn.peers", 16, "how many peers come and go")
	churnSeed  = flag.Uint64("churn.seed", 1, "what they do")
)

func TestChurnLeavesNothingHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, gater, count := missivetest.NewNetwork(delayed), newGater(t), *churnPeers
		limits := rcmgr.PartialLimitConfig{System: rcmgr.ResourceLimits{Conns: rcmgr.LimitVal(count * 3 / 4), Streams: rcmgr.LimitVal(count / 2)}}
		resources, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits.Build(rcmgr.InfiniteLimits)),
			rcmgr.WithMetricsDisabled(), rcmgr.WithConnRateLimiters(&rate.Limiter{}))
		must(t, err)
		trimmer, err := connmgr.NewConnManager(count/4, count/2, connmgr.WithGracePeriod(time.Second), connmgr.WithSilencePeriod(time.Second))
		must(t, err)
		h, node := onMissive(t, missive.Config{Network: sim.Host()}, libp2phost.Config{ResourceManager: resources, ConnectionGater: gater, ConnManager: trimmer})
		h.SetStreamHandler("/echo", echo)
		var open, echoed atomic.Int64
		h.Network().Notify(&network.NotifyBundle{
			ConnectedF:    func(network.Network, network.Conn) { open.Add(1) },
			DisconnectedF: func(network.Network, network.Conn) { open.Add(-1) },
		})

		var all sync.WaitGroup
		var peers []host.Host
		for i := range count {
			where := sim.Host()
			p := churnPeer(t, where, i)
			p.SetStreamHandler("/echo", echo)
			peers = append(peers, p)
			random := rand.New(rand.NewPCG(*churnSeed, uint64(i)))
			all.Go(func() {
				for range 12 {
					time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
					from, to := host.Host(h), p
					if random.IntN(2) == 0 {
						from, to = to, from
					}
					switch random.IntN(12) {
					case 0:
						from.Network().ClosePeer(to.ID())
					case 1:
						for _, c := range from.Network().ConnsToPeer(to.ID()) {
							c.CloseWithError(7)
						}
					case 2:
						where.ResetTCP()
					case 3:
						gater.BlockPeer(p.ID())
						time.AfterFunc(2*time.Second, func() { gater.UnblockPeer(p.ID()) })
					default:
						if useAtRandom(t.Context(), random, from, to) {
							echoed.Add(1)
						}
					}
				}
			})
		}
		all.Wait()
		for _, p := range peers {
			all.Go(func() { p.Close() })
		}
		all.Wait()
		time.Sleep(3 * time.Minute)

		t.Logf("%d echoes; drops: %v", echoed.Load(), node.Stats().Drops)
		held := resources.(rcmgr.ResourceManagerState).Stat().System
		if held != (network.ScopeStat{}) || open.Load() != 0 || len(h.Network().Conns())+len(node.Peers())+trimmer.GetInfo().ConnCount > 0 {
			t.Errorf("held: %+v; not reported as closed: %d; the host has %v, and the node %v", held, open.Load(), h.Network().Conns(), node.Peers())
		}
		if echoed.Load() < int64(count) {
			t.Error("too little got through to show anything")
		}
	})
}

// churnPeer is by turns go-libp2p, and Missive over TCP and over UDP.
func churnPeer(t *testing.T, where *missivetest.Host, i int) host.Host {
	listen := "/ip4/" + where.IP().String() + []string{"/tcp/4001", "/tcp/4001", "/udp/4001/noise"}[i%3]
	if i%3 > 0 {
		p, _ := onMissive(t, missive.Config{Network: where, Listen: []string{listen}}, libp2phost.Config{})
		return p
	}
	p, err := libp2p.New(simtcp.On(where), libp2p.ListenAddrStrings(listen),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.DisableRelay(), libp2p.DisableMetrics())
	must(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

// useAtRandom dials and opens a stream, which it may give up at any step. It reports an echo.
func useAtRandom(ctx context.Context, random *rand.Rand, from, to host.Host) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(1+random.Int64N(int64(20*delayed.Delay))))
	defer cancel()
	if from.Connect(ctx, infoOf(to)) != nil {
		return false
	}
	s, err := from.NewStream(ctx, to.ID(), "/unknown", "/echo")
	if err != nil {
		return false
	}
	s.SetDeadline(time.Now().Add(time.Second))
	s.Write([]byte("hello"))
	switch random.IntN(6) {
	case 0:
		s.ResetWithError(42)
	case 1:
		s.Close()
	case 2: // left to its connection
	default:
		defer s.Close()
		s.CloseWrite()
		reply, _ := io.ReadAll(s)
		return string(reply) == "hello"
	}
	return false
}
