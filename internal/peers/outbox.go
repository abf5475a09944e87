package peers

import (
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
)

// An outbox is where the messages to one peer, with one protocol and the same terms, go. It holds
// the channel that takes them now. The table's lock guards what is not atomic.
type outbox struct {
	// What a Send reads comes first, to share a cache line.
	sender atomic.Pointer[session.Sender]
	// doubted is set while the next Send has something to report.
	doubted atomic.Bool
	variant uint32 // see variantOf
	peer    peer.ID
	key     session.Key

	// former is a channel that was replaced before it had drained.
	former *session.Sender
	holds  int
}

// outbox returns the outbox for key, or nil. The record may be nil.
func (p *record) outbox(key *session.Key) *outbox {
	if p == nil {
		return nil
	}
	for _, o := range p.outboxes[key.Protocol] {
		if o.key.Terms == key.Terms {
			return o
		}
	}
	return nil
}

// lookUp returns an outbox and its channel. Either may be nil. It is called without the lock,
// and takes none if the outbox is in the cache.
func (t *Table) lookUp(id peer.ID, protocol string, terms *session.Terms) (*outbox, *session.Sender) {
	o := t.cache.slot(hashOf(id, protocol) + variantOf(terms)).Load()
	if o == nil || o.peer != id || o.key.Protocol != protocol || o.key.Terms != *terms {
		o = t.fetch(id, &session.Key{Protocol: protocol, Terms: *terms})
	}
	if o == nil {
		return nil, nil
	}
	return o, o.sender.Load()
}

// fetch finds an outbox in the table, and caches it.
func (t *Table) fetch(id peer.ID, key *session.Key) *outbox {
	t.mu.RLock()
	defer t.mu.RUnlock()
	o := t.peers[id].outbox(key)
	if o != nil {
		t.cache.add(o, len(t.peers))
	}
	return o
}

// holdOutbox returns the outbox for key, which lasts until releaseOutbox and while it has a channel.
func (t *Table) holdOutbox(p *record, key session.Key) *outbox {
	o := p.outbox(&key)
	if o == nil {
		o = &outbox{peer: p.id, key: key, variant: variantOf(&key.Terms)}
		o.doubted.Store(t.doubts.FailsSend(p.id, key.Protocol))
		if p.outboxes == nil {
			p.outboxes = map[string][]*outbox{}
		}
		p.outboxes[key.Protocol] = append(p.outboxes[key.Protocol], o)
	}
	o.holds++
	return o
}

func (t *Table) releaseOutbox(p *record, o *outbox) {
	o.holds--
	t.pruneOutbox(p, o)
}

func (t *Table) pruneOutbox(p *record, o *outbox) {
	if o.holds > 0 || o.sender.Load() != nil || o.former != nil {
		return
	}
	t.cache.remove(o)
	protocol := o.key.Protocol
	p.outboxes[protocol] = without(p.outboxes[protocol], o)
	if len(p.outboxes[protocol]) == 0 {
		delete(p.outboxes, protocol)
	}
}

// replace makes the outbox's next message go to another channel, once this one has drained.
func (o *outbox) replace() {
	sender := o.sender.Swap(nil)
	if sender != nil {
		o.former = sender
	}
}

func (t *Table) replaceOutboxes(p *record) {
	for _, outboxes := range p.outboxes {
		for _, o := range outboxes {
			o.replace()
			t.cache.remove(o)
		}
	}
}

// Ended implements session.Host.
func (t *Table) Ended(id peer.ID, key session.Key, c session.Sender) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peers[id]
	o := p.outbox(&key)
	if o == nil {
		return
	}
	if sender := o.sender.Load(); sender != nil && *sender == c {
		o.sender.Store(nil)
	}
	if o.former != nil && *o.former == c {
		o.former = nil
	}
	t.pruneOutbox(p, o)
}
