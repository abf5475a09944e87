package session

import (
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Lane is the messages that must be handled in order: those of one peer,
// protocol and set of options, on whichever connection they come.
type Lane struct {
	Peer     peer.ID
	Protocol string
	Options  string
}

// An Inbox is the receiving end of a channel.
type Inbox interface {
	// Drain returns once what the inbox holds now has been handled. If its sender is
	// the given instance, which has moved on, it first stops taking more.
	Drain(instance uint64)
}

// Lanes knows the latest inbox of each lane. The zero value is ready.
type Lanes struct {
	mu     sync.Mutex
	latest map[Lane]Inbox
}

// Join makes in the lane's latest inbox, and returns the one to drain first, or nil.
func (l *Lanes) Join(lane Lane, in Inbox) Inbox {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil {
		l.latest = map[Lane]Inbox{}
	}
	before := l.latest[lane]
	l.latest[lane] = in
	return before
}

// Latest returns the lane's latest inbox, or nil.
func (l *Lanes) Latest(lane Lane) Inbox {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest[lane]
}

// Leave forgets an inbox that is closed and drained.
func (l *Lanes) Leave(lane Lane, in Inbox) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest[lane] == in {
		delete(l.latest, lane)
	}
}
