package peers

import (
	"math/bits"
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

func (c *outboxCache) slot(id peer.ID, protocol string, terms *session.Terms) *atomic.Pointer[outbox] {
	const golden = 0x9e3779b97f4a7c15
	slots := *c.slots.Load()
	// An id ends in bytes of a key or a hash, and protocols mostly differ in length or near the end.
	hash := tail(string(id)) ^ bits.RotateLeft64(tail(protocol), 16) ^ uint64(len(protocol))<<48 ^ uint64(terms.Require) ^ uint64(terms.Priority)<<56
	index, _ := bits.Mul64(hash*golden, uint64(len(slots)))
	return &slots[index]
}

func tail(s string) uint64 {
	if len(s) < 8 {
		return 0
	}
	s = s[len(s)-8:]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 | uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func (c *outboxCache) slotOf(o *outbox) *atomic.Pointer[outbox] {
	return c.slot(o.peer, o.key.Protocol, &o.key.Terms)
}

func (c *outboxCache) add(o *outbox, peers int) {
	other := c.slotOf(o).Swap(o)
	if size := len(*c.slots.Load()); other != nil && other != o && size < min(peers*slotsPerPeer, maxSlots) {
		c.reset(2 * size)
	}
}

func (c *outboxCache) remove(o *outbox) { c.slotOf(o).CompareAndSwap(o, nil) }
