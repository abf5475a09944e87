package mesh

// A peer that vanished may have crashed or may be beyond a partition, and only a dial can
// tell. A failed dial costs as many bytes as minutes of idling. So each lost peer is dialled
// for a minute, and then they all share one search, which slows as their return grows unlikely.
//
// A peer's tenure is how long it had been a member. Those of longer tenure are dialled more
// often, and forgotten last.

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
	// searchers is about how many members keep a peer that vanished as a contact.
	searchers = 3

	// A peer that we had dialled is known to be within our reach, so this is added to its tenure.
	dialledTenure           = 2 * time.Minute
	maxTenure, maxSearchGap = 10 * time.Minute, 15 * time.Minute
)

// addLostContact makes a contact of a peer that may have been cut off.
func (m *Mesh) addLostContact(now time.Time, r *graph.Record, dialled bool) {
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
	tenure := m.table.Tenure(now, r.Tag) + time.Second
	if dialled {
		tenure += dialledTenure
	}
	c.addr = addrOf(r)
	c.lostAt = now
	c.tenure = max(c.tenure, tenure)
	m.trimContacts()
}

// trimContacts gives up the lost peer of least tenure, so that a run of short-lived members
// cannot make us forget the far side of a partition.
func (m *Mesh) trimContacts() {
	lost := slices.DeleteFunc(slices.Collect(maps.Values(m.dialer.contacts)), func(c *contact) bool { return c.seed })
	if len(lost) > maxLost {
		least := slices.MinFunc(lost, func(a, b *contact) int { return cmp.Compare(a.tenure, b.tenure) })
		delete(m.dialer.contacts, least.addr.ID())
		m.drop(errContactLimit)
	}
}

// searchGap is maxBackoff until a peer has been lost for as long as it was a member, and
// then grows in proportion.
func searchGap(age, tenure time.Duration) time.Duration {
	gap := float64(maxBackoff) * float64(age) / float64(min(tenure, maxTenure))
	return time.Duration(min(max(gap, float64(maxBackoff)), float64(maxSearchGap)))
}

// searchLost dials one peer that was lost a while ago, if it is time to, or returns when it is.
func (m *Mesh) searchLost(now time.Time, lost []*contact) time.Time {
	d := &m.dialer
	if m.config.NoDiscovery {
		return time.Time{}
	}
	if len(m.links) < m.config.MinNeighbours && m.table.Len() <= m.config.MinNeighbours { // any that we knew may still be there
		absent := func(r *graph.Record, member bool) bool { return !member && !d.dialing[r.ID] && d.contacts[r.ID] == nil }
		for _, r := range m.table.Pick(1, absent) {
			lost = append(lost, &contact{addr: addrOf(r), lostAt: d.lostAt, tenure: provenAfter})
		}
	}
	if len(lost) == 0 {
		return time.Time{}
	}
	gap := maxSearchGap
	var pick *contact
	var total time.Duration
	for _, c := range lost {
		gap = min(gap, searchGap(now.Sub(c.lostAt), c.tenure))
		total += c.tenure
		if rand.N(total) < c.tenure { // each is picked in proportion to its tenure
			pick = c
		}
	}
	if due := d.searchedAt.Add(time.Duration(d.searchJitter * float64(gap))); now.Before(due) {
		return due
	}
	d.searchedAt = now
	d.searchJitter = 0.5 + rand.Float64()
	m.dialContact(pick)
	return time.Time{}
}
