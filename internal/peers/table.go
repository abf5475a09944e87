// Package peers keeps a node's sessions: which one serves each peer, when to dial
// another, and what was lost between one and the next.
package peers

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/peers/doubt"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

var (
	errNodeClosed   = fmt.Errorf("the node is %w", route.ErrClosed)
	errDisconnected = fmt.Errorf("the connection is being %w", route.ErrClosed)
	errNoPeer       = errors.New("the address names no peer")
)

// Config is what a table needs of its node.
type Config struct {
	Admit    func(peer.ID) error
	FindPeer func(context.Context, peer.ID) ([]ma.Multiaddr, error)
	// Addrs returns the addresses that the node announces.
	Addrs func() []ma.Multiaddr
	// StartLibp2p starts a session with a peer that speaks only libp2p's streams. Either
	// Table.Opened or failed follows.
	StartLibp2p func(chain *route.Chain, failed func(error))
	// Ping measures a round trip on a session.
	Ping func(context.Context, session.Session) (time.Duration, error)
	// DrainCircuits waits for the final frames of closed sessions to reach their relays.
	DrainCircuits func(context.Context)
	// CloseTimeout bounds Disconnect.
	CloseTimeout time.Duration
	// OnOpened and OnClosed are called for each session, under its connection's lock.
	OnOpened func(session.Session)
	OnClosed func(s session.Session, cause error)
	// OnFinished follows OnClosed, once the session's last handler has returned, and after a kick at once too.
	OnFinished func(session.Session)
	// OnSingle is called for a single stream that is served, and OnFinished follows.
	OnSingle func(session.Session)
	// OnMoved is called likewise, as session.PathHost's Moved is.
	OnMoved func(s session.Session, before session.Identity, cause error)
	// Punch makes one attempt on a direct path to a peer that is reached through a relay. It is nil
	// if the node punches no holes.
	Punch func(context.Context, peer.AddrInfo) error
}

// A Table is a session.Host. Its lock is taken after a connection's, so no session
// is called under it.
type Table struct {
	env     *session.Env
	config  Config
	book    *addrbook.Book
	ctx     context.Context // ends when Close begins
	cancel  context.CancelCauseFunc
	dialing sync.WaitGroup
	cache   outboxCache
	stays   atomic.Int32 // the records' together

	mu            sync.RWMutex
	peers         map[peer.ID]*record
	doubts        *doubt.Store
	history       history
	hostChangedAt time.Time
}

// A record is a peer that has a session, a dial, or a call that holds it.
type record struct {
	id          peer.ID
	sessions    []session.Session                     // until they have finished
	usable      []session.Session                     // of those, the ones that take new work; the last is preferred
	detached    []session.Session                     // the ones that would, but have no path
	singles     map[session.Session]func(cause error) // the single streams being served, and what kicks each
	seekers     []*seeker
	given       []ma.Multiaddr       // where callers have said that it is
	outboxes    map[string][]*outbox // by protocol
	dials       []*dial              // until they are done
	changed     wait.Cond            // of usable, dials or disconnects
	holds       int
	disconnects int   // calls of Disconnect under way
	stays       int   // calls of Stay under way
	endedBy     error // why a session has ended, if one has since the last was opened
}

// current returns the session for new work, or nil.
func (p *record) current() session.Session {
	if len(p.usable) == 0 {
		return nil
	}
	return p.usable[len(p.usable)-1]
}

// New returns a table, and makes it env's host.
func New(env *session.Env, config Config) *Table {
	t := &Table{env: env, config: config, book: addrbook.New(), peers: map[peer.ID]*record{}, doubts: doubt.NewStore(), history: newHistory()}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.cache.reset(minSlots)
	env.Host = t
	return t
}

// hold returns a peer's record, which lasts at least until release.
func (t *Table) hold(id peer.ID) *record {
	p := t.peers[id]
	if p == nil {
		p = &record{id: id}
		t.peers[id] = p
		t.book.Pin(id)
	}
	p.holds++
	return p
}

func (t *Table) release(p *record) {
	p.holds--
	t.prune(p)
}

// prune deletes a record that nothing needs.
func (t *Table) prune(p *record) {
	if len(p.sessions) > 0 || len(p.dials) > 0 || p.holds > 0 {
		return
	}
	t.replaceOutboxes(p)
	t.book.Unpin(p.id)
	delete(t.peers, p.id)
}

// records returns the records of the given peers, or all if none is given. It needs the lock.
func (t *Table) records(ids []peer.ID) iter.Seq[*record] {
	return func(yield func(*record) bool) {
		if len(ids) == 0 {
			maps.Values(t.peers)(yield)
		}
		for _, id := range ids {
			if p := t.peers[id]; p != nil && !yield(p) {
				return
			}
		}
	}
}

// refusal says why no new work is taken for p, or is nil.
func (t *Table) refusal(p *record) error {
	switch {
	case t.env.Closing.Load():
		return errNodeClosed
	case p.disconnects > 0:
		return errDisconnected
	case p.id == "":
		return errNoPeer
	}
	return nil
}

// Sessions returns the sessions that take new work: of the given peers, or of all if none is
// given. A peer's preferred session comes after its others.
func (t *Table) Sessions(ids ...peer.ID) (usable []session.Session) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for p := range t.records(ids) {
		usable = append(usable, p.usable...)
	}
	return usable
}

// Newest returns a peer's latest session, even if that has ended and only its handlers still run, or nil.
func (t *Table) Newest(id peer.ID) session.Session {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if p := t.peers[id]; p != nil && len(p.sessions) > 0 {
		return p.sessions[len(p.sessions)-1]
	}
	return nil
}

// Addrs implements session.Host.
func (t *Table) Addrs() []ma.Multiaddr { return t.config.Addrs() }

// Learn implements session.Host.
func (t *Table) Learn(s session.Session, addrs []ma.Multiaddr) {
	t.book.Learn(s.Identity().Peer, s.Identity().Remote, addrs)
}

// Admit implements session.Host. A peer that we have dialled through a relay may dial back
// directly, whatever Config.Admit says, because it can reach the same handlers already.
func (t *Table) Admit(id peer.ID) error {
	dialledViaRelay := func(s session.Session) bool { return isOutbound(s) && isRelayed(s) }
	if t.config.Admit == nil || slices.ContainsFunc(t.Sessions(id), dialledViaRelay) {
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
	if t.hasBegunElsewhere(s) {
		t.mu.Unlock()
		return session.ErrGone
	}
	p := t.hold(s.Identity().Peer)
	for _, detached := range p.detached {
		go probe(detached, s)
	}
	t.history.unreachable.Remove(p.id)
	p.endedBy = nil
	old := p.current()
	p.sessions = append(p.sessions, s)
	p.usable = append(p.usable, s)
	if old != nil {
		t.arbitrate(p, old, s)
	}
	if d := p.negotiating(); d != nil && isOutbound(s) {
		t.advance(d, established, nil)
	}
	p.changed.Broadcast()
	t.release(p)
	t.mu.Unlock()
	t.env.Logger.Debug("connected", "peer", p.id, "address", s.Identity().Remote)
	t.config.OnOpened(s)
	return nil
}

// ServeSingle implements session.Host.
func (t *Table) ServeSingle(s session.Session, kick func(cause error)) (done func()) {
	t.config.OnSingle(s)
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(s.Identity().Peer)
	if p.singles == nil {
		p.singles = map[session.Session]func(error){}
	}
	p.singles[s] = kick
	return func() {
		t.config.OnFinished(s)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(p.singles, s)
		t.release(p)
	}
}

// Retiring implements session.Host.
func (t *Table) Retiring(s session.Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	p.usable = without(p.usable, s)
	p.detached = without(p.detached, s)
	p.changed.Broadcast()
}

// Closed implements session.Host.
func (t *Table) Closed(s session.Session, cause error) {
	t.mu.Lock()
	t.peers[s.Identity().Peer].endedBy = cause
	t.mu.Unlock()
	t.Retiring(s)
	t.forgetPaths(s, cause)
	t.env.Logger.Debug("disconnected", "peer", s.Identity().Peer, "cause", cause)
	t.config.OnClosed(s, cause)
}

// Finished implements session.Host.
func (t *Table) Finished(s session.Session) {
	t.config.OnFinished(s)
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	p.sessions = without(p.sessions, s)
	t.prune(p)
}

// without removes an element from a list, in place.
func without[E comparable](list []E, element E) []E {
	return slices.DeleteFunc(list, func(other E) bool { return other == element })
}
