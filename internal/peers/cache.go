package peers

import (
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
)

// The cache doubles when two outboxes in use collide, up to slotsPerPeer for each peer.
const minSlots, slotsPerPeer, maxSlots = 16, 64, 1 << 16

// An outboxCache spares each Send the table's lock and maps. It is direct-mapped, and safe for
// concurrent use.
type outboxCache struct {
	slots atomic.Pointer[cacheSlots]
}

// cacheSlots has a power of two of them.
type cacheSlots []atomic.Pointer[outbox]

func (c *outboxCache) reset(size int) { c.slots.Store(new(make(cacheSlots, size))) }

// slot is small enough to be inlined. An id ends in bytes of a key or a hash.
func (c *outboxCache) slot(id peer.ID, protocol string, variant uint) *atomic.Pointer[outbox] {
	slots := *c.slots.Load()
	return &slots[(pairAt(string(id), 2)+pairAt(protocol, 4)+uint(len(protocol))*7+variant)&uint(len(slots)-1)]
}

// pairAt returns two bytes of s, from so far before its end.
func pairAt(s string, back int) uint {
	if len(s) < back {
		return 0
	}
	return uint(s[len(s)-back]) | uint(s[len(s)-back+1])<<8
}

// variantOf hashes terms. Only the default ones give zero.
func variantOf(terms *session.Terms) uint {
	if *terms == (session.Terms{Require: session.Default}) {
		return 0
	}
	return uint(terms.Require^terms.Prefer)*6 + uint(terms.Priority)*16 | 1
}

func (c *outboxCache) slotOf(o *outbox) *atomic.Pointer[outbox] {
	return c.slot(o.peer, o.key.Protocol, o.variant)
}

func (c *outboxCache) add(o *outbox, peers int) {
	other := c.slotOf(o).Swap(o)
	if size := len(*c.slots.Load()); other != nil && other != o && size < min(peers*slotsPerPeer, maxSlots) {
		c.reset(2 * size)
	}
}

func (c *outboxCache) remove(o *outbox) { c.slotOf(o).CompareAndSwap(o, nil) }
