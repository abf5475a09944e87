package mesh

// To accept each letter once, a peer keeps the numbers that it has had from each origin. It
// has room for all members. When it must forget a peer that has gone, it keeps that peer's
// incarnation, and refuses what it can no longer tell from a repeat.

import (
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/seen"
	"github.com/missive/missive/mesh/internal/wire"
)

// maxOrigins is more than there can be members, so that one to forget is soon found.
const maxOrigins, originMarks = graph.MaxRecords + 1024, 16384

type letterKind int

const (
	unicast letterKind = iota
	broadcast
)

// An origin is what we have had from one peer.
type origin struct {
	numbers [2]seen.Numbers // by letterKind
	record  *graph.Record   // which outlasts the table's, or nil
}

type origins struct {
	limit int
	known *simplelru.LRU[peer.ID, *origin]
	// marks has the latest incarnation of those forgotten, by tag modulo originMarks.
	marks map[graph.Tag]uint64
}

func newOrigins() origins {
	known, _ := simplelru.NewLRU[peer.ID, *origin](math.MaxInt, nil) // fails only for a size below 1
	return origins{limit: maxOrigins, known: known, marks: map[graph.Tag]uint64{}}
}

// keep stores an origin's latest record.
func (s *origins) keep(r *graph.Record) {
	if o, ok := s.known.Peek(r.ID); ok && (o.record == nil || o.record.Version < r.Version) {
		o.record = r
	}
}

// restoreLaterRecord gives the table back a record that is later than r, if it has forgotten one. The
// author's clock has gone back, and its letters are refused until it sees that record and
// supersedes it.
func (m *Mesh) restoreLaterRecord(r *graph.Record) {
	if o, ok := m.origins.known.Peek(r.ID); ok && o.record != nil && o.record.Incarnation > r.Incarnation && m.table.Get(r.Tag) == nil {
		m.drop(m.table.Put(o.record, nil))
	}
}

// checkNew says why a broadcast is not new, if that can be told before its signature is checked.
func (m *Mesh) checkNew(author peer.ID, letter *wire.Letter) error {
	if author == m.node.ID() {
		return seen.ErrDuplicate
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if o, ok := m.origins.known.Peek(author); ok {
		return o.numbers[broadcast].Check(letter.GetIncarnation(), letter.GetNumber())
	}
	return nil
}

// markSeen records a letter's number, or says why it is not new.
func (m *Mesh) markSeen(author peer.ID, kind letterKind, letter *wire.Letter) error {
	tag, incarnation := graph.TagOf(author), letter.GetIncarnation()
	record := m.table.Get(tag)
	if record != nil && record.Incarnation > incarnation { // it has restarted since
		return seen.ErrTooLate
	}
	o, ok := m.origins.known.Get(author)
	if !ok {
		if mark, marked := m.origins.marks[tag%originMarks]; marked && incarnation <= mark && !m.isMember(author) {
			return seen.ErrTooLate
		}
		m.makeRoomForOrigin()
		o = new(origin)
		m.origins.known.Add(author, o)
	}
	if record != nil {
		m.origins.keep(record)
	}
	return o.numbers[kind].Add(incarnation, letter.GetNumber())
}

// makeRoomForOrigin forgets the least recently used origin that is not a member.
func (m *Mesh) makeRoomForOrigin() {
	s := &m.origins
	for s.known.Len() >= s.limit {
		id, o, _ := s.known.RemoveOldest()
		if m.isMember(id) {
			s.known.Add(id, o)
			continue
		}
		slot := graph.TagOf(id) % originMarks
		s.marks[slot] = max(s.marks[slot], o.numbers[unicast].Incarnation(), o.numbers[broadcast].Incarnation())
		m.drop(errOriginLimit)
	}
}
