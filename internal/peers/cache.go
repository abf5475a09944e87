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

func (c *outboxCache) slot(hash uint32) *atomic.Pointer[outbox] {
	slots := *c.slots.Load()
	return &slots[hash&uint32(len(slots)-1)]
}

// hashOf is short enough to be inlined. An id ends in bytes of a key or a hash.
func hashOf(id peer.ID, protocol string) uint32 {
	if len(id) < 2 || len(protocol) == 0 {
		return 0
	}
	return uint32(id[len(id)-1]) + uint32(id[len(id)-2])<<8 + uint32(protocol[len(protocol)/2])<<2 + uint32(protocol[len(protocol)-1]) + uint32(len(protocol))*7
}

// variantOf hashes terms. Only the default ones give zero.
func variantOf(terms *session.Terms) uint32 {
	if *terms == (session.Terms{Require: session.Default}) {
		return 0
	}
	return uint32(terms.Require^terms.Prefer)*6 + uint32(terms.Priority)*16 | 1
}

func (c *outboxCache) slotOf(o *outbox) *atomic.Pointer[outbox] {
	return c.slot(hashOf(o.peer, o.key.Protocol) + o.variant)
}

func (c *outboxCache) add(o *outbox, peers int) {
	other := c.slotOf(o).Swap(o)
	if size := len(*c.slots.Load()); other != nil && other != o && size < min(peers*slotsPerPeer, maxSlots) {
		c.reset(2 * size)
	}
}

func (c *outboxCache) remove(o *outbox) { c.slotOf(o).CompareAndSwap(o, nil) }
