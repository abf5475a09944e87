package mesh

// Repair finds what gossip has missed, in rounds between an asker and a holder:
//
//	asker  ── ask: its hash ──▶  holder
//	       ◀─ its own hash ───           or the end, if they are equal
//	       ── signature ──────▶          unless gossip explains the difference
//	       ◀─ patches ────────
//
// While peers write, two hashes seldom match, though nothing is amiss. So each hash is a
// marker in the link's gossip, as in Chandy and Lamport's snapshots. If nothing was missed,
// the holder's state at its marker is the asker's at its own, merged with the gossip that
// the asker received from the holder between the two.
//
// All but the routing runs on the channel's goroutine.

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/missive/missive/mesh/internal/delta"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

// repair compares the topology and every channel's state with one neighbour. A rising
// count n goes round them all.
func (m *Mesh) repair(n int) {
	if tags := slices.Sorted(maps.Keys(m.links)); len(tags) > 0 {
		m.compare(m.links[tags[n%len(tags)]])
	}
}

func (m *Mesh) compare(l *link) {
	l.exchange.Repair()
	l.queue.Wake()
	for _, c := range m.channels {
		c.compare(l)
	}
}

// compare asks a neighbour for what we lack of its state.
func (c *Channel) compare(l *link) {
	if c.config.State == nil {
		return
	}
	c.mesh.drop(c.enqueue(0, func() error {
		if l.hasRepair {
			c.ask(l)
		} else {
			l.sendDigest(c.name, digest(c.config.State.Snapshot()))
		}
		return nil
	}))
}

func (c *Channel) ask(l *link) {
	r := c.beginRound(l)
	if r == nil {
		return
	}
	if c.isPatching() {
		c.postpone(l, r)
		return
	}
	c.spreading.Lock()
	defer c.spreading.Unlock()
	r.parts = c.config.State.Snapshot()
	c.mark(l, &wire.Repair{
		Channel: c.name, Round: r.id, Route: []graph.Tag{c.mesh.tag, l.exchange.Tag},
		Step: &wire.Repair_Ask{Ask: &wire.Ask{Hash: digest(r.parts)}},
	})
}

// mark queues a step as a marker, in order with the link's gossip. The caller holds c.spreading.
func (c *Channel) mark(l *link, step *wire.Repair) {
	c.updateOutbox(l, func(o *outbox) { o.mark(step.Frame()) })
}

func (c *Channel) answerAsk(l *link, ask *wire.Repair) {
	c.spreading.Lock()
	defer c.spreading.Unlock()
	answer := ask.End()
	if hash := digest(c.config.State.Snapshot()); !bytes.Equal(hash, ask.GetAsk().GetHash()) {
		answer.Step = &wire.Repair_Hash{Hash: hash}
	}
	c.mark(l, answer)
}

// onAnswer acts on a step that has come back to the asker, or says why it is dropped.
func (c *Channel) onAnswer(l *link, answer *wire.Repair) error {
	r := c.round(l)
	if r == nil || r.id != answer.GetRound() || r.phase == postponed {
		return delta.ErrLost
	}
	r.lastReceived = time.Now()
	switch step := answer.GetStep().(type) {
	case *wire.Repair_Hash:
		if r.phase != asking {
			return wire.ErrMalformed
		}
		switch {
		case bytes.Equal(digest(c.withGossip(r)), step.Hash):
			c.endRound(l)
		case c.isPatching():
			c.postpone(l, r)
		default: // a new snapshot, since other rounds may have brought much
			c.sendSignature(l, r, answer.GetRoute(), c.config.State.Snapshot(), false)
		}
		return nil
	case *wire.Repair_Patch:
		return c.onPatch(l, r, step.Patch)
	}
	c.endRound(l)
	return c.answerDigest(l, nil)
}

// withGossip returns the state that the holder has, if nothing was missed.
func (c *Channel) withGossip(r *round) [][]byte {
	parts := r.parts
	if len(r.gossip) > 0 {
		c.try(func() error {
			state := c.config.State.Empty()
			for _, update := range slices.Concat(r.parts, r.gossip) {
				_, _ = state.Merge(update) // a refusal was counted when the update came
			}
			parts = state.Snapshot()
			return nil
		})
	}
	return parts
}

func (c *Channel) sendSignature(l *link, r *round, route []graph.Tag, parts [][]byte, inReturn bool) {
	r.phase = patching
	r.parts, r.gossip = nil, nil
	r.basis = delta.NewBasis(parts)
	signature := r.basis.Signature(r.id)
	signature.InReturn = inReturn
	step := &wire.Repair{Channel: c.name, Round: r.id, Route: route, Step: &wire.Repair_Signature{Signature: signature}}
	if !l.send(wire.Append(nil, step.Frame())) {
		c.endRound(l)
	}
}

// answerSignature sends patches, and asks in return for what the asker has and we lack.
func (c *Channel) answerSignature(l *link, asked *wire.Repair) error {
	if c.isTransferring(l) { // the asker's next round will do
		l.send(wire.Append(nil, asked.End().Frame()))
		return nil
	}
	parts := c.sendable(c.config.State.Snapshot())
	patches, lacking, err := delta.Diff(parts, asked.GetSignature(), asked.GetRound())
	if err != nil {
		return err
	}
	frames := make([]*wire.Frame, len(patches))
	for i, patch := range patches {
		frames[i] = asked.Patching(patch).Frame()
	}
	c.transfer(l, frames)
	if !lacking || asked.GetSignature().GetInReturn() {
		return nil
	}
	r := c.beginRound(l)
	if r == nil {
		return nil
	}
	if c.isPatching() {
		c.postpone(l, r)
		return nil
	}
	back := slices.Clone(asked.GetRoute())
	slices.Reverse(back)
	c.sendSignature(l, r, back, parts, true)
	return nil
}

func (c *Channel) onPatch(l *link, r *round, patch *wire.Patch) error {
	if r.phase == asking { // there is nothing to repair
		c.endRound(l)
		return nil
	}
	parts, err := r.basis.Apply(patch)
	// A postponed round will give its neighbour what that lacks, so a large state is
	// not gossiped to it as well.
	large := patch.GetNumber() > 0 || !patch.GetLast()
	skip := func(to *link) bool {
		r := c.round(to)
		return to == l || large && r != nil && r.phase == postponed
	}
	for _, part := range parts {
		c.try(func() error { return c.merge(c.envelope, part, skip) })
	}
	if err != nil || patch.GetLast() {
		c.endRound(l)
		for _, other := range c.mesh.neighbours() {
			c.resume(other)
		}
	}
	return err
}

// isTransferring reports whether a state or its patches wait for a link. One at a time may.
func (c *Channel) isTransferring(l *link) bool {
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	return l.transfers[c] != nil
}

func (c *Channel) transfer(l *link, frames []*wire.Frame) {
	if len(frames) == 0 {
		return
	}
	c.mesh.mu.Lock()
	defer c.mesh.mu.Unlock()
	l.transfers[c] = frames
	l.queue.Wake()
}
