package missive

import (
	"iter"
	"maps"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/peers/presence"
	"github.com/missive/missive/internal/session"
)

// A Roster holds a value for each of a node's peers, from when that joins until it leaves; see
// [Node.Presence]. So a handler finds its peer's, unless the peer has been kicked or a [ReplaySafe]
// message has come before the end of the handshake. It is safe for
// concurrent use, and lasts as long as the node.
type Roster[T any] struct {
	mu     sync.RWMutex
	values map[peer.ID]T
}

// NewRoster returns a roster of n's peers. Either function may be nil.
//
// Join makes a peer's first value, which is otherwise zero. It must be quick, and must not call the
// node. Leave is given the last one, on a goroutine of its own, which a closing node waits for.
func NewRoster[T any](n *Node, join func(Visitor) T, leave func(peer.ID, T)) *Roster[T] {
	r := &Roster[T]{values: map[peer.ID]T{}}
	n.presence.Watch(presence.Watcher{
		Joined: func(id session.Identity) {
			var v T
			if join != nil {
				v = join(visitorOf(id))
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.values[id.Peer] = v
		},
		Left: func(id peer.ID) (later func()) {
			r.mu.Lock()
			defer r.mu.Unlock()
			v := r.values[id]
			delete(r.values, id)
			if leave == nil {
				return nil
			}
			return func() { leave(id, v) }
		},
	})
	return r
}

// Get returns a peer's value, and whether the peer is here.
func (r *Roster[T]) Get(id peer.ID) (v T, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	v, ok = r.values[id]
	return v, ok
}

// Update has change alter a peer's value, and reports whether the peer is here. Change must be
// quick, and must not call the roster or the node.
func (r *Roster[T]) Update(id peer.ID, change func(*T)) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	v, ok := r.values[id]
	if ok {
		change(&v)
		r.values[id] = v
	}
	return ok
}

// All returns the peers and their values as they are now, in no order.
func (r *Roster[T]) All() iter.Seq2[peer.ID, T] {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return maps.All(maps.Clone(r.values))
}
