package mesh

// An update is merged into the channel's state, and the part that was new goes to the other
// neighbours. If an earlier update still waits for a link the two are merged, so a slow
// neighbour's backlog is bounded by the size of the state.

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/mesh/internal/wire"
)

// A State is data that every peer on a channel comes to share. Merging must give the
// same result whatever the order, and however often an update comes. Its methods may be
// called concurrently, and must not call the channel's Gossip.
type State interface {
	// Merge takes in an update, and returns the part that was new, itself an update,
	// or nothing if there was none. It must not alter update, but may keep or return
	// it. An update that it refuses is not passed on.
	Merge(update []byte) (changes []byte, err error)
	// Snapshot returns updates that add up to the whole state, each within
	// [MaxMessageSize]. Equal states should give equal bytes, and states that differ
	// little should give bytes that differ little, since repair sends the difference.
	Snapshot() [][]byte
	// Empty returns a new state with nothing in it, and no effect on anything else.
	// Updates are merged in one while they wait for a neighbour, and to check a repair.
	Empty() State
}

// Gossip merges a copy of update into the channel's state, and spreads it. It never
// waits for the network. Peers that are away get it when they are back.
func (c *Channel) Gossip(update []byte) error {
	if c.config.State == nil {
		return fmt.Errorf("channel %q has no State to gossip", c.name)
	}
	if err := c.check(update); err != nil {
		return err
	}
	update = bytes.Clone(update)
	c.spreading.Lock()
	defer c.spreading.Unlock()
	if _, err := c.config.State.Merge(update); err != nil {
		return err
	}
	c.spread(c.envelope, update, func(*link) bool { return false })
	return nil
}

// merge takes in an update that came by a link, and spreads the part that was new.
func (c *Channel) merge(envelope *wire.Frame, update []byte, skip func(*link) bool) error {
	changes, err := c.config.State.Merge(update)
	if err != nil || len(changes) == 0 {
		return err
	}
	c.spreading.Lock()
	defer c.spreading.Unlock()
	c.spread(envelope, changes, skip)
	return nil
}

// spread adds changes to the outbox of every link that is not skipped. The caller holds c.spreading.
func (c *Channel) spread(envelope *wire.Frame, changes []byte, skip func(*link) bool) {
	for _, l := range c.mesh.neighbours() {
		if !skip(l) {
			c.updateOutbox(l, func(o *outbox) { o.add(envelope, changes) })
		}
	}
}

func (m *Mesh) neighbours() []*link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.links))
}

func (m *Mesh) onGossip(l *link, f *wire.Frame) error {
	name, payload := f.GetGossip().GetChannel(), f.GetGossip().GetPayload()
	if err := checkBody(name, payload); err != nil {
		return err
	}
	c := m.channel(name)
	if c == nil || c.config.State == nil {
		return m.relayGossip(l, f)
	}
	envelope := f.Carrying(nil)
	c.inbox.Pace(l.ctx)
	return c.enqueue(proto.Size(f), func() error {
		if r := c.round(l); r != nil {
			r.keepGossip(payload)
		}
		return c.merge(envelope, payload, func(to *link) bool { return to == l })
	})
}

// relayGossip is for a channel that has no state here, and so no way to tell what is new.
// It passes on what it has not seen lately.
func (m *Mesh) relayGossip(from *link, f *wire.Frame) error {
	hash := sha256.Sum256(slices.Concat([]byte(f.GetGossip().GetChannel()), []byte{0}, f.GetGossip().GetPayload()))
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.relayed.Add(time.Now(), binary.BigEndian.Uint64(hash[:])); err != nil {
		return err
	}
	m.flood(from, wire.Append(nil, f))
	return nil
}

func checkBody(channel string, payload []byte) error {
	if checkName("channel", channel) != nil {
		return wire.ErrMalformed
	}
	if len(payload) > MaxMessageSize {
		return wire.ErrTooLarge
	}
	return nil
}
