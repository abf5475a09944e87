// Package ecosystem runs unmodified go-libp2p-kad-dht, go-libp2p-pubsub and boxo's bitswap on
// Missive's host and on go-libp2p's.
//
// The DHT's round trips are counted on a simulated link, in virtual time. Only a test
// can have that, so the command is:
//
//	go test ./ecosystem -v -runs 10 -time 400ms -megabytes 100
//
// The rest runs on loopback in real time, so run it while the machine does nothing
// else. Without flags each work runs for too short a time to judge it.
package ecosystem

import (
	"fmt"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
)

// The peers, by the names that -peers matches. A default one listens on several transports, and
// the host that dials it chooses.
const (
	missiveDefault = "missive-default"
	missiveUDP     = "missive-udp"
	missive1452    = "missive-udp-1452"
	missiveTCP     = "missive-tcp"
	missiveQUIC    = "missive-quic"
	libp2pDefault  = "libp2p-default"
	libp2pTCP      = "libp2p-tcp"
	libp2pQUIC     = "libp2p-quic"
)

// Peers that a target compares stand close together, and so run close in time.
var (
	messengers = []string{libp2pQUIC, missiveUDP, libp2pTCP, missiveTCP}
	carriers   = []string{missiveQUIC, libp2pQUIC, missive1452, libp2pDefault, missiveDefault, libp2pTCP, missiveTCP}
)

// A Clock runs a function in virtual time, as testing/synctest does.
type Clock func(func())

// Suite returns the comparisons and their targets. A transfer moves so many megabytes.
func Suite(virtual Clock, megabytes int) trial.Suite {
	suite := trial.Suite{
		Works:      []trial.Work{query(virtual)},
		References: []string{libp2pTCP},
		Targets: []report.Target{
			{Measure: "dht", Peer: missiveUDP, Against: libp2pQUIC, AtMost: 2.0 / 3},
			{Measure: "dht", Peer: missiveUDP, Against: libp2pTCP, AtMost: 2.0 / 3},
			{Measure: "dht", Peer: missiveTCP, Against: libp2pTCP, AtMost: 2.0 / 3},
		},
	}
	for _, work := range []trial.Work{gossip("gossip", 1024, true), gossip("gossip-unsigned", 1024, false)} {
		suite.Works = append(suite.Works, work)
		suite.Targets = append(suite.Targets,
			report.Target{Measure: work.Name, Peer: missiveUDP, Against: libp2pQUIC, AtLeast: 1},
			report.Target{Measure: work.Name, Peer: missiveUDP, Against: libp2pTCP, AtLeast: 1},
			report.Target{Measure: work.Name, Peer: missiveTCP, Against: libp2pTCP, AtLeast: 1})
	}
	for _, work := range transfers(megabytes * 1e6) {
		suite.Works = append(suite.Works, work)
		suite.Targets = append(suite.Targets,
			report.Target{Measure: work.Name, Peer: missiveDefault, Against: libp2pDefault, AtMost: 2.0 / 3},
			report.Target{Measure: work.Name, Peer: missive1452, Against: libp2pDefault, AtMost: 2.0 / 3},
			report.Target{Measure: work.Name, Peer: missiveTCP, Against: libp2pTCP, AtMost: 1},
			report.Target{Measure: work.Name + "-cpu", Peer: missiveQUIC, Against: libp2pQUIC, AtMost: 1})
	}
	return suite
}

// transfers returns the works that move size bytes, or a fifth of that in small pieces.
func transfers(size int) []trial.Work {
	const block, small = 256 << 10, 16 << 10
	return []trial.Work{
		transfer("bitswap", fmt.Sprintf("Bitswap fetches %d kB in blocks of 256 KiB", size/1000), fetch(size, block)),
		transfer("bitswap-small", fmt.Sprintf("Bitswap fetches %d kB in blocks of 16 KiB", size/5000), fetch(size/5, small)),
		transfer("copy", fmt.Sprintf("io.Copy of %d kB on one stream", size/1000), download(1, size)),
		transfer("streams", fmt.Sprintf("%d streams of 16 KiB", size/5/small), download(size/5/small, small)),
	}
}
