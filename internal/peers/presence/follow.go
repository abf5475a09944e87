package presence

// Followers read the changes at their own pace, and miss none that matters.

import (
	"container/list"
	"context"
	"iter"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
)

// maxBehind is how many changes wait for a follower before whole visits are left out. Beyond it
// there wait only the arrivals of those who are present, and the departures of those it has seen.
const maxBehind = 1024

// A Change is a peer's arrival, or with a Cause its departure.
type Change struct {
	Peer   peer.ID
	Remote ma.Multiaddr
	Cause  error
}

type follower struct {
	queue    list.List // of Change
	arrivals map[peer.ID]*list.Element
	changed  wait.Cond
}

// Follow returns the arrival of each who is present, and then the changes, until ctx ends or the
// registry has closed.
func (r *Registry) Follow(ctx context.Context) iter.Seq[Change] {
	f := &follower{arrivals: map[peer.ID]*list.Element{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, v := range r.visits {
		f.add(Change{Peer: id, Remote: v.first.Remote})
	}
	r.followers[f] = struct{}{}
	stop := context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.followers, f)
	})
	return func(yield func(Change) bool) {
		for change, ok := r.next(ctx, f); ok; change, ok = r.next(ctx, f) {
			if !yield(change) {
				return
			}
		}
		if ctx.Err() == nil { // the registry has closed
			stop()
		}
	}
}

func (r *Registry) next(ctx context.Context, f *follower) (change Change, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = f.changed.Until(ctx, &r.mu, func() bool { return f.queue.Len() > 0 || r.closed }) // checked next
	first := f.queue.Front()
	if first == nil || ctx.Err() != nil {
		return Change{}, false
	}
	change = f.queue.Remove(first).(Change)
	if f.arrivals[change.Peer] == first {
		delete(f.arrivals, change.Peer)
	}
	return change, true
}

func (r *Registry) publish(change Change) {
	for f := range r.followers {
		arrival := f.arrivals[change.Peer]
		delete(f.arrivals, change.Peer)
		if arrival != nil && f.queue.Len() > maxBehind {
			f.queue.Remove(arrival)
			r.drop(drop.SlowSubscriber)
		} else {
			f.add(change)
		}
	}
}

func (f *follower) add(change Change) {
	added := f.queue.PushBack(change)
	if change.Cause == nil {
		f.arrivals[change.Peer] = added
	}
	f.changed.Broadcast()
}
