// Package addrbook holds the addresses that a node announces, and what it remembers of how to
// reach other peers.
package addrbook

import (
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

const (
	maxPeers   = 16384 // in each cache; pinned peers do not count
	maxLearned = 16    // addresses for each peer
	// The most that an address which a peer claims may have.
	maxAddrBytes, maxAddrParts = 384, 12
)

// A Book remembers how to reach peers. It is safe for concurrent use, under any lock.
type Book struct {
	// Addresses that callers gave have a cache of their own, so that nothing which peers
	// announce can push them out.
	given *lru.Cache[peer.ID, []ma.Multiaddr]

	mu      sync.Mutex
	pinned  map[peer.ID][]ma.Multiaddr // the learned addresses of pinned peers
	learned *lru.Cache[peer.ID, []ma.Multiaddr]
}

// New returns an empty book.
func New() *Book {
	b := &Book{pinned: map[peer.ID][]ma.Multiaddr{}}
	b.learned, _ = lru.New[peer.ID, []ma.Multiaddr](maxPeers) // fails only for a size below 1
	b.given, _ = lru.New[peer.ID, []ma.Multiaddr](maxPeers)
	return b
}

// Learn takes the addresses that a peer has announced on a connection from remote. It keeps
// only those on that same host, so that a peer cannot point us at others.
func (b *Book) Learn(id peer.ID, remote ma.Multiaddr, addrs []ma.Multiaddr) {
	if netaddr.IsRelayed(remote) { // that host is the relay's
		if slices.ContainsFunc(addrs, netaddr.IsRelayed) {
			b.Add(id, []ma.Multiaddr{remote})
		}
		return
	}
	from, _ := netaddr.IP(remote)
	b.Add(id, slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		ip, ok := netaddr.IP(addr)
		return !ok || ip != from || len(addr) > maxAddrParts || len(addr.Bytes()) > maxAddrBytes
	}))
}

// Add puts addrs before the peer's other learned addresses.
func (b *Book) Add(id peer.ID, addrs []ma.Multiaddr) {
	if len(addrs) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	addrs = slices.Concat(addrs, Without(b.learnedOf(id), addrs))
	addrs = addrs[:min(len(addrs), maxLearned)]
	if _, isPinned := b.pinned[id]; isPinned {
		b.pinned[id] = addrs
	} else {
		b.learned.Add(id, addrs)
	}
}

// SetGiven replaces the addresses at which a caller has reached the peer.
func (b *Book) SetGiven(id peer.ID, addrs []ma.Multiaddr) { b.given.Add(id, addrs) }

// Addrs returns the peer's learned addresses, the newest first, and then the given ones.
func (b *Book) Addrs(id peer.ID) []ma.Multiaddr {
	b.mu.Lock()
	defer b.mu.Unlock()
	learned := b.learnedOf(id)
	given, _ := b.given.Get(id)
	return slices.Concat(learned, Without(given, learned))
}

// Pin keeps the peer's learned addresses until Unpin, however many other peers are added.
func (b *Book) Pin(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pinned[id] = b.learnedOf(id)
}

// Unpin returns the peer's addresses to the cache, as its newest entry.
func (b *Book) Unpin(id peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if addrs := b.pinned[id]; addrs != nil {
		b.learned.Add(id, addrs)
	}
	delete(b.pinned, id)
}

func (b *Book) learnedOf(id peer.ID) []ma.Multiaddr {
	addrs, isPinned := b.pinned[id]
	if !isPinned {
		addrs, _ = b.learned.Get(id)
	}
	return addrs
}

// Without returns those of addrs that are not among others.
func Without(addrs, others []ma.Multiaddr) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool { return slices.ContainsFunc(others, addr.Equal) })
}
