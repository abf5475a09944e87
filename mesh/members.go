package mesh

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/backlog"
	"github.com/missive/missive/mesh/internal/graph"
)

// eventQueue has room for every member to leave and join twice.
const eventQueue = 4 * graph.MaxRecords

// A Member is a peer that can be reached through the mesh.
type Member struct {
	// Addr is the peer, at the addresses that it announces.
	Addr missive.Addr
	// Neighbours are those with which it has a link, by the word of both, in order.
	Neighbours []peer.ID
}

// Members returns the members, this peer included, in order of id.
func (m *Mesh) Members() []Member {
	records := map[graph.Tag]*graph.Record{}
	m.mu.Lock()
	for r := range m.table.Members() {
		records[r.Tag] = r
	}
	m.mu.Unlock()
	members := make([]Member, 0, len(records))
	for r := range maps.Values(records) {
		member := Member{Addr: addrOf(r)}
		for _, tag := range r.Links {
			if other := records[tag]; other != nil && other != r && graph.Linked(r, other) {
				member.Neighbours = append(member.Neighbours, other.ID)
			}
		}
		slices.Sort(member.Neighbours)
		member.Neighbours = slices.Compact(member.Neighbours)
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(string(a.Addr.ID()), string(b.Addr.ID())) })
	return members
}

func addrOf(r *graph.Record) missive.Addr { return missive.AddrOf(r.ID, r.Addrs()...) }

// An Event is news of another member.
type Event struct {
	Kind EventKind
	Peer peer.ID
	// Graceful is set if a peer that left said goodbye. Otherwise it failed or was cut off.
	Graceful bool
	// Restarted is set if a peer that joined was a member before, and has started again
	// since. Its leaving is always reported first.
	Restarted bool
}

// EventKind tells events apart. Later versions may add kinds.
type EventKind int

// The kinds of event.
const (
	Joined EventKind = iota + 1
	Left
)

// String returns "joined" or "left".
func (k EventKind) String() string { return map[EventKind]string{Joined: "joined", Left: "left"}[k] }

// Events returns a Joined for each other member, and then the changes from this call
// on, until ctx ends or the mesh closes. If 65,536 are waiting, newer ones are dropped
// and counted in [Stats].
func (m *Mesh) Events(ctx context.Context) iter.Seq[Event] {
	queue := backlog.New[Event](eventQueue)
	m.mu.Lock()
	defer m.mu.Unlock()
	for r := range m.table.Members() {
		if r.Tag != m.tag {
			queue.Put(Event{Kind: Joined, Peer: r.ID}, 1)
		}
	}
	m.subscribers[queue] = struct{}{}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.ctx, cancel)
	context.AfterFunc(ctx, func() {
		stop()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.subscribers, queue)
	})
	return func(yield func(Event) bool) {
		for {
			if e, ok := queue.Next(ctx); !ok || !yield(e) {
				return
			}
		}
	}
}

func (m *Mesh) notify(c graph.Change) {
	e := Event{Kind: Left, Peer: c.ID, Graceful: c.Left}
	if c.Joined {
		e = Event{Kind: Joined, Peer: c.ID, Restarted: c.Restarted}
	}
	for queue := range m.subscribers {
		if !queue.Put(e, 1) {
			m.drop(errQueueFull)
		}
	}
}
