package peers

// Sessions that outlive their connections: finding one again, following its moves, and remembering
// how its paths have done. seek.go dials the paths.

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
)

const (
	// maxRemembered bounds the ended sessions that are remembered, and the paths that have failed.
	maxRemembered = 16384
	// forgiveAfter is how long a path's last failure counts against it.
	forgiveAfter = 10 * time.Minute
	// maxGiven bounds the addresses that callers have given for a peer.
	maxGiven = 32
)

type sessionKey struct {
	peer peer.ID
	id   uint64
}

// A pathKey leaves out the port, which a NAT may change.
type pathKey struct {
	peer  peer.ID
	class bond.Class
	host  netip.Addr
}

type failures struct {
	count int
	last  time.Time
}

// history is what a table remembers of sessions that have ended. The table's lock guards it.
type history struct {
	ended  *simplelru.LRU[sessionKey, error] // see Resumable
	failed *simplelru.LRU[pathKey, failures]
	// unreachable is the peers whose last dial in the background has failed.
	unreachable *simplelru.LRU[peer.ID, failedDial]
	// closing is when peers last said that they were, unless they have been reached since.
	closing *simplelru.LRU[peer.ID, time.Time]
}

func newHistory() (h history) {
	h.ended, _ = simplelru.NewLRU[sessionKey, error](maxRemembered, nil) // fails only for a size below 1
	h.failed, _ = simplelru.NewLRU[pathKey, failures](maxRemembered, nil)
	h.unreachable, _ = simplelru.NewLRU[peer.ID, failedDial](maxRemembered, nil)
	h.closing, _ = simplelru.NewLRU[peer.ID, time.Time](maxRemembered, nil)
	return h
}

func keyOf(id peer.ID, class bond.Class, remote ma.Multiaddr) pathKey {
	host, _ := netaddr.IP(remote)
	return pathKey{id, class, host}
}

func (h history) failuresOf(key pathKey) int {
	f, _ := h.failed.Peek(key)
	if time.Since(f.last) > forgiveAfter {
		return 0
	}
	return f.count
}

// Failed implements session.PathHost.
func (t *Table) Failed(id peer.ID, path bond.Info) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := keyOf(id, path.Class, path.Remote)
	t.history.failed.Add(key, failures{t.history.failuresOf(key) + 1, time.Now()})
}

// Failures implements session.PathHost.
func (t *Table) Failures(id peer.ID, path bond.Info) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.history.failuresOf(keyOf(id, path.Class, path.Remote))
}

// trusted returns those of a peer's addresses whose paths have not failed lately. It takes the lock.
func (t *Table) trusted(id peer.ID, addrs []ma.Multiaddr) []ma.Multiaddr {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.history.failed.Len() == 0 {
		return addrs
	}
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		return t.history.failuresOf(keyOf(id, t.classOf(addr), addr)) > 0
	})
}

// classOf returns the class that a path to addr would have.
func (t *Table) classOf(addr ma.Multiaddr) bond.Class {
	datagrams := netaddr.Has(addr, ma.P_UDP)
	if !datagrams && !netaddr.Has(addr, ma.P_TCP) { // it is for a transport of the user's
		steps, err := t.env.Router.Plan(addr, session.Secured)
		datagrams = err == nil && !steps[0].Adds.Has(message.Reliable)
	}
	return bond.ClassOf(addr, datagrams)
}

// mobileOf returns s if its peer can resume it, and otherwise nil.
func mobileOf(s session.Session) session.Mobile {
	if m, ok := s.(session.Mobile); ok && m.ID() != 0 {
		return m
	}
	return nil
}

// mobile returns the session that a further connection to the peer is to join, or nil.
func (p *record) mobile() session.Mobile {
	if p.current() == nil && len(p.detached) > 0 {
		return mobileOf(p.detached[0])
	}
	return mobileOf(p.current())
}

// give puts addresses that a caller has given before the peer's others.
func (p *record) give(addrs []ma.Multiaddr) {
	if len(p.given) > 0 {
		addrs = slices.Concat(addrs, addrbook.Without(p.given, addrs))
	}
	p.given = addrs[:min(len(addrs), maxGiven)]
}

// Resumable implements session.PathHost.
func (t *Table) Resumable(from peer.ID, id uint64) (s session.Mobile, ended error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.resumable(sessionKey{from, id})
}

func (t *Table) resumable(key sessionKey) (s session.Mobile, ended error) {
	if ended, ok := t.history.ended.Peek(key); ok {
		return nil, ended
	}
	for _, s := range t.unfinished([]peer.ID{key.peer}) {
		if m := mobileOf(s); m != nil && m.ID() == key.id {
			return m, nil
		}
	}
	return nil, nil
}

// AwaitsResponse implements session.PathHost.
func (t *Table) AwaitsResponse(from peer.ID) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	p := t.peers[from]
	isUnanswered := func(s session.Session) bool {
		id := s.Identity()
		return id.Outbound && !id.Libp2p && id.Instance == 0
	}
	return p != nil && (p.negotiating() != nil || slices.ContainsFunc(p.sessions, isUnanswered))
}

// hasBegunElsewhere reports whether a new session is a copy of one that began on another path.
func (t *Table) hasBegunElsewhere(s session.Session) bool {
	m := mobileOf(s)
	if m == nil || isOutbound(s) {
		return false
	}
	other, ended := t.resumable(sessionKey{s.Identity().Peer, m.ID()})
	return ended != nil || other != nil && !isOutbound(other) // or the node has dialled itself
}

// Moved implements session.PathHost. A session that has no path takes no new work.
func (t *Table) Moved(s session.Session, before session.Identity, cause error) {
	after := s.Identity()
	t.mu.Lock()
	p := t.peers[after.Peer]
	switch {
	case after.Detached && slices.Contains(p.usable, s):
		p.usable = without(p.usable, s)
		p.detached = append(p.detached, s)
	case !after.Detached && slices.Contains(p.detached, s):
		p.detached = without(p.detached, s)
		p.usable = slices.Insert(p.usable, 0, s)
	}
	p.changed.Broadcast()
	t.mu.Unlock()
	t.env.Logger.Debug("moved", "peer", after.Peer, "from", before.Remote, "to", after.Remote, "detached", after.Detached, "cause", cause)
	t.config.OnMoved(s, before, cause)
}

// forgetPaths follows the end of a session.
func (t *Table) forgetPaths(s session.Session, cause error) {
	m, ok := s.(session.Mobile) // one with no id may have had a seeker, before the peer's response
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[s.Identity().Peer]
	if m.ID() != 0 {
		ended := session.ErrForgotten
		switch cause.(type) { //nolint:errorlint // wrapped, it is the end of a relay's session
		case session.KickedError, fault.ClosedError:
			ended = cause
		}
		t.history.ended.Add(sessionKey{p.id, m.ID()}, ended)
	}
	if k := p.seekerOf(m); k != nil {
		k.cancel()
		p.seekers = without(p.seekers, k)
	}
}

// HostChanged says that the host's addresses or routes are different, or that it has slept. Every
// path is probed, and what had failed is tried again at once.
func (t *Table) HostChanged() {
	t.mu.Lock()
	t.hostChangedAt = time.Now()
	for _, p := range t.peers {
		for _, k := range p.seekers {
			k.forgetAttempts()
		}
	}
	sessions := t.unfinished(nil)
	t.mu.Unlock()
	for _, s := range sessions {
		if m, ok := s.(session.Mobile); ok {
			m.HostChanged()
		}
	}
}
