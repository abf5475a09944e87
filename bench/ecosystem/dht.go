package ecosystem

import (
	"context"
	"fmt"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/missivetest"
)

const roundTrip = 40 * time.Millisecond

// query is one step of a look-up: the DHT has learned of a peer, has never met it, and
// asks it for the peers closest to a key.
func query(virtual Clock) trial.Work {
	return trial.Work{
		Name: "dht", Peers: messengers, MaxRuns: 1,
		Measures: []report.Measure{{Name: "dht", Title: "A DHT query to a peer not yet connected", Unit: "round trips", LowerIsBetter: true}},
		Run: func(_ context.Context, run trial.Run) (figures []float64, err error) {
			virtual(func() {
				var took time.Duration
				took, err = timeQuery(run.Peer)
				figures = []float64{float64(took) / float64(roundTrip)}
				time.Sleep(time.Minute) // for what the hosts leave to wind down
			})
			return figures, err
		},
	}
}

func timeQuery(peer string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	sim := missivetest.NewNetwork(missivetest.Link{Delay: roundTrip / 2})
	var dhts [2]*dht.IpfsDHT
	for i := range dhts {
		h, err := newHost(peer, sim.Host())
		if err != nil {
			return 0, err
		}
		defer h.Close()
		dhts[i], err = dht.New(h, dht.Mode(dht.ModeServer), dht.BootstrapPeers(), dht.DisableAutoRefresh())
		if err != nil {
			return 0, err
		}
		defer dhts[i].Close()
	}
	time.Sleep(time.Second)
	asker, asked := dhts[0], dhts[1].Host()
	asker.Host().Peerstore().AddAddrs(asked.ID(), asked.Addrs(), peerstore.TempAddrTTL)
	if _, err := asker.RoutingTable().TryAddPeer(asked.ID(), true, false); err != nil {
		return 0, err
	}
	if asker.Host().Network().Connectedness(asked.ID()) != network.NotConnected {
		return 0, fmt.Errorf("%s connected before it was asked", peer)
	}
	start := time.Now()
	closest, err := asker.GetClosestPeers(ctx, "key")
	if err == nil && len(closest) != 1 {
		err = fmt.Errorf("%d peers answered", len(closest))
	}
	return time.Since(start), err
}
