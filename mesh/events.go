package mesh

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/mesh/internal/backlog"
	"github.com/missive/missive/mesh/internal/graph"
)

const (
	// eventQueue has room for every member to leave and join twice.
	eventQueue = 4 * graph.MaxRecords
	// leaveGrace is how long a member may be out of reach before it is reported as Left. Records
	// come in any order while links are rebuilt. And peers notice one failure up to a heartbeat
	// apart, 5 s, so one that has noticed can be offered the lost member again by one that has not.
	leaveGrace = 6 * time.Second
)

// An Event reports that another member has joined or left.
type Event struct {
	Kind EventKind
	Peer peer.ID
	// Graceful is set if a peer that left said goodbye. Otherwise it failed or was cut off.
	Graceful bool
	// Restarted is set if a peer that joined was a member in the last hour, and has started
	// again since. Its leaving is always reported first.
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
func (k EventKind) String() string {
	switch k {
	case Joined:
		return "joined"
	case Left:
		return "left"
	}
	return fmt.Sprintf("EventKind(%d)", int(k))
}

// Events returns a Joined for each other member, and then the changes from this call
// on, until ctx ends or the mesh closes. If 65,536 are waiting, newer ones are dropped
// and counted in [Stats].
//
// A member that says no goodbye has Left six seconds after [Mesh.Members] loses it, and
// not at all if it is back by then.
func (m *Mesh) Events(ctx context.Context) iter.Seq[Event] {
	queue := backlog.New[Event](eventQueue)
	m.mu.Lock()
	defer m.mu.Unlock()
	for r := range m.table.Members() {
		if r.Tag != m.tag {
			queue.Put(Event{Kind: Joined, Peer: r.ID}, 1)
		}
	}
	for id := range m.missing {
		queue.Put(Event{Kind: Joined, Peer: id}, 1)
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

// notify emits the events for a change of membership. A loss with no goodbye is held back
// for leaveGrace.
func (m *Mesh) notify(now time.Time, c graph.Change) {
	_, wasMissing := m.missing[c.ID]
	delete(m.missing, c.ID)
	switch {
	case !c.Joined && (c.Left || c.Restarted):
		m.emit(Event{Kind: Left, Peer: c.ID, Graceful: c.Left})
	case !c.Joined:
		m.missing[c.ID] = now.Add(leaveGrace)
	case !wasMissing:
		m.emit(Event{Kind: Joined, Peer: c.ID, Restarted: c.Restarted})
	case c.Restarted:
		m.emit(Event{Kind: Left, Peer: c.ID})
		m.emit(Event{Kind: Joined, Peer: c.ID, Restarted: true})
	}
}

// expireMissing emits Left for the missing members whose leaveGrace is over, or whose goodbye
// has come after all. It returns when the next is due.
func (m *Mesh) expireMissing(now time.Time) (next time.Time) {
	for id, due := range m.missing {
		r := m.table.Get(graph.TagOf(id))
		if graceful := r != nil && r.Left; graceful || !now.Before(due) {
			delete(m.missing, id)
			m.emit(Event{Kind: Left, Peer: id, Graceful: graceful})
		} else {
			next = wait.Earliest(next, due)
		}
	}
	return next
}

func (m *Mesh) emit(e Event) {
	for queue := range m.subscribers {
		if !queue.Put(e, 1) {
			m.drop(errQueueFull)
		}
	}
}
