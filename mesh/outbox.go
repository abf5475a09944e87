package mesh

import (
	"slices"

	"github.com/missive/missive/mesh/internal/wire"
)

// maxMarkers bounds an outbox. Only a neighbour that asks much and reads nothing fills one.
const maxMarkers = 256

// An outbox is what one channel has waiting for one link: gossip, which is merged, and
// markers, which are repair frames. Gossip is never merged or reordered across a marker.
type outbox struct {
	channel *Channel
	marked  []marked
	latest  update // follows the last marker
}

// A marked is a marker, with the gossip that precedes it.
type marked struct {
	before update
	marker *wire.Frame
}

// An update is merged gossip. The zero update is none.
type update struct {
	envelope *wire.Frame // the latest, for its hops and unknown fields
	only     []byte
	merged   State // in place of only, once there are two
}

// updateOutbox changes a link's outbox. The caller holds c.spreading.
func (c *Channel) updateOutbox(l *link, change func(*outbox)) {
	// The outbox is taken away meanwhile, so that the user's code runs under no lock of the mesh's.
	m := c.mesh
	m.mu.Lock()
	o := l.outboxes[c]
	delete(l.outboxes, c)
	m.mu.Unlock()
	if o == nil {
		o = &outbox{channel: c}
	}
	change(o)
	m.mu.Lock()
	l.outboxes[c] = o
	m.mu.Unlock()
	l.queue.Wake()
}

func (o *outbox) add(envelope *wire.Frame, changes []byte) {
	u := &o.latest
	if u.envelope == nil {
		u.only = changes
	} else {
		o.channel.try(func() error { return u.merge(o.channel.config.State, changes) })
	}
	u.envelope = envelope
}

func (u *update) merge(like State, changes []byte) error {
	if u.merged == nil {
		merged := like.Empty()
		if _, err := merged.Merge(u.only); err != nil {
			return err
		}
		u.merged, u.only = merged, nil
	}
	_, err := u.merged.Merge(changes)
	return err
}

func (o *outbox) mark(marker *wire.Frame) {
	if len(o.marked) == maxMarkers {
		o.channel.mesh.drop(errQueueFull)
		return
	}
	o.marked = append(o.marked, marked{o.latest, marker})
	o.latest = update{}
}

func (o *outbox) appendTo(batch []byte) []byte {
	for _, m := range o.marked {
		batch = wire.Append(o.appendUpdate(batch, m.before), m.marker)
	}
	return o.appendUpdate(batch, o.latest)
}

func (o *outbox) appendUpdate(batch []byte, u update) []byte {
	var parts [][]byte
	switch {
	case u.merged != nil:
		o.channel.try(func() error {
			parts = u.merged.Snapshot()
			return nil
		})
	case u.envelope != nil:
		parts = [][]byte{u.only}
	}
	for _, part := range o.channel.sendable(parts) {
		batch = wire.Append(batch, u.envelope.Carrying(part))
	}
	return batch
}

// sendable returns the parts that are not too large, and reports the rest.
func (c *Channel) sendable(parts [][]byte) [][]byte {
	return slices.DeleteFunc(slices.Clone(parts), func(part []byte) bool {
		if len(part) <= MaxMessageSize {
			return false
		}
		c.mesh.drop(wire.ErrTooLarge)
		c.mesh.config.Logger.Error("a State gave an update past mesh.MaxMessageSize", "channel", c.name, "size", len(part))
		return true
	})
}
