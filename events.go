package missive

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/session"
)

// eventQueue is how many events wait for a subscriber before more are dropped.
const eventQueue = 1024

// An Event reports a change in one connection. A peer may have more than one at a time. Of a
// peer's paths only the one in use counts as a connection, so a move is Connected for the new path
// and then Disconnected for the old.
type Event struct {
	Kind   EventKind
	Peer   peer.ID
	Remote ma.Multiaddr
	// Err is why the connection ended.
	Err error
	// Info is what an identified peer claims.
	Info *PeerInfo
}

// EventKind tells events apart. Later versions may add kinds.
type EventKind int

// The kinds of event.
const (
	Connected EventKind = iota + 1
	Disconnected
	// Identified follows [Node.Identify], and each change that the peer pushes from then
	// on. A peer that speaks only libp2p is identified as soon as it connects.
	Identified
	// Reserved and Unreserved say that the relay Peer has given a reservation, or with
	// Err that it has not. [Node.Addr] has changed to match.
	Reserved
	Unreserved
	// Joined and Left are about a peer, whatever its connections. They come only from [Node.Presence].
	Joined
	Left
)

// String returns the kind's name, in lower case.
func (k EventKind) String() string {
	return map[EventKind]string{
		Connected: "connected", Disconnected: "disconnected", Identified: "identified",
		Reserved: "reserved", Unreserved: "unreserved", Joined: "joined", Left: "left",
	}[k]
}

// Events returns the events from this call on, until ctx ends or the node closes.
// If 1,024 are waiting, newer ones are dropped and counted in [Stats]. To follow peers, and not
// connections, use [Node.Presence].
func (n *Node) Events(ctx context.Context) iter.Seq[Event] {
	queue := n.events.subscribe()
	stop := context.AfterFunc(ctx, func() { n.events.unsubscribe(queue) })
	return func(yield func(Event) bool) {
		for e := range queue {
			if !yield(e) {
				return
			}
		}
		stop()
	}
}

// onOpened runs for each new session, under its connection's lock.
func (n *Node) onOpened(s session.Session) {
	id := s.Identity()
	n.presence.Opened(s)
	n.publish(Event{Kind: Connected, Peer: id.Peer, Remote: id.Remote})
	if w := n.watcher.Load(); w != nil {
		w.Opened(s)
	} else if id.Libp2p { // it has no other way to announce its addresses
		n.identifyInBackground(s)
	}
	if n.nat.holes != nil {
		n.nat.holes.Opened(s)
	}
}

// onMoved runs when a session changes its path, under its lock.
func (n *Node) onMoved(s session.Session, before session.Identity, cause error) {
	if id := s.Identity(); !id.Detached {
		n.publish(Event{Kind: Connected, Peer: id.Peer, Remote: id.Remote})
	}
	if !before.Detached {
		n.publish(Event{Kind: Disconnected, Peer: before.Peer, Remote: before.Remote, Err: cmp.Or(cause, errSuperseded)})
	}
	if w := n.watcher.Load(); w != nil {
		w.Moved(s)
	}
}

var errSuperseded = fmt.Errorf("%w: a better path has taken its place", ErrClosed)

// onClosed runs for each session that has ended, under its lock.
func (n *Node) onClosed(s session.Session, cause error) {
	id := s.Identity()
	if !id.Detached { // or that has been said
		n.publish(Event{Kind: Disconnected, Peer: id.Peer, Remote: id.Remote, Err: cause})
	}
	n.presence.Closed(s, cause)
	n.identify.Forget(s)
	if w := n.watcher.Load(); w != nil {
		w.Closed(s)
	}
	n.nat.relays.Disconnected(id.Peer, cause)
	if n.nat.service != nil {
		n.nat.service.Disconnected(id.Peer)
	}
}

func (n *Node) publish(e Event) {
	dropped := n.events.publish(e)
	for range dropped {
		n.env.Router.Drop(drop.SlowSubscriber)
	}
}

// events is the subscribers of [Node.Events].
type events struct {
	mu     sync.Mutex
	queues map[chan Event]struct{}
	closed bool
}

func (e *events) subscribe() chan Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	queue := make(chan Event, eventQueue)
	if e.closed {
		close(queue)
		return queue
	}
	if e.queues == nil {
		e.queues = map[chan Event]struct{}{}
	}
	e.queues[queue] = struct{}{}
	return queue
}

func (e *events) unsubscribe(queue chan Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, ok := e.queues[queue]; ok {
		delete(e.queues, queue)
		close(queue)
	}
}

// publish returns how many subscribers had no room.
func (e *events) publish(event Event) (dropped int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for queue := range e.queues {
		select {
		case queue <- event:
		default:
			dropped++
		}
	}
	return dropped
}

func (e *events) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for queue := range e.queues {
		close(queue)
	}
	e.queues = nil
	e.closed = true
}
