package peers

import (
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
)

type outboxKey struct {
	peer peer.ID
	session.Key
}

// An outbox is where the messages to one peer, on one protocol and terms, go. It holds
// the channel that takes them now. The table's lock guards what is not atomic.
type outbox struct {
	key    outboxKey
	sender atomic.Pointer[session.Sender]
	// former is a channel that was replaced before it had drained.
	former *session.Sender
	// doubted is set while the next Send has something to report.
	doubted atomic.Bool
	users   int
}

// quick returns the outbox's channel, if it has one.
func (t *Table) quick(id peer.ID, key *session.Key) (*outbox, *session.Sender) {
	o := t.latest.Load()
	if o == nil || o.key.peer != id || o.key.Protocol != key.Protocol || o.key.Terms != key.Terms {
		t.mu.RLock()
		o = t.outboxes[outboxKey{id, *key}]
		t.mu.RUnlock()
		if o == nil {
			return nil, nil
		}
		t.latest.Store(o)
	}
	return o, o.sender.Load()
}

// holdOutbox returns the outbox for key, which lasts until releaseOutbox and while it has a channel.
func (t *Table) holdOutbox(p *record, key session.Key) *outbox {
	o := t.outboxes[outboxKey{p.id, key}]
	if o == nil {
		o = &outbox{key: outboxKey{p.id, key}}
		o.doubted.Store(t.doubts.pending(p.id, key.Protocol))
		t.outboxes[o.key] = o
		if p.outboxes == nil {
			p.outboxes = map[string][]*outbox{}
		}
		p.outboxes[key.Protocol] = append(p.outboxes[key.Protocol], o)
	}
	o.users++
	t.latest.Store(o)
	return o
}

func (t *Table) releaseOutbox(p *record, o *outbox) {
	o.users--
	t.pruneOutbox(p, o)
}

func (t *Table) pruneOutbox(p *record, o *outbox) {
	if o.users > 0 || o.sender.Load() != nil || o.former != nil {
		return
	}
	delete(t.outboxes, o.key)
	protocol := o.key.Protocol
	p.outboxes[protocol] = slices.DeleteFunc(p.outboxes[protocol], func(other *outbox) bool { return other == o })
	if len(p.outboxes[protocol]) == 0 {
		delete(p.outboxes, protocol)
	}
}

// replace makes the outbox's next message go to another channel, once this one has drained.
func (o *outbox) replace() {
	if sender := o.sender.Swap(nil); sender != nil {
		o.former = sender
	}
}

// Ended implements session.Host.
func (t *Table) Ended(id peer.ID, key session.Key, c session.Sender) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.outboxes[outboxKey{id, key}]
	if o == nil {
		return
	}
	if sender := o.sender.Load(); sender != nil && *sender == c {
		o.sender.Store(nil)
	}
	if o.former != nil && *o.former == c {
		o.former = nil
	}
	t.pruneOutbox(t.peers[id], o)
}
