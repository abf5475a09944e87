// Package peers keeps a node's sessions: which one serves each peer, when to dial
// another, and what was lost between one and the next.
package peers

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/libp2p"
	"github.com/missive/missive/route"
)

// Config is what a table needs of its node.
type Config struct {
	Self     peer.ID
	Admit    func(peer.ID) error
	FindPeer func(context.Context, peer.ID) ([]ma.Multiaddr, error)
	// Stock makes the sessions with peers that speak only today's libp2p.
	Stock *libp2p.Shared
	// Ping measures a round trip on a session.
	Ping func(context.Context, session.Session) (time.Duration, error)
	// DrainCircuits waits for what closed sessions last wrote to pass to their relays.
	DrainCircuits func(context.Context)
	// CloseTimeout bounds Close and Disconnect.
	CloseTimeout time.Duration
	// Notify hears that a session has opened, or with a cause that it has closed.
	// It is called under the connection's lock.
	Notify func(s session.Session, cause error)
}

// A Table is a session.Host. Its lock is taken after a connection's, so no session
// is called under it.
type Table struct {
	env      *session.Env
	config   Config
	ctx      context.Context
	cancel   context.CancelCauseFunc
	dialing  sync.WaitGroup
	addrs    atomic.Pointer[[]ma.Multiaddr]
	learned  *lru.Cache[peer.ID, []ma.Multiaddr]
	given    *lru.Cache[peer.ID, []ma.Multiaddr]
	wantsTLS *lru.Cache[peer.ID, bool]
	latest   atomic.Pointer[outbox] // saves a look-up in a loop of Sends

	announcing   sync.Mutex
	own, relayed []ma.Multiaddr // together, addrs

	mu          sync.RWMutex
	peers       map[peer.ID]*record
	outboxes    map[outboxKey]*outbox
	negotiating map[*dial]*record // the dials that have won, until they are done
	doubts      doubts
}

// A record is a peer with a session, or with somebody waiting for one.
type record struct {
	id       peer.ID
	sessions []session.Session // until they have finished
	usable   []session.Session // of those, the ones that take new work; the last is preferred
	learned  []ma.Multiaddr
	outboxes map[string][]*outbox // by protocol
	dials    map[string]*dial
	changed  wait.Cond
	users    int
	leaving  int // calls of Disconnect
}

func (p *record) current() session.Session {
	if len(p.usable) == 0 {
		return nil
	}
	return p.usable[len(p.usable)-1]
}

func (p *record) allOutboxes(yield func(*outbox) bool) {
	for _, outboxes := range p.outboxes {
		for _, o := range outboxes {
			if !yield(o) {
				return
			}
		}
	}
}

// New returns a table, and makes it env's host.
func New(env *session.Env, config Config) *Table {
	t := &Table{env: env, config: config, peers: map[peer.ID]*record{}, outboxes: map[outboxKey]*outbox{}}
	t.negotiating = map[*dial]*record{}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.learned, _ = lru.New[peer.ID, []ma.Multiaddr](maxRemembered) // fails only for a size below 1
	t.given, _ = lru.New[peer.ID, []ma.Multiaddr](maxRemembered)
	t.wantsTLS, _ = lru.New[peer.ID, bool](maxRemembered)
	t.addrs.Store(new([]ma.Multiaddr))
	env.Host = t
	return t
}

func (t *Table) record(id peer.ID) *record {
	p := t.peers[id]
	if p == nil {
		p = &record{id: id}
		t.peers[id] = p
	}
	return p
}

func (t *Table) prune(p *record) {
	if len(p.sessions) > 0 || len(p.dials) > 0 || p.users > 0 || t.peers[p.id] != p {
		return
	}
	for o := range p.allOutboxes {
		o.sender.Store(nil)
		delete(t.outboxes, o.key)
	}
	t.shelve(p)
	delete(t.peers, p.id)
}

// Admit implements session.Host.
func (t *Table) Admit(id peer.ID) error {
	if t.config.Admit == nil || t.invited(id) {
		return nil
	}
	return t.config.Admit(id)
}

// Opened implements session.Host.
func (t *Table) Opened(s session.Session) error {
	t.mu.Lock()
	if t.env.Closing.Load() {
		t.mu.Unlock()
		return route.ErrClosed
	}
	p := t.record(s.Identity().Peer)
	old := p.current()
	p.sessions, p.usable = append(p.sessions, s), append(p.usable, s)
	if old != nil {
		t.arbitrate(p, old, s)
	}
	for _, d := range p.dials {
		d.opened(s)
	}
	p.changed.Broadcast()
	t.mu.Unlock()
	t.env.Logger.Debug("connected", "peer", p.id, "address", s.Identity().Remote)
	t.config.Notify(s, nil)
	return nil
}

// arbitrate decides between a peer's current session and a fresh one, which is
// preferred unless it says otherwise.
func (t *Table) arbitrate(p *record, old, fresh session.Session) {
	was, is := old.Identity(), fresh.Identity()
	keepOld := func() {
		n := len(p.usable)
		p.usable[n-2], p.usable[n-1] = fresh, old
	}
	switch wasRelayed, nowRelayed := isRelayed(old), isRelayed(fresh); {
	case was.Instance != 0 && is.Instance != 0 && was.Instance != is.Instance:
		// A restart, or a second process with the same key.
		for o := range p.allOutboxes {
			o.replace()
		}
	case wasRelayed && !nowRelayed:
		for _, s := range p.usable {
			if isRelayed(s) {
				go t.handOver(s, fresh)
			}
		}
		return
	case nowRelayed && !wasRelayed:
		keepOld()
	case was.Outbound == is.Outbound:
	// Both dialled at once. The connection that the lower id dialled stays, and the
	// other end gives up its own.
	case t.config.Self <= p.id:
		if was.Outbound {
			keepOld()
		}
	case was.Outbound:
		go old.Retire()
	default:
		keepOld()
		go fresh.Retire()
	}
	go old.Probe() // the peer may have dialled because it lost this one
}

// Retiring implements session.Host.
func (t *Table) Retiring(s session.Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	p.usable = slices.DeleteFunc(p.usable, func(other session.Session) bool { return other == s })
}

// Closed implements session.Host.
func (t *Table) Closed(s session.Session, cause error) {
	t.Retiring(s)
	t.env.Logger.Debug("disconnected", "peer", s.Identity().Peer, "cause", cause)
	t.config.Notify(s, cause)
}

// Finished implements session.Host.
func (t *Table) Finished(s session.Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	p.sessions = slices.DeleteFunc(p.sessions, func(other session.Session) bool { return other == s })
	t.prune(p)
}

// Sessions returns the sessions of the given peers, or of all if none is given.
// Unless all is set, it returns only those that take new work.
func (t *Table) Sessions(all bool, ids ...peer.ID) []session.Session {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var sessions []session.Session
	add := func(p *record) {
		if p != nil && all {
			sessions = append(sessions, p.sessions...)
		} else if p != nil {
			sessions = append(sessions, p.usable...)
		}
	}
	for _, id := range ids {
		add(t.peers[id])
	}
	if len(ids) == 0 {
		for _, p := range t.peers {
			add(p)
		}
	}
	return sessions
}
