package route

// A socket has one reader for all its peers, so that reader must do nothing slow. It passes an
// established connection's datagrams up itself only if that is quick, and it has nothing else to do.
// Otherwise it posts them to their source's mailbox, which a worker empties. While a source has a
// mailbox, all its datagrams go there, so they stay in order.

import (
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/message"
)

const (
	// A batch of crowdedBatch datagrams shows that the reader is behind.
	crowdedBatch = 8
	// It then shares its work out, unless the other cores have this much waiting for them already.
	boxesPerCore = 4
	// A connection that holds more than quickMemory may be about to copy a large message.
	quickMemory = 1 << 20
)

// A finder is a Sorter that can look a connection up, and do nothing else.
type finder interface {
	Find(m *message.Message) *Conn
}

// Dispatch implements [Dispatcher].
func (p *Port) Dispatch(batch ...*message.Message) {
	r := p.router
	if !p.transport.spec.Datagram || r.sorter != nil && r.finder == nil {
		p.Receive(batch...)
		return
	}
	crowded := len(batch) >= crowdedBatch
	for len(batch) > 0 {
		own := batch[:countAlike(batch)]
		batch = batch[len(own):]
		source := own[0].Context().Source()
		c, established := p.peek(own[0])
		shared := crowded && len(batch) > 0 && r.mail.Open() < boxesPerCore*r.otherCores
		if c != nil && established && r.quickLayers && !shared && !r.mail.Has(p, source) {
			own = p.receiveQuickly(c, own)
		}
		if len(own) == 0 {
			continue
		}
		posted := r.mail.Post(p, own, established)
		if !posted {
			r.dropMany(drop.ReceiverFull, len(own))
		}
	}
}

// countAlike returns how many datagrams, from the first on, have the same two addresses.
func countAlike(batch []*message.Message) int {
	source, destination := batch[0].Context().Source(), batch[0].Context().Destination()
	for i, m := range batch[1:] {
		if ctx := m.Context(); !netaddr.Identical(ctx.Source(), source) || !netaddr.Identical(ctx.Destination(), destination) {
			return i + 1
		}
	}
	return len(batch)
}

// peek is find, as far as that needs no layer and changes nothing. For a flow it gives no
// connection, and says only whether one is established.
func (p *Port) peek(m *message.Message) (c *Conn, established bool) {
	if conns := p.transport.connsFor(m.Context()); len(conns) > 0 {
		return nil, slices.ContainsFunc(conns, func(c *Conn) bool { return c.established.Load() })
	}
	if p.router.finder != nil && (p.ready == nil || p.sorted) {
		c = p.router.finder.Find(m)
	}
	return c, c != nil && c.established.Load()
}

// receiveQuickly gives c the first datagram, and those that follow and are its too, unless that may
// be slow. It returns the rest.
func (p *Port) receiveQuickly(c *Conn, batch []*message.Message) []*message.Message {
	n := 1
	for n < len(batch) && p.router.finder.Find(batch[n]) == c {
		n++
	}
	locked := c.tryLock()
	if !locked {
		return batch
	}
	defer c.Unlock()
	for member := c.group.Load().members; member != nil; member = member.nextMember {
		if member.memory.Used() > quickMemory {
			return batch
		}
	}
	c.deliverAll(batch[:n])
	return batch[n:]
}

// sort is the Sorter's Sort. What has no connection is part of a handshake, or costs as much to refuse.
func (p *Port) sort(m *message.Message) *Conn {
	r := p.router
	if r.finder != nil {
		if c := r.finder.Find(m); c != nil {
			return c
		}
		defer r.turns.take(r.ctx)()
	}
	return r.sorter.Sort(p, m)
}
