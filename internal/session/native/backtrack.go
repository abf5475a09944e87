package native

// A channel with an optional layer keeps what it sends until the peer accepts it. If the peer
// lacks the layer, it discards all of that, and the channel opens again without and resends.

import (
	"errors"
	"slices"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
)

const (
	maxReplayBytes = 1 << 20
	replayOverhead = 256 // for each record
)

var errBacktracked = errors.New("opened again without a layer")

// A replayLog is the last records that a channel has sent.
type replayLog struct {
	records []*message.Message
	bytes   int
}

func (l *replayLog) full() bool { return l != nil && l.bytes > maxReplayBytes }

// add keeps m. A reliable sender waits while the log is full; another loses its oldest.
func (l *replayLog) add(m *message.Message, reliable bool) {
	l.records = append(l.records, m)
	l.bytes += m.Len() + replayOverhead
	for !reliable && l.full() {
		l.bytes -= l.records[0].Len() + replayOverhead
		l.records = l.records[1:]
	}
}

// backtrack reports whether the peer's reset named an optional layer, and the channel is open again.
func (c *channel) backtrack(r *pb.Reset, offer session.Offer) bool {
	s, oldChain, oldID, layer := c.s, c.hop.Chain(), c.id, r.GetDetail()
	if r.GetReason() != pb.Reset_LAYER || c.replay == nil || !slices.Contains(layerNames(oldChain.Steps()), layer) {
		return false
	}
	if !slices.Contains(s.lacking, layer) {
		s.lacking = append(s.lacking, layer)
	}
	err := s.open(c.self, c.kind, offer, c.terms)
	if err != nil {
		return false
	}
	oldChain.Close(errBacktracked)
	delete(s.channels, oldID)
	first := c.sent - uint64(len(c.replay.records))
	c.acked = first
	for i, m := range c.replay.records {
		if err := c.down(m.Clone(), first+uint64(i)+1); err != nil {
			s.hop.Fail(err)
		}
	}
	return true
}
