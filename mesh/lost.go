package mesh

// A peer that vanished may have crashed or may be beyond a partition, and only a dial can
// tell. One that fails costs as much as minutes of idleness. So each lost peer is dialled
// for a minute, and then they all share one search, which slows as they grow unlikely.

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/missive/missive/mesh/internal/graph"
)

const (
	// A peer that we lost is a contact for a day, unless it is a member after a minute.
	maxLost, lostFor, provenAfter = 64, 24 * time.Hour, time.Minute
	searchers                     = 3

	// A peer that we had dialled is known to be within our reach, and so stands higher.
	dialledStanding           = 2 * time.Minute
	maxStanding, maxSearchGap = 10 * time.Minute, 15 * time.Minute
)

// remember makes a contact of a peer that may have been cut off.
func (m *Mesh) remember(now time.Time, r *graph.Record, dialled bool) {
	if m.config.NoDiscovery || r == nil || r.Left || !r.Dialable {
		return
	}
	c := m.dialer.contacts[r.ID]
	if c == nil {
		c = new(contact)
		m.dialer.contacts[r.ID] = c
	}
	if c.seed {
		return
	}
	standing := m.table.Standing(now, r.Tag) + time.Second
	if dialled {
		standing += dialledStanding
	}
	c.addr, c.lostAt, c.standing = addrOf(r), now, max(c.standing, standing)
	m.trimContacts()
}

// trimContacts gives up the lost peer of least standing, so that a run of visitors cannot
// make us forget the far side of a partition.
func (m *Mesh) trimContacts() {
	lost := slices.DeleteFunc(slices.Collect(maps.Values(m.dialer.contacts)), func(c *contact) bool { return c.seed })
	if len(lost) > maxLost {
		least := slices.MinFunc(lost, func(a, b *contact) int { return cmp.Compare(a.standing, b.standing) })
		delete(m.dialer.contacts, least.addr.ID())
		m.drop(errContactLimit)
	}
}

// searchGap is maxBackoff until a peer has been lost for as long as it was a member, and
// then grows in proportion.
func searchGap(age, standing time.Duration) time.Duration {
	gap := float64(maxBackoff) * float64(age) / float64(min(standing, maxStanding))
	return time.Duration(min(max(gap, float64(maxBackoff)), float64(maxSearchGap)))
}

// searchLost dials one peer that was lost a while ago, if it is time to, or returns when it is.
func (m *Mesh) searchLost(now time.Time, lost []*contact) time.Time {
	d := &m.dialer
	if m.config.NoDiscovery {
		return time.Time{}
	}
	if len(m.links) < m.config.MinNeighbours && m.table.Len() <= m.config.MinNeighbours { // any that we knew may still be there
		stranger := func(r *graph.Record, member bool) bool { return !member && !d.dialing[r.ID] && d.contacts[r.ID] == nil }
		for _, r := range m.table.Pick(1, stranger) {
			lost = append(lost, &contact{addr: addrOf(r), lostAt: d.lostAt, standing: provenAfter})
		}
	}
	if len(lost) == 0 {
		return time.Time{}
	}
	gap := maxSearchGap
	var pick *contact
	var total time.Duration
	for _, c := range lost {
		gap = min(gap, searchGap(now.Sub(c.lostAt), c.standing))
		total += c.standing
		if rand.N(total) < c.standing { // each is picked in proportion to its standing
			pick = c
		}
	}
	if due := d.searchedAt.Add(time.Duration(d.searchJitter * float64(gap))); now.Before(due) {
		return due
	}
	d.searchedAt, d.searchJitter = now, 0.5+rand.Float64()
	m.dialContact(pick)
	return time.Time{}
}
