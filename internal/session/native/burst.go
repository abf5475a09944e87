package native

// Small one-way messages that come in a burst share a bundle, so that the layers below are
// called once for many. The first of a burst leaves alone, and waits for nothing.

import (
	"sync"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
)

// A burst has a lock of its own, so that a caller goes on while the connection is being written.
// That lock is taken after the connection's.
type burst struct {
	mu     sync.Mutex
	bundle record.Bundle // the channel's last record, which counts as sent already
	isOpen bool          // more may be added to it
}

// add reports whether the bundle took data. It does not need the connection's lock.
func (b *burst) add(data []byte) bool {
	b.mu.Lock()
	added := b.isOpen && b.bundle.Add(data)
	b.mu.Unlock()
	return added
}

func (b *burst) begin(data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bundle = record.NewBundle()
	b.bundle.Add(data)
	b.isOpen = true
}

func (b *burst) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isOpen = false
}

// take returns the bundle, which the caller must free, or nil.
func (b *burst) take() record.Bundle {
	b.mu.Lock()
	defer b.mu.Unlock()
	bundle := b.bundle
	b.bundle = nil
	b.isOpen = false
	return bundle
}

// mayBundle reports whether a message could not tell that it shared a record: it waits for those
// before it anyway, has no options of its own, and no layer of the user's looks at it.
func (c *sender) mayBundle(opts session.PerMessage) bool {
	return c.terms.Require.Has(message.Reliable|message.Ordered) && opts == session.PerMessage{} && !hasCustomLayers(c.terms)
}

// sendBundle must come before any other record is pushed.
func (c *sender) sendBundle() {
	if !c.bundling {
		return
	}
	c.bundling = false
	bundle := c.burst.take()
	defer bundle.Free()
	c.out.SetData(bundle)
	c.out.Context().SetValues(message.Values{})
	if err := c.down(&c.out, c.sent); err != nil {
		c.hop.Fail(err)
	}
}

// wake follows each change of the channel's state, and of the session's. So the next Send looks at those.
func (c *sender) wake() {
	c.burst.close()
	c.channel.wake()
}
