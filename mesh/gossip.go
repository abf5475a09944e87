package mesh

// An update is merged into the channel's state, and what was news goes to the other
// neighbours. If an earlier update still waits for a link the two are merged, so a slow
// neighbour's backlog is bounded by the size of the state.

import (
	"bytes"
	"crypto/sha256"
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
	// Merge takes in an update, and returns the part that was news, itself an update,
	// or nothing if there was none. It must not alter update, but may keep or return
	// it. An update that it refuses is not passed on.
	Merge(update []byte) (news []byte, err error)
	// Snapshot returns updates that add up to the whole state, each within
	// [MaxMessageSize]. Equal states should give equal bytes, or every repair sends them.
	Snapshot() [][]byte
	// Empty returns a new state with nothing in it, and no effect on anything else.
	// Updates are merged in one while they wait for a neighbour.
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
	if _, err := c.config.State.Merge(update); err != nil {
		return err
	}
	c.spread(nil, c.envelope, update)
	return nil
}

// An update is a channel's gossip that waits for one link.
type update struct {
	channel  *Channel
	envelope *wire.Frame // the latest, for its hops and unknown fields
	only     []byte
	merged   State // in place of only, once there are two
}

func (u *update) merge(news []byte) error {
	if u.merged == nil {
		merged := u.channel.config.State.Empty()
		if _, err := merged.Merge(u.only); err != nil {
			return err
		}
		u.merged, u.only = merged, nil
	}
	_, err := u.merged.Merge(news)
	return err
}

func (u *update) appendTo(batch []byte) []byte {
	parts := [][]byte{u.only}
	if u.merged != nil {
		parts = nil
		u.channel.try(func() error {
			parts = u.merged.Snapshot()
			return nil
		})
	}
	for _, part := range parts {
		if len(part) > MaxMessageSize {
			u.channel.mesh.drop(wire.ErrTooLarge)
			u.channel.mesh.config.Logger.Error("a State gave an update past mesh.MaxMessageSize", "channel", u.channel.name, "size", len(part))
			continue
		}
		batch = wire.Append(batch, u.envelope.Carrying(part))
	}
	return batch
}

// spread has news wait for every link but from.
func (c *Channel) spread(from *link, envelope *wire.Frame, news []byte) {
	m := c.mesh
	c.spreading.Lock()
	defer c.spreading.Unlock()
	for _, l := range m.neighbours() {
		if l == from {
			continue
		}
		// The waiting update is taken out, so that the user's code runs under no lock of the mesh's.
		m.mu.Lock()
		u := l.updates[c]
		delete(l.updates, c)
		m.mu.Unlock()
		if u == nil {
			u = &update{channel: c, only: news}
		} else {
			c.try(func() error { return u.merge(news) })
		}
		u.envelope = envelope
		m.mu.Lock()
		l.updates[c] = u
		m.mu.Unlock()
		l.queue.Wake()
	}
}

func (m *Mesh) neighbours() []*link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.links))
}

func (m *Mesh) takeGossip(l *link, f *wire.Frame) error {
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
	return c.later(proto.Size(f), func() error {
		news, err := c.config.State.Merge(payload)
		if err == nil && len(news) > 0 {
			c.spread(l, envelope, news)
		}
		return err
	})
}

// relayGossip cannot tell what is news, so it passes on what it has not seen lately.
func (m *Mesh) relayGossip(from *link, f *wire.Frame) error {
	hash := sha256.Sum256(slices.Concat([]byte(f.GetGossip().GetChannel()), []byte{0}, f.GetGossip().GetPayload()))
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.relayed.Add(time.Now(), hash) {
		return errDuplicate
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
