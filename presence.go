package missive

import (
	"context"
	"iter"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Peers returns the peers that are connected, in order of id.
func (n *Node) Peers() []peer.ID { return n.presence.Connected() }

// Presence returns a [Joined] event for each peer that is here, and then [Joined] and [Left] as
// peers come and go, until ctx ends or the node has closed. For one peer they alternate.
//
// A peer joins with its first connection, before any handler runs but a [ReplaySafe] one. It leaves once its last
// has ended and its handlers have returned, or had [Limits.CloseTimeout] to; Err says why. One that moves,
// or restarts and dials again in time, stays. No event is lost, except that a subscriber who is 1,024
// behind misses both events of a peer who comes and goes meanwhile, which [Stats] counts.
func (n *Node) Presence(ctx context.Context) iter.Seq[Event] {
	changes := n.presence.Follow(ctx)
	return func(yield func(Event) bool) {
		for change := range changes {
			e := Event{Kind: Joined, Peer: change.Peer, Remote: change.Remote, Err: change.Cause}
			if change.Cause != nil {
				e.Kind = Left
			}
			if !yield(e) {
				return
			}
		}
	}
}

// StayConnected keeps a connection to a peer open, used or not, and dials again whenever there is
// none, with pauses that grow to 10 s. It returns when ctx ends or the node closes, or when
// dialling again would be of no use: the peer has kicked us, a gate has refused, another peer
// has taken its addresses, or it has none. [Node.Presence] tells of each arrival and departure.
func (n *Node) StayConnected(ctx context.Context, to Addr) error {
	return n.peers.Stay(ctx, to.target())
}
