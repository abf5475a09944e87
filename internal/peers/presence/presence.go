// Package presence follows peers, whatever their sessions. A peer joins with its first session,
// and leaves when the last has finished.
package presence

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// A Registry is the peers that are present. Its lock is taken after a connection's.
type Registry struct {
	grace time.Duration
	drop  func(reason string)

	mu        sync.Mutex
	visits    map[peer.ID]*visit
	watchers  []Watcher
	followers map[*follower]struct{}
	running   int // of the functions that watchers have returned
	ran       wait.Cond
	closed    bool
}

// A visit is a peer's time between joining and leaving.
type visit struct {
	first    session.Identity
	sessions []member
	cause    error // of the latest session to end
}

type member struct {
	session session.Session
	grace   *time.Timer // nil until it has ended
	single  bool        // it is one stream, and takes no messages
}

func (m member) takesMessages() bool { return m.grace == nil && !m.single }

// A Watcher is told of each change as it happens, under the registry's lock. What Left returns,
// unless that is nil, runs on a goroutine of its own.
type Watcher struct {
	Joined func(session.Identity)
	Left   func(peer.ID) (later func())
}

// New returns a registry in which a session that has ended counts for grace at most.
func New(grace time.Duration, drop func(reason string)) *Registry {
	return &Registry{grace: grace, drop: drop, visits: map[peer.ID]*visit{}, followers: map[*follower]struct{}{}}
}

// Watch adds a watcher for good, and tells it of those who are present.
func (r *Registry) Watch(w Watcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers = append(r.watchers, w)
	for _, v := range r.visits {
		w.Joined(v.first)
	}
}

// Connected returns the peers that have a session which takes messages, sorted.
func (r *Registry) Connected() []peer.ID {
	r.mu.Lock()
	ids := make([]peer.ID, 0, len(r.visits))
	for id, v := range r.visits {
		if slices.ContainsFunc(v.sessions, member.takesMessages) {
			ids = append(ids, id)
		}
	}
	r.mu.Unlock()
	slices.Sort(ids)
	return ids
}

// Opened adds a session.
func (r *Registry) Opened(s session.Session) { r.add(member{session: s}) }

// OpenedSingle adds the session of a single stream.
func (r *Registry) OpenedSingle(s session.Session) { r.add(member{session: s, single: true}) }

func (r *Registry) add(m member) {
	id := m.session.Identity()
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.visits[id.Peer]; v != nil {
		v.sessions = append(v.sessions, m)
		return
	}
	r.visits[id.Peer] = &visit{first: id, sessions: []member{m}}
	for _, w := range r.watchers {
		w.Joined(id)
	}
	r.publish(Change{Peer: id.Peer, Remote: id.Remote})
}

// Closed gives a session's handlers their time to return.
func (r *Registry) Closed(s session.Session, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v, i := r.find(s); i >= 0 {
		v.cause = cause
		v.sessions[i].grace = time.AfterFunc(r.grace, func() { r.Finished(s) })
	}
}

// Finished removes a session, unless that has been done.
func (r *Registry) Finished(s session.Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v, i := r.find(s); i >= 0 {
		r.remove(v, i)
	}
}

// find returns the visit of a session's peer, and its index there or -1.
func (r *Registry) find(s session.Session) (*visit, int) {
	v := r.visits[s.Identity().Peer]
	if v == nil {
		return nil, -1
	}
	return v, slices.IndexFunc(v.sessions, func(m member) bool { return m.session == s })
}

func (r *Registry) remove(v *visit, i int) {
	last := v.sessions[i]
	if last.grace != nil {
		last.grace.Stop()
	}
	v.sessions = slices.Delete(v.sessions, i, i+1)
	if len(v.sessions) > 0 {
		return
	}
	id := last.session.Identity()
	delete(r.visits, id.Peer)
	for _, w := range r.watchers {
		if later := w.Left(id.Peer); later != nil {
			r.running++
			go r.run(later)
		}
	}
	r.publish(Change{Peer: id.Peer, Remote: id.Remote, Cause: cmp.Or(v.cause, route.ErrClosed)})
}

func (r *Registry) run(f func()) {
	f()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	r.ran.Broadcast()
}

// overtime is how long the watchers' functions get at a close that others have used up the time of.
const overtime = time.Second

// Close has everybody leave, and waits for the watchers' functions until a little after ctx ends.
func (r *Registry) Close(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.visits {
		for len(v.sessions) > 0 {
			r.remove(v, 0)
		}
	}
	r.closed = true
	for f := range r.followers {
		f.changed.Broadcast()
	}
	allRan := func() bool { return r.running == 0 }
	_ = r.ran.Until(ctx, &r.mu, allRan) // the next wait decides
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), overtime)
	defer cancel()
	if err := r.ran.Until(ctx, &r.mu, allRan); err != nil {
		return fmt.Errorf("a roster's function is still running for %d peers who have left: %w", r.running, err)
	}
	return nil
}
