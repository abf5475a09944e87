// Package metrics shows a node's statistics to Prometheus.
//
// By default the number of series does not grow with the number of peers:
//
//	missive_drops_total{reason}              all that the node has discarded
//	missive_connections{route,direction}     connections in use
//	missive_paths{transport,state,reason}    those and the spare ones; see [missive.Path]
//	missive_relay_reservations               what a relay holds for others, and likewise circuits
//	missive_rtt_seconds{route,stat}          smoothed round trip
//	missive_loss_ratio{route,stat}           packets lost of those sent, since a connection opened
//	missive_mtu_bytes{route,stat}            the largest datagram seen to get through
//	missive_window_bytes{route,stat}         congestion window
//
// Stat is min, median or max, over the route's connections. What a transport does
// not reveal is left out. Each peer that [Config.PerPeer] picks also has:
//
//	missive_peer_rtt_seconds{peer,route}     and likewise loss_ratio, mtu_bytes and window_bytes
//	missive_peer_packets_sent_total{peer,route}
//	missive_peer_packets_lost_total{peer,route}
//	missive_peer_drops_total{peer,route,reason}
//	missive_peer_paths{peer,transport,state,reason}
//
// No label holds an address, of which a peer can have any number. The counts of packets
// start again with each path. To tell nodes apart in one registry, use
// prometheus.WrapRegistererWith.
package metrics

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/missive/missive"
)

// maxPeers bounds the peers with series of their own, since anybody can make up an id.
const maxPeers = 256

// Config says how much detail a collector gives.
type Config struct {
	// PerPeer picks the peers that get series of their own; nil picks none. At most 256
	// do at a time, and missive_peers_omitted counts the rest. Every id ever picked
	// stays in Prometheus's index, so on an open port pick only those that you know.
	PerPeer func(peer.ID) bool
}

// A gauge is a figure of a connection, shown for each route and for chosen peers.
type gauge struct {
	byRoute, byPeer *prometheus.Desc
	of              func(missive.ConnStats) (value float64, known bool)
}

func newGauge(name, help string, of func(missive.ConnStats) (float64, bool)) gauge {
	return gauge{describe(name, help+", over open connections.", "route", "stat"), describe("peer_"+name, help+".", "peer", "route"), of}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("missive_"+name, help, labels, nil)
}

var (
	drops        = describe("drops_total", "What the node has discarded.", "reason")
	connections  = describe("connections", "Open connections.", "route", "direction")
	paths        = describe("paths", "Open paths, and why those in use are.", "transport", "state", "reason")
	reservations = describe("relay_reservations", "Peers that can be reached through this relay.")
	circuits     = describe("relay_circuits", "Connections that this relay carries.")
	peerPaths    = describe("peer_paths", "Open paths to the peer, and why the one in use is.", "peer", "transport", "state", "reason")
	omitted      = describe("peers_omitted", "Peers that were picked for series of their own, beyond the limit.")
	peerSent     = describe("peer_packets_sent_total", "Packets sent on the connection.", "peer", "route")
	peerLost     = describe("peer_packets_lost_total", "Packets lost on the connection.", "peer", "route")
	peerDrops    = describe("peer_drops_total", "What the connection has discarded.", "peer", "route", "reason")

	gauges = []gauge{
		newGauge("rtt_seconds", "Smoothed round trip", func(c missive.ConnStats) (float64, bool) { return c.RTT.Seconds(), c.RTT > 0 }),
		newGauge("loss_ratio", "Packets lost of those sent", func(c missive.ConnStats) (float64, bool) { return float64(c.Lost) / float64(c.Sent), c.Sent > 0 }),
		newGauge("mtu_bytes", "Largest datagram seen to get through", func(c missive.ConnStats) (float64, bool) { return float64(c.MTU), c.MTU > 0 }),
		newGauge("window_bytes", "Congestion window", func(c missive.ConnStats) (float64, bool) { return float64(c.Window), c.Window > 0 }),
	}
)

// NewCollector returns a collector that reads a node's Stats at each scrape.
func NewCollector(node *missive.Node, config Config) prometheus.Collector {
	return &collector{node.Stats, config}
}

type collector struct {
	stats  func() missive.Stats
	config Config
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{drops, connections, paths, reservations, circuits, omitted, peerPaths, peerSent, peerLost, peerDrops} {
		out <- desc
	}
	for _, g := range gauges {
		out <- g.byRoute
		out <- g.byPeer
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	stats := c.stats()
	for reason, n := range stats.Drops {
		scrape(out).counter(drops, n, reason)
	}
	scrape(out).gauge(reservations, float64(stats.Reservations))
	scrape(out).gauge(circuits, float64(stats.Circuits))
	byRoute := map[string][]missive.ConnStats{}
	for _, conn := range stats.Conns {
		name := conn.Route.String()
		byRoute[name] = append(byRoute[name], conn)
	}
	for name, conns := range byRoute {
		scrape(out).route(name, conns)
	}
	scrape(out).paths(paths, stats.Paths)
	if c.config.PerPeer == nil {
		return
	}
	// Of a peer's connections one is shown, since two may have the same labels.
	picked := slices.CompactFunc(stats.Conns, func(a, b missive.ConnStats) bool { return a.Peer == b.Peer })
	picked = slices.DeleteFunc(picked, func(conn missive.ConnStats) bool { return !c.config.PerPeer(conn.Peer) })
	pathsTo := map[peer.ID][]missive.Path{}
	for _, path := range stats.Paths {
		pathsTo[path.Peer] = append(pathsTo[path.Peer], path)
	}
	for _, conn := range picked[:min(len(picked), maxPeers)] {
		scrape(out).peer(conn)
		scrape(out).paths(peerPaths, pathsTo[conn.Peer], conn.Peer.String())
	}
	scrape(out).gauge(omitted, float64(max(len(picked)-maxPeers, 0)))
}

type scrape chan<- prometheus.Metric

func (s scrape) route(name string, conns []missive.ConnStats) {
	outbound := 0
	for _, conn := range conns {
		if conn.Outbound {
			outbound++
		}
	}
	s.gauge(connections, float64(outbound), name, "outbound")
	s.gauge(connections, float64(len(conns)-outbound), name, "inbound")
	for _, g := range gauges {
		var values []float64
		for _, conn := range conns {
			if value, known := g.of(conn); known {
				values = append(values, value)
			}
		}
		slices.Sort(values)
		if len(values) > 0 {
			s.gauge(g.byRoute, values[0], name, "min")
			s.gauge(g.byRoute, values[len(values)/2], name, "median")
			s.gauge(g.byRoute, values[len(values)-1], name, "max")
		}
	}
}

func (s scrape) peer(conn missive.ConnStats) {
	id, route := conn.Peer.String(), conn.Route.String()
	for _, g := range gauges {
		if value, known := g.of(conn); known {
			s.gauge(g.byPeer, value, id, route)
		}
	}
	if conn.Sent > 0 {
		s.counter(peerSent, conn.Sent, id, route)
		s.counter(peerLost, conn.Lost, id, route)
	}
	for reason, n := range conn.Drops {
		s.counter(peerDrops, n, id, route, reason)
	}
}

// paths counts paths of each kind. Their labels follow the given ones.
func (s scrape) paths(desc *prometheus.Desc, paths []missive.Path, labels ...string) {
	counts := map[[3]string]int{}
	for _, path := range paths {
		counts[[3]string{path.Transport, string(path.State), path.Reason}]++
	}
	for kind, n := range counts {
		s.gauge(desc, float64(n), slices.Concat(labels, kind[:])...)
	}
}

func (s scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, value, labels)
}

func (s scrape) counter(desc *prometheus.Desc, n uint64, labels ...string) {
	s.send(desc, prometheus.CounterValue, float64(n), labels)
}

func (s scrape) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil { // a layer's name, or its reason for a drop, is not UTF-8
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s <- metric
}
