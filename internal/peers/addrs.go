package peers

// The addresses that the node announces, and those that it remembers of others.

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
)

const (
	maxRemembered = 16384 // peers in each table of addresses, besides those that are connected
	maxLearned    = 16    // learned addresses for each
	// The most that an address on a peer's word may have.
	maxAddrBytes, maxAddrParts = 384, 12
)

// Addrs implements session.Host.
func (t *Table) Addrs() []ma.Multiaddr { return *t.addrs.Load() }

// SetAddrs replaces the addresses that the node announces.
func (t *Table) SetAddrs(addrs []ma.Multiaddr) {
	t.announcing.Lock()
	defer t.announcing.Unlock()
	t.own = addrs
	t.addrs.Store(new(slices.Concat(t.own, t.relayed)))
}

// SetRelayedAddrs replaces the addresses through relays, which follow those of SetAddrs.
func (t *Table) SetRelayedAddrs(addrs []ma.Multiaddr) {
	t.announcing.Lock()
	defer t.announcing.Unlock()
	t.relayed = addrs
	t.addrs.Store(new(slices.Concat(t.own, t.relayed)))
}

// Learn implements session.Host. It keeps only addresses on the host that the peer
// is speaking from, so that a peer cannot point us at others.
func (t *Table) Learn(s session.Session, addrs []ma.Multiaddr) {
	id := s.Identity()
	if netaddr.IsRelayed(id.Remote) { // that host is the relay's
		if slices.ContainsFunc(addrs, netaddr.IsRelayed) {
			t.remember(id.Peer, []ma.Multiaddr{id.Remote})
		}
		return
	}
	from, _ := netaddr.IP(id.Remote)
	t.remember(id.Peer, slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		ip, ok := netaddr.IP(addr)
		return !ok || ip != from || len(addr) > maxAddrParts || len(addr.Bytes()) > maxAddrBytes
	}))
}

// remember puts addrs before those already known of the peer.
func (t *Table) remember(id peer.ID, addrs []ma.Multiaddr) {
	if len(addrs) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	addrs = slices.Concat(addrs, without(t.learnedOf(id), addrs))
	addrs = addrs[:min(len(addrs), maxLearned)]
	if p := t.peers[id]; p != nil {
		p.learned = addrs
	} else {
		t.learned.Add(id, addrs)
	}
}

// rememberGiven keeps the addresses at which a caller has reached a peer. They have a table of
// their own, so nothing that peers announce can push them out.
func (t *Table) rememberGiven(id peer.ID, addrs []ma.Multiaddr) { t.given.Add(id, addrs) }

// learnedOf needs the lock. A peer's record holds its addresses, so that none is forgotten
// while the peer is connected.
func (t *Table) learnedOf(id peer.ID) []ma.Multiaddr {
	if p := t.peers[id]; p != nil && p.learned != nil {
		return p.learned
	}
	addrs, _ := t.learned.Get(id)
	return addrs
}

// shelve keeps the addresses of a record that is being deleted, as the newest.
func (t *Table) shelve(p *record) {
	if p.learned != nil {
		t.learned.Add(p.id, p.learned)
	}
}

// addrsOf returns all that is remembered of where a peer is.
func (t *Table) addrsOf(id peer.ID) []ma.Multiaddr {
	t.mu.RLock()
	defer t.mu.RUnlock()
	learned := t.learnedOf(id)
	given, _ := t.given.Get(id)
	return slices.Concat(learned, without(given, learned))
}

func without(addrs, others []ma.Multiaddr) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool { return slices.ContainsFunc(others, addr.Equal) })
}
