package native

// Small one-way messages that come in a burst share a bundle, so that the layers below are
// called once for many. The first of a burst leaves alone, and waits for nothing.

import (
	"context"
	"sync"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
)

// bundleSize is for a channel whose chunks are small.
const bundleSize = 8 << 10

// A burst has a lock of its own, so that a caller goes on while the connection is being written.
// That lock is taken after the connection's.
type burst struct {
	mu     sync.Mutex
	bundle record.Bundle // the channel's last record, which counts as sent already
}

func (h senderHandle) Send(ctx context.Context, data []byte, opts session.PerMessage) error {
	if b := &h.c.burst; len(data) <= record.MaxBundled && opts.Values == (message.Values{}) {
		b.mu.Lock()
		bundled := b.bundle.Add(data)
		b.mu.Unlock()
		if bundled {
			return nil
		}
	}
	return h.c.send(ctx, data, opts)
}

func (b *burst) begin(data []byte, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bundle = record.NewBundle(size)
	b.bundle.Add(data)
}

func (b *burst) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bundle.Close()
}

// take returns the bundle, which the caller must free.
func (b *burst) take() record.Bundle {
	b.mu.Lock()
	defer b.mu.Unlock()
	bundle := b.bundle
	b.bundle = record.Bundle{}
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
	c.out.SetData(bundle.Bytes())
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
