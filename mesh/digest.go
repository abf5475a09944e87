package mesh

// With a neighbour whose hello does not offer Repair, a peer sends the digest of a
// channel's state, and a neighbour whose own differs answers with its whole state.

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/missive/missive/mesh/internal/wire"
)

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

func (m *Mesh) onDigest(l *link, d *wire.Digest) error {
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
	return c.enqueue(len(hash), func() error {
		if c.isTransferring(l) {
			return nil
		}
		parts := c.config.State.Snapshot()
		if bytes.Equal(hash, digest(parts)) {
			return nil
		}
		var frames []*wire.Frame
		for _, part := range c.sendable(parts) {
			frames = append(frames, c.envelope.Carrying(part))
		}
		c.transfer(l, frames)
		return nil
	})
}
