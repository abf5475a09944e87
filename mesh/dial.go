package mesh

// A peer dials for two reasons. A contact (a seed given to Join, or a peer that was lost)
// is dialled while it is not a member, which joins a mesh and heals a partition. And while
// the peer has too few neighbours it dials members at random, which keeps paths short.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/mesh/internal/graph"
)

const (
	minBackoff, maxBackoff = 500 * time.Millisecond, 30 * time.Second

	// maxDials bounds the dials to seeds, and those to lost peers.
	maxDials = 8
	// After this many refusals by a full peer, we ask it to make room. With no neighbour
	// at all, we ask sooner.
	maxRefusals, maxRefusalsAlone = 6, 2
)

type dialer struct {
	contacts  map[peer.ID]*contact
	dialing   map[peer.ID]bool
	discovery backoff
	// searchedAt is when the last dial of the search for lost peers began. searchJitter
	// scales the wait for the next.
	searchedAt   time.Time
	searchJitter float64
	lostAt       time.Time // of the latest member to vanish
}

type contact struct {
	backoff
	addr     missive.Addr
	seed     bool // given to Join, and never forgotten
	lostAt   time.Time
	tenure   time.Duration // how long it had been a member by then
	refusals int
	err      error // of the last attempt
}

type backoff struct {
	gap time.Duration
	due time.Time
}

func (b *backoff) tried(now time.Time) {
	b.gap = min(max(2*b.gap, minBackoff), maxBackoff)
	b.due = now.Add(jitter(b.gap))
}

// Join joins the mesh of the peers at addrs, and returns once one of them is a member.
// If each has failed once, or ctx ends, it says why. Either way the mesh remembers the
// addresses, and dials each, with backoff, whenever it is not a member. The peer's own
// address is ignored, so all members can be given the same list.
func (m *Mesh) Join(ctx context.Context, addrs ...missive.Addr) error {
	if len(addrs) == 0 || slices.ContainsFunc(addrs, func(a missive.Addr) bool { return a.ID() == "" }) {
		return errors.New("joining a mesh takes the address of a member")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	seeds := map[peer.ID]*contact{}
	for _, addr := range addrs {
		if other := seeds[addr.ID()]; other != nil {
			addr = missive.AddrOf(addr.ID(), slices.Concat(other.addr.Multiaddrs(), addr.Multiaddrs())...)
		}
		if addr.ID() != m.node.ID() {
			seeds[addr.ID()] = &contact{addr: addr, seed: true}
		}
	}
	maps.Copy(m.dialer.contacts, seeds)
	m.signal()
	for !m.closed {
		var errs []error
		for id := range seeds {
			if m.isMember(id) {
				return nil
			}
			if c := m.dialer.contacts[id]; c.err != nil && (!errors.Is(c.err, errFull) || c.refusals > maxRefusals) {
				errs = append(errs, fmt.Errorf("join %s: %w", id, c.err))
			}
		}
		if len(errs) == len(seeds) {
			return errors.Join(errs...)
		}
		if ctx.Err() != nil {
			return errors.Join(append(errs, context.Cause(ctx))...)
		}
		progress := m.progress
		m.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	return errClosed
}

func (m *Mesh) isMember(id peer.ID) bool {
	_, ok := m.table.Route(graph.TagOf(id))
	return ok
}

// planDials starts the dials that are due, and returns when the next may be.
func (m *Mesh) planDials(now time.Time) (next time.Time) {
	d := &m.dialer
	busy := map[bool]int{} // by whether to a seed, so that lost peers hold up no join
	for id := range d.dialing {
		if c := d.contacts[id]; c != nil {
			busy[c.seed]++
		}
	}
	var longLost []*contact
	for id, c := range d.contacts {
		tag := graph.TagOf(id)
		r, age, member := m.table.Get(tag), now.Sub(c.lostAt), m.isMember(id)
		switch {
		case !c.seed && (age > lostFor || member && age > provenAfter || r != nil && r.Left):
			delete(d.contacts, id)
		case m.links[tag] != nil || member && !m.config.NoDiscovery:
			c.refusals = 0
			if now.Sub(c.due) > maxBackoff { // backoff outlives a link that ends at once
				c.backoff = backoff{}
			}
		case d.dialing[id]:
		case !c.seed && age > provenAfter:
			longLost = append(longLost, c)
		case busy[c.seed] >= maxDials:
		case now.Before(c.due):
			next = wait.Earliest(next, c.due)
		default:
			busy[c.seed]++
			m.dialContact(c)
		}
	}
	return wait.Earliest(next, m.discover(now), m.searchLost(now, longLost))
}

// discover dials members while we have too few neighbours, or returns when it next may.
func (m *Mesh) discover(now time.Time) time.Time {
	d := &m.dialer
	underWay := 0
	for id := range d.dialing {
		if m.isMember(id) { // a dial to any other is likely to fail, and slowly
			underWay++
		}
	}
	lacking := m.config.MinNeighbours - len(m.links) - underWay
	if m.config.NoDiscovery || lacking <= 0 {
		return time.Time{}
	}
	if now.Before(d.discovery.due) {
		return d.discovery.due
	}
	free := func(r *graph.Record) bool { return m.links[r.Tag] == nil && !d.dialing[r.ID] }
	picks := m.table.Pick(lacking, func(r *graph.Record, member bool) bool { return member && free(r) && m.hasRoom(r) })
	if len(picks) == 0 { // those just lost may only be beyond a peer that left
		picks = m.table.Pick(max(maxDials-len(d.dialing), 0), func(r *graph.Record, _ bool) bool { return !m.missing[r.ID].IsZero() && free(r) })
	}
	needed := false
	if len(picks) == 0 && underWay == 0 { // the members are full, so one must make room
		picks = m.table.Pick(1, func(r *graph.Record, member bool) bool { return member && free(r) && m.canMakeRoom(r) })
		needed = len(picks) > 0
	}
	for _, r := range picks {
		m.startDial(r.ID, func() error { return m.dial(addrOf(r), needed) }, func(now time.Time, err error) {
			if err == nil {
				d.discovery.gap = 0
			}
			if !now.Before(d.discovery.due) { // even a link may end at once
				d.discovery.tried(now)
			}
		})
	}
	return time.Time{}
}

// hasRoom assumes that the peer's MaxNeighbours is the same as ours.
func (m *Mesh) hasRoom(r *graph.Record) bool { return len(r.Links) < m.config.MaxNeighbours }

// canMakeRoom reports whether the peer has a neighbour that can spare its link. One that
// could not would then evict another's link, and so on without end.
func (m *Mesh) canMakeRoom(r *graph.Record) bool {
	return slices.ContainsFunc(r.Links, func(tag graph.Tag) bool {
		neighbour := m.table.Get(tag)
		return neighbour != nil && len(neighbour.Links) > m.config.MinNeighbours
	})
}

func (m *Mesh) dialContact(c *contact) {
	addr, needed := c.addr, c.refusals >= maxRefusals || c.refusals >= maxRefusalsAlone && len(m.links) == 0
	if r := m.table.Get(graph.TagOf(addr.ID())); r != nil && c.seed { // it may have moved
		addr = missive.AddrOf(addr.ID(), slices.Concat(addr.Multiaddrs(), r.Addrs())...)
	}
	follow := !m.config.NoDiscovery && (c.refusals == 0 || len(m.links) == 0)
	m.startDial(addr.ID(), func() error {
		if follow {
			return m.dialOrReferrals(addr, needed)
		}
		return m.dial(addr, needed)
	}, func(now time.Time, err error) {
		c.err = err
		if errors.Is(err, errFull) {
			c.refusals++
		}
		c.tried(now)
	})
}

// startDial runs dial in a goroutine, and then calls done under the lock.
func (m *Mesh) startDial(id peer.ID, dial func() error, done func(now time.Time, err error)) {
	m.dialer.dialing[id] = true
	m.running.Go(func() {
		err := dial()
		if err != nil {
			m.config.Logger.Debug("no link", "peer", id, "error", err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.dialer.dialing, id)
		done(time.Now(), err)
		m.signalProgress()
		m.signal()
	})
}
