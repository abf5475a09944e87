package graph

import (
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// forgetAfter is how long the record of a peer that cannot be reached is kept.
	forgetAfter = time.Hour
	// confirmedFor is how long a neighbour's confirmation of a lost member's record is valid.
	confirmedFor = 5 * time.Second
)

// ErrFull means that there is no room for another peer's record.
var ErrFull = errors.New("member limit")

// A Table holds the latest record of each peer. The members are those that could be
// reached at the last Survey, and the table's owner.
type Table struct {
	// Changed says that a Survey is due. The owner sets it when its links change.
	Changed bool
	// Forgotten counts the records of absent peers that were dropped for lack of room.
	Forgotten uint64

	self    Tag
	entries map[Tag]*entry
	members []*entry // nearest first
	digest  uint64
	surveys uint64
	asked   map[Tag]request
}

type entry struct {
	*Record
	source *Exchange // who gave us the record
	// unconfirmed is set when a member is lost, until a neighbour offers the same record again.
	// Outdated records would otherwise make failed peers members again while a partition heals.
	unconfirmed bool
	// confirmedAt is the time of the first survey after a lost member's record was confirmed.
	// It is zero between the confirmation and that survey.
	confirmedAt time.Time

	// As of the last survey:
	reached     uint64 // that survey's number, if a member
	via         Tag    // the neighbour on a shortest path
	member      bool
	joinedAs    uint64 // the incarnation, now or when last a member
	announced   uint64 // the version, while a member
	absentSince time.Time
	memberSince time.Time // when it first became a member
}

func (e *entry) confirm() {
	e.unconfirmed = false
	e.confirmedAt = time.Time{}
}

// New returns an empty table for the peer with that tag.
func New(self Tag) *Table {
	return &Table{self: self, entries: map[Tag]*entry{}, asked: map[Tag]request{}}
}

// Get returns a peer's record, or nil.
func (t *Table) Get(tag Tag) *Record {
	if e := t.entries[tag]; e != nil {
		return e.Record
	}
	return nil
}

// Put keeps a record that has been checked, unless the table has one as recent. The source is nil
// for the owner's own.
func (t *Table) Put(r *Record, source *Exchange) error {
	switch e := t.entries[r.Tag]; {
	case e == nil && len(t.entries) == MaxRecords && !t.forgetOne(), e != nil && e.ID != r.ID:
		return ErrFull
	case e == nil:
		t.entries[r.Tag] = &entry{Record: r, source: source}
	case e.Version < r.Version:
		e.Record, e.source = r, source
		e.confirm()
	}
	t.Changed = true
	return nil
}

// forgetOne drops the record of the peer that has been absent longest. One that has come
// since the last survey is not yet absent, and may be a member.
func (t *Table) forgetOne() bool {
	var longest *entry
	for _, e := range t.entries {
		if !e.absentSince.IsZero() && (longest == nil || e.absentSince.Before(longest.absentSince)) {
			longest = e
		}
	}
	if longest == nil {
		return false
	}
	delete(t.entries, longest.Tag)
	t.Forgotten++
	return true
}

// Len returns the number of members.
func (t *Table) Len() int { return len(t.members) }

// Members returns the members' records, the owner's first.
func (t *Table) Members() iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		for _, e := range t.members {
			if !yield(e.Record) {
				return
			}
		}
	}
}

// Route returns the neighbour through which a member is nearest.
func (t *Table) Route(to Tag) (via Tag, isMember bool) {
	if e := t.entries[to]; e != nil && e.member {
		return e.via, true
	}
	return 0, false
}

// Tenure returns the time since a peer first became a member, or zero if it never has.
func (t *Table) Tenure(now time.Time, tag Tag) time.Duration {
	if e := t.entries[tag]; e != nil && !e.memberSince.IsZero() {
		return now.Sub(e.memberSince)
	}
	return 0
}

// Linked reports whether both peers say that they are neighbours.
func Linked(a, b *Record) bool {
	return slices.Contains(a.Links, b.Tag) && slices.Contains(b.Links, a.Tag)
}

// Pick returns up to n random records of other peers that can be dialled, have not
// left, and suit.
func (t *Table) Pick(n int, suits func(r *Record, isMember bool) bool) []*Record {
	var all []*Record
	for tag, e := range t.entries {
		if tag != t.self && e.Dialable && !e.Left && suits(e.Record, e.member) {
			all = append(all, e.Record)
		}
	}
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:min(n, len(all))]
}

// A Change is a peer that has become a member, or is one no more.
type Change struct {
	*Record
	Joined    bool
	Restarted bool // it was a member before, or until now, as another incarnation
}

// Survey finds the members anew, given the owner's links, and offers their changed records on
// each link. Records of peers that cannot be reached go no further, unless to say that
// they have left.
func (t *Table) Survey(now time.Time, links []*Exchange) (changes []Change) {
	if blocked := t.search(now, links); blocked {
		for _, x := range links {
			x.Repair()
		}
	}
	t.Changed = false
	t.digest = 0
	for tag, e := range t.entries {
		was := e.member
		e.member = e.reached == t.surveys
		restarted := e.joinedAs != 0 && e.joinedAs != e.Incarnation
		if was && (!e.member || restarted) && tag != t.self {
			changes = append(changes, Change{Record: e.Record, Restarted: restarted})
		}
		if e.member && (!was || restarted) && tag != t.self {
			changes = append(changes, Change{Record: e.Record, Joined: true, Restarted: restarted})
		}
		if e.member || e.Left && e.joinedAs != 0 {
			e.announce(links)
		} else {
			e.announced = 0
		}
		switch {
		case e.member:
			e.joinedAs = e.Incarnation
			e.absentSince = time.Time{}
			if e.memberSince.IsZero() {
				e.memberSince = now
			}
			e.confirm()
			t.digest += tag * (e.Version<<1 | 1)
		case e.absentSince.IsZero():
			e.absentSince = now
			e.unconfirmed = was && e.source == nil // a record that has just come needs no confirming
		case now.Sub(e.absentSince) > forgetAfter:
			delete(t.entries, tag)
		}
		if !e.member && e.joinedAs != 0 && e.confirmedAt.IsZero() {
			e.confirmedAt = now
		}
	}
	t.expireRequests(now)
	return changes
}

func (e *entry) announce(links []*Exchange) {
	if e.announced == e.Version {
		return
	}
	for _, x := range links {
		if x != e.source {
			x.offer.add(e.Tag)
		}
	}
	e.announced = e.Version
	e.source = nil
}

// search is breadth first. The owner's own links count at once, whatever records say.
// It reports whether an unconfirmed record was in its way.
func (t *Table) search(now time.Time, links []*Exchange) (blocked bool) {
	t.surveys++
	t.members = t.members[:0]
	reach := func(e *entry, via Tag) {
		e.reached, e.via = t.surveys, via
		t.members = append(t.members, e)
	}
	open := func(e *entry) bool { return e != nil && e.reached != t.surveys && !e.Left }
	reach(t.entries[t.self], t.self)
	for _, x := range links {
		if e := t.entries[x.Tag]; open(e) && e.Incarnation >= x.Incarnation {
			reach(e, x.Tag)
		}
	}
	for i := 1; i < len(t.members); i++ {
		from := t.members[i]
		for _, tag := range from.Links {
			if e := t.entries[tag]; open(e) && slices.Contains(e.Links, from.Tag) {
				e.unconfirmed = e.unconfirmed || !e.confirmedAt.IsZero() && now.Sub(e.confirmedAt) > confirmedFor
				blocked = blocked || e.unconfirmed
				if !e.unconfirmed {
					reach(e, from.via)
				}
			}
		}
	}
	return blocked
}
