// Package ecosystem runs unmodified go-libp2p-kad-dht and go-libp2p-pubsub on Missive's
// host and on go-libp2p's.
//
// The DHT's round trips are counted on a simulated link, in virtual time. Only a test
// can have that, so the command is:
//
//	go test ./ecosystem -v -runs 10 -time 400ms
//
// Gossipsub runs on loopback in real time, so run it while the machine does nothing
// else. Without flags each work runs for too short a time to judge it.
package ecosystem

import (
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
)

// The peers, by the names that -peers matches.
const (
	missiveUDP = "missive-udp"
	missiveTCP = "missive-tcp"
	libp2pTCP  = "libp2p-tcp"
	libp2pQUIC = "libp2p-quic"
)

// A Clock runs a function in virtual time, as testing/synctest does.
type Clock func(func())

// Suite returns the comparisons and their targets.
func Suite(virtual Clock) trial.Suite {
	suite := trial.Suite{
		Works:      []trial.Work{query(virtual), gossip("gossip", 1024, true), gossip("gossip-unsigned", 1024, false)},
		References: []string{libp2pTCP},
		Targets: []report.Target{
			{Measure: "dht", Peer: missiveUDP, Against: libp2pQUIC, AtMost: 2.0 / 3},
			{Measure: "dht", Peer: missiveUDP, Against: libp2pTCP, AtMost: 2.0 / 3},
			{Measure: "dht", Peer: missiveTCP, Against: libp2pTCP, AtMost: 2.0 / 3},
		},
	}
	for _, work := range suite.Works[1:] {
		suite.Targets = append(suite.Targets,
			report.Target{Measure: work.Name, Peer: missiveUDP, Against: libp2pQUIC, AtLeast: 1},
			report.Target{Measure: work.Name, Peer: missiveUDP, Against: libp2pTCP, AtLeast: 1},
			report.Target{Measure: work.Name, Peer: missiveTCP, Against: libp2pTCP, AtLeast: 1})
	}
	return suite
}

var everyPeer = []string{libp2pQUIC, missiveUDP, libp2pTCP, missiveTCP}
