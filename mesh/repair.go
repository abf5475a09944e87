package mesh

// Repair finds what gossip has missed. A peer sends the digest of a channel's state,
// and a neighbour whose own differs answers with its whole state.

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/missive/missive/mesh/internal/wire"
)

// repair compares all that we hold with the neighbour whose turn it is.
func (m *Mesh) repair(turn int) {
	if tags := slices.Sorted(maps.Keys(m.links)); len(tags) > 0 {
		m.compare(m.links[tags[turn%len(tags)]])
	}
}

func (m *Mesh) compare(l *link) {
	l.exchange.Repair()
	l.queue.Wake()
	for _, c := range m.channels {
		c.compare(l)
	}
}

// digest does not depend on the order of the parts.
func digest(parts [][]byte) []byte {
	sums := make([][]byte, len(parts))
	for i, part := range parts {
		sum := sha256.Sum256(part)
		sums[i] = sum[:]
	}
	slices.SortFunc(sums, bytes.Compare)
	sum := sha256.Sum256(slices.Concat(sums...))
	return sum[:]
}

func (l *link) sendDigest(channel string, hash []byte) {
	l.send(wire.Append(nil, &wire.Frame{Kind: &wire.Frame_Digest{Digest: &wire.Digest{Channel: channel, Hash: hash}}}))
}

// compare asks a neighbour for its state, if that differs from ours.
func (c *Channel) compare(l *link) {
	if c.config.State != nil {
		c.mesh.drop(c.later(0, func() error {
			l.sendDigest(c.name, digest(c.config.State.Snapshot()))
			return nil
		}))
	}
}

func (m *Mesh) takeDigest(l *link, d *wire.Digest) error {
	if err := checkBody(d.GetChannel(), nil); err != nil {
		return err
	}
	if c := m.channel(d.GetChannel()); c != nil && c.config.State != nil {
		return c.answerDigest(l, d.GetHash())
	}
	if len(d.GetHash()) > 0 { // peers beyond us may have a use for it
		l.sendDigest(d.GetChannel(), nil)
	}
	return nil
}

// answerDigest sends a neighbour our state, unless that has this hash or is on its way.
func (c *Channel) answerDigest(l *link, hash []byte) error {
	if c.config.State == nil {
		return nil
	}
	return c.later(len(hash), func() error {
		parts := c.config.State.Snapshot()
		if len(parts) == 0 || bytes.Equal(hash, digest(parts)) {
			return nil
		}
		c.mesh.mu.Lock()
		defer c.mesh.mu.Unlock()
		if l.snapshots[c] == nil {
			l.snapshots[c] = parts
			l.queue.Wake()
		}
		return nil
	})
}
