package missive

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/session"
)

// A Path is a snapshot of one connection to a peer. Between Missive nodes a peer may have several,
// and its messages, requests, channels and streams move from one to another.
type Path struct {
	Peer   peer.ID
	Remote ma.Multiaddr
	// Transport is its name in a [Route].
	Transport string
	// RTT is the smoothed round trip.
	RTT   time.Duration
	State PathState
	// Reason says why the path is in use, and is empty for any other. Later versions may add to these:
	//
	//	first      it won the race of the dial
	//	direct     the one before went through a relay
	//	datagrams  the one before was a byte stream
	//	lan        the one before left the local network
	//	failover   the one before stopped working
	Reason string
}

// A PathState says what a path is for, or how it is doing. Later versions may add states.
type PathState string

// The states of a path.
const (
	// PathInUse carries the peer's traffic.
	PathInUse PathState = "in_use"
	// PathStalled is in use but has gone silent, and another is being looked for.
	PathStalled PathState = "stalled"
	// PathSpare is ready to take over.
	PathSpare PathState = "spare"
	// PathOnTrial is better than the one in use, and has yet to prove that it works.
	PathOnTrial PathState = "on_trial"
	// PathFailing has gone silent, and is being probed.
	PathFailing PathState = "failing"
)

var pathReasons = [...]string{
	bond.First: "first", bond.IsDirect: "direct", bond.HasDatagrams: "datagrams", bond.IsOnLAN: "lan", bond.Failover: "failover",
}

// pathsOf returns a session's paths, the oldest first.
func pathsOf(id session.Identity, stats session.Stats) []Path {
	infos := stats.Paths
	if id.Libp2p {
		infos = []bond.Info{{Remote: stats.Remote, Transport: stats.Steps[0].Name, RTT: stats.RTT, InUse: true}}
	}
	var inUse bond.Class
	for _, info := range infos {
		if info.InUse {
			inUse = info.Class
		}
	}
	paths := make([]Path, len(infos))
	for i, info := range infos {
		paths[i] = Path{Peer: id.Peer, Remote: netaddr.Spell(info.Remote), Transport: info.Transport, RTT: info.RTT, State: stateOf(info, inUse)}
		if info.InUse {
			paths[i].Reason = pathReasons[info.Reason]
		}
	}
	return paths
}

func stateOf(path bond.Info, inUse bond.Class) PathState {
	switch {
	case path.InUse && path.State == bond.Failing:
		return PathStalled
	case path.InUse:
		return PathInUse
	case path.State == bond.Failing:
		return PathFailing
	case path.Class < inUse:
		return PathOnTrial
	}
	return PathSpare
}
