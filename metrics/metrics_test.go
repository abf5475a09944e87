package metrics

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// gather returns each series' value, by its name and its labels' values.
func gather(t *testing.T, c prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	if problems, err := promlint.NewWithMetricFamilies(families).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := []string{strings.TrimPrefix(family.GetName(), "missive_")}
			for _, label := range m.GetLabel() {
				key = append(key, label.GetValue())
			}
			series[strings.Join(key, "|")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return series
}

func everyone(peer.ID) bool { return true }

func TestLinkShowsInTheMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := missivetest.Pair(t, missivetest.Link{Delay: 20 * time.Millisecond, Loss: 0.1, Repeat: 0.1, Seed: 1})
		b.Handle("/sink", func(context.Context, *missive.Message) error { return nil })
		to := missive.AddrOf(b.ID(), b.Addr().Multiaddrs()[0])
		for range 1000 {
			if err := a.Send(t.Context(), to, "/sink", make([]byte, 1000)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(5 * time.Millisecond)
		}
		series := gather(t, NewCollector(a, Config{PerPeer: everyone}))
		route := a.Stats().Conns[0].Route.String()
		of := b.ID().String() + "|" + route
		for key, want := range map[string][2]float64{
			"connections|outbound|" + route:   {1, 1},
			"connections|inbound|" + route:    {0, 0},
			"rtt_seconds|" + route + "|max":   {0.04, 0.06},
			"loss_ratio|" + route + "|median": {0.05, 0.15},
			"mtu_bytes|" + route + "|min":     {1200, 1452},
			"peer_rtt_seconds|" + of:          {0.04, 0.06},
			"peer_window_bytes|" + of:         {2400, 1 << 24},
			"peer_packets_sent_total|" + of:   {700, 2000},
			"peer_packets_lost_total|" + of:   {50, 200},
			"drops_total|replayed":            {10, 200},

			"peer_drops_total|" + b.ID().String() + "|replayed|" + route: {10, 200},
		} {
			if got, ok := series[key]; !ok || got < want[0] || got > want[1] {
				t.Errorf("%s is %v (present: %v), want within %v", key, got, ok, want)
			}
		}
	})
}

func TestPathsShowInTheMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond})
		host := network.Host()
		a, b := network.Host().Node(t, missive.Config{}), host.Node(t, missive.Config{})
		b.Handle("/ask", func(context.Context, *missive.Message) error { return nil })
		wantAfterTraffic := func(kinds ...string) {
			t.Helper()
			for range 100 {
				if _, err := a.Request(t.Context(), b.Addr(), "/ask", nil); err != nil {
					t.Fatal(err)
				}
			}
			series, want := gather(t, NewCollector(a, Config{PerPeer: everyone})), map[string]float64{}
			maps.DeleteFunc(series, func(key string, _ float64) bool { return !strings.Contains(key, "paths|") })
			for _, kind := range kinds {
				want["paths|"+kind], want["peer_paths|"+b.ID().String()+"|"+kind] = 1, 1
			}
			if !maps.Equal(series, want) {
				t.Errorf("got %v, want %v", series, want)
			}
		}
		wantAfterTraffic("first|in_use|udp", "|spare|tcp")
		host.BlockUDP(true)
		wantAfterTraffic("failover|in_use|tcp", "|failing|udp")
	})
}

func TestSeriesAreBounded(t *testing.T) {
	crowd := func(peers int, config Config) map[string]float64 {
		return gather(t, &collector{config: config, stats: func() (stats missive.Stats) {
			for i := range 2 * peers { // each is connected twice
				stats.Conns = append(stats.Conns, missive.ConnStats{Peer: peer.ID(fmt.Sprint(i / 2)), RTT: time.Duration(1+i/2) * time.Second})
				stats.Paths = append(stats.Paths, missive.Path{Peer: peer.ID(fmt.Sprint(i / 2)), Remote: ma.StringCast(fmt.Sprint("/ip4/198.18.0.1/tcp/", i))})
			}
			return stats
		}})
	}
	few, many := crowd(1, Config{}), crowd(1001, Config{})
	if len(many) != len(few) || many["rtt_seconds||min"] != 1 || many["rtt_seconds||median"] != 501 || many["rtt_seconds||max"] != 1001 {
		t.Errorf("one peer: %v; many: %v", few, many)
	}
	if all := crowd(1000, Config{PerPeer: everyone}); len(all) != len(few)+2*maxPeers+1 || all["peers_omitted"] != 1000-maxPeers {
		t.Errorf("%d series, and %v peers omitted", len(all), all["peers_omitted"])
	}
}
