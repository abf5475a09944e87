package missive

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A Route is the chain that messages take to a peer.
type Route struct {
	// Remote is the address that the connection goes to.
	Remote ma.Multiaddr
	// Steps is the transport and the layers above it, each with what it is there for.
	Steps []route.Step
	// Provides is what the messages really get.
	Provides message.Props
	// Paths is all the peer's connections, in a route from [Node.Route]. Remote is that of the one in use.
	Paths []Path
}

// String names the steps, from the wire up.
func (r Route) String() string {
	names := make([]string, len(r.Steps))
	for i, step := range r.Steps {
		names[i] = step.Name
	}
	return strings.Join(names, " > ")
}

// Route returns the chain that messages with the given options take to a peer,
// dialling if needed.
func (n *Node) Route(ctx context.Context, to Addr, options ...Option) (Route, error) {
	var r Route
	err := n.peers.Use(ctx, to.target(), func(s session.Session) (err error) {
		stats := s.Stats()
		r.Remote, r.Paths = netaddr.Spell(stats.Remote), pathsOf(s.Identity(), stats)
		r.Steps, r.Provides, err = s.Route(newSettings("", options).key.Terms)
		return err
	})
	return r, err
}

// Stats is a snapshot of a node.
type Stats struct {
	// Conns is the connections in use, in order of peer.
	Conns []ConnStats
	// Paths is those and the others that are open, to fall back on or on trial, in order of peer.
	Paths []Path
	// Drops counts, by reason, all that the node has discarded since it started.
	Drops map[string]uint64
	// Reservations and Circuits are what the node holds for others, if it is a relay.
	Reservations, Circuits int
}

// ConnStats is a snapshot of one connection. What its transport does not reveal is zero.
type ConnStats struct {
	Peer     peer.ID
	Outbound bool
	// Route is the part that all of the connection's channels share.
	Route Route
	// RTT is the smoothed round trip.
	RTT time.Duration
	// Sent and Lost count packets.
	Sent, Lost uint64
	// MTU is the largest datagram that the path has been seen to carry.
	MTU int
	// Window is how many bytes congestion control lets be in flight.
	Window int
	// Queued is how many bytes, with their headers, wait to be sent or acknowledged. It grows when the peer
	// does not keep up.
	Queued int
	// Established says that the peer has confirmed that it receives our packets.
	Established bool
	// Fragments says that IP fragments get through; see [Config.TestFragmentation].
	Fragments bool
	Drops     map[string]uint64
}

// Stats returns a snapshot of the node.
func (n *Node) Stats() Stats {
	stats := Stats{Drops: n.env.Router.Drops()}
	if n.nat.service != nil {
		stats.Reservations, stats.Circuits = n.nat.service.Usage()
	}
	for _, s := range n.peers.Sessions() {
		id, conn := s.Identity(), s.Stats()
		if conn.MTU == message.Unlimited {
			conn.MTU = 0
		}
		stats.Conns = append(stats.Conns, ConnStats{
			Peer: id.Peer, Outbound: id.Outbound, Route: Route{Remote: netaddr.Spell(conn.Remote), Steps: conn.Steps, Provides: conn.Provided},
			RTT: conn.RTT, Sent: conn.Sent, Lost: conn.Lost, MTU: conn.MTU, Window: conn.Window, Queued: conn.Queued,
			Established: conn.Established, Fragments: conn.Fragments, Drops: conn.Drops,
		})
		stats.Paths = append(stats.Paths, pathsOf(id, conn)...)
	}
	slices.SortStableFunc(stats.Paths, func(a, b Path) int { return cmp.Compare(a.Peer, b.Peer) })
	slices.SortStableFunc(stats.Conns, func(a, b ConnStats) int { return cmp.Compare(a.Peer, b.Peer) })
	return stats
}
