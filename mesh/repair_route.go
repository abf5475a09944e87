package mesh

// A peer that has no state for a channel passes a repair on. An ask searches depth first
// for a holder, and the other steps follow the route that it found. All that the search
// knows is in the frame, so a peer on the way keeps nothing.

import (
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/mesh/internal/delta"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

// maxSearchHops bounds an ask's search. Then the asker gossips its whole state.
const maxSearchHops = 48

func (m *Mesh) onRepair(from *link, f *wire.Frame) error {
	step := f.GetRepair()
	if !from.hasRepair || step.GetStep() == nil {
		return errUnknownFrame
	}
	route, outward := step.GetRoute(), step.GetAsk() != nil || step.GetSignature() != nil
	at := slices.Index(route, m.tag)
	switch {
	case checkBody(step.GetChannel(), nil) != nil || at < 0 || len(route) < 2 || len(route) > maxHops:
		return wire.ErrMalformed
	case outward && at < len(route)-1:
		return m.passOn(route[at+1], f)
	case !outward && at > 0:
		return m.passOn(route[at-1], f)
	}

	c := m.channel(step.GetChannel())
	if c == nil || c.config.State == nil {
		if step.GetAsk() != nil {
			return m.search(f)
		}
		return delta.ErrLost
	}
	l := from
	if outward { // an ask may be on its way back from a dead end
		l = m.repairLink(route[at-1])
	}
	if l == nil {
		return ErrNoRoute
	}
	c.inbox.Pace(from.ctx)
	return c.enqueue(proto.Size(f), func() error {
		switch {
		case step.GetAsk() != nil:
			c.answerAsk(l, step)
		case outward:
			m.drop(c.answerSignature(l, step))
		default:
			m.drop(c.onAnswer(l, step))
		}
		return nil
	})
}

// search takes an ask one hop further.
func (m *Mesh) search(f *wire.Frame) error {
	step, ask := f.GetRepair(), f.GetRepair().GetAsk()
	before := step.GetRoute()[:len(step.GetRoute())-1]
	back := before[len(before)-1]
	untried := slices.DeleteFunc(m.neighbours(), func(l *link) bool {
		return slices.Contains(before, l.exchange.Tag) || slices.Contains(ask.GetDeadEnds(), l.exchange.Tag)
	})
	if len(untried) == 0 && len(before) == 1 {
		return m.passOn(back, step.End().Frame())
	}
	if len(untried) == 0 {
		step.Route = before
		ask.DeadEnds = append(ask.DeadEnds, m.tag)
		return m.passOn(back, f)
	}
	next := untried[rand.N(len(untried))]
	if !next.hasRepair || f.GetHops() >= maxSearchHops {
		answer := step.End()
		answer.Step = &wire.Repair_GossipAll{GossipAll: true}
		return m.passOn(back, answer.Frame())
	}
	step.Route = append(step.Route, next.exchange.Tag)
	next.send(wire.Append(nil, f))
	return nil
}

func (m *Mesh) passOn(to graph.Tag, f *wire.Frame) error {
	l := m.repairLink(to)
	if l == nil {
		return ErrNoRoute
	}
	l.send(wire.Append(nil, f))
	return nil
}

// repairLink returns the link to a neighbour that takes Repair frames, or nil.
func (m *Mesh) repairLink(to graph.Tag) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.links[to]; l != nil && l.hasRepair {
		return l
	}
	return nil
}
