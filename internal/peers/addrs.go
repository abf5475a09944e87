package peers

// The addresses that the node announces, and those that it remembers of others.

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/netaddr"
	"github.com/missive/missive/internal/session"
)

const (
	maxRemembered = 16384 // peers whose addresses are kept
	maxLearned    = 16    // addresses for each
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
	if len(addrs) > 0 {
		known, _ := t.learned.Get(id)
		addrs = slices.Concat(addrs, without(known, addrs))
		t.learned.Add(id, addrs[:min(len(addrs), maxLearned)])
	}
}

func without(addrs, others []ma.Multiaddr) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool { return slices.ContainsFunc(others, addr.Equal) })
}
