package mesh

// One goroutine maintains the mesh: it publishes our record, surveys the table (finds out
// anew who can be reached), dials and repairs. Each is done at once when the mesh is quiet,
// and in batches when it is not.

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

const (
	// The gap between versions of our record doubles while our links keep changing.
	minPublishGap, maxPublishGap = 50 * time.Millisecond, 3200 * time.Millisecond
	// The gap between surveys grows with what one costs.
	minSurveyGap, surveyGapPerMember, maxSurveyGap = 10 * time.Millisecond, time.Millisecond, time.Second
)

// self is the state of our own record. An incarnation is one run of a peer, and is named
// by the version that the run began with.
type self struct {
	incarnation, version uint64
	changed              bool
	publishedAt          time.Time
	gap                  time.Duration
	rival                rival
}

func (s *self) begin(incarnation uint64) {
	s.incarnation, s.version = incarnation, incarnation
	s.changed = true
}

// signal wakes maintain.
func (m *Mesh) signal() {
	select {
	case m.wakeup <- struct{}{}:
	default:
	}
}

func (m *Mesh) maintain() {
	var surveyAt time.Time
	repairAt := time.Now().Add(jitter(m.config.RepairInterval))
	repairs := 0
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-m.wakeup:
		case <-timer.C:
		case <-m.ctx.Done():
			return
		}
		m.mu.Lock()
		if m.closed {
			m.mu.Unlock()
			return
		}
		now := time.Now()
		if !now.Before(repairAt) {
			repairAt = now.Add(jitter(m.config.RepairInterval))
			repairs++
			m.repair(repairs)
		}
		next := wait.Earliest(repairAt, m.supersede(now))
		if !m.self.rival.isAhead() {
			next = wait.Earliest(next, m.republish(now))
		}
		if m.table.Changed && !now.Before(surveyAt) {
			m.survey(now)
			surveyAt = now.Add(min(minSurveyGap+surveyGapPerMember*time.Duration(m.table.Len()), maxSurveyGap))
		}
		switch {
		case m.table.Changed:
			next = wait.Earliest(next, surveyAt)
		case m.self.rival.isAhead():
			next = wait.Earliest(next, m.expireMissing(now))
		default:
			next = wait.Earliest(next, m.expireMissing(now), m.planDials(now))
		}
		m.mu.Unlock()
		timer.Reset(next.Sub(now))
	}
}

// jitter returns d, give or take half, so that peers do not act in step.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d) }

// republish publishes our record if it has changed, or returns when it may.
func (m *Mesh) republish(now time.Time) time.Time {
	s := &m.self
	if !s.changed {
		return time.Time{}
	}
	if due := s.publishedAt.Add(s.gap); now.Before(due) {
		return due
	}
	s.gap = min(2*s.gap, maxPublishGap)
	if now.Sub(s.publishedAt) > 2*maxPublishGap {
		s.gap = minPublishGap
	}
	s.publishedAt = now
	if err := m.publish(); err != nil {
		m.config.Logger.Error("cannot publish our record", "error", err)
	}
	return time.Time{}
}

func (m *Mesh) publish() error {
	m.self.version++
	m.self.changed = false
	body := &wire.Record{Key: m.publicKey, Incarnation: m.self.incarnation, Version: m.self.version, Left: m.closed}
	if !m.closed {
		body.Links = slices.Sorted(maps.Keys(m.links))
		addrs := m.node.Addr().Multiaddrs()
		for _, addr := range addrs[:min(len(addrs), graph.MaxAddrs)] {
			body.Addrs = append(body.Addrs, addr.Bytes())
		}
	}
	signed, err := m.purposes.record.Sign(m.node.Key(), body)
	if err != nil {
		return err
	}
	record, _, err := graph.Parse(signed)
	if err != nil {
		return err
	}
	return m.table.Put(record, nil)
}

func (m *Mesh) survey(now time.Time) {
	exchanges := make([]*graph.Exchange, 0, len(m.links))
	for _, l := range m.links {
		exchanges = append(exchanges, &l.exchange)
	}
	var lost []*graph.Record
	for _, change := range m.table.Survey(now, exchanges) {
		m.notify(now, change)
		m.origins.keep(change.Record)
		if !change.Joined && !change.Left && change.Dialable {
			lost = append(lost, change.Record)
			m.dialer.lostAt = now
		}
	}
	// A few of us, whatever our number, look for each peer that vanished.
	if rand.N(m.table.Len()) < searchers*len(lost) {
		m.addLostContact(now, lost[rand.N(len(lost))], false)
	}
	for _, l := range m.links {
		if l.exchange.Pending() {
			l.queue.Wake()
		}
	}
	m.signalProgress()
}

// signalProgress wakes the callers of Join.
func (m *Mesh) signalProgress() {
	close(m.progress)
	m.progress = make(chan struct{})
}

func (m *Mesh) onTopology(l *link, topology *wire.Topology) {
	var newer []*graph.Record
	for _, signed := range topology.GetRecords() {
		record, claim, err := graph.Parse(signed)
		if err == nil && m.isNewer(l, record) {
			err = m.check(claim, m.purposes.record)
			if err == nil {
				newer = append(newer, record)
			}
		}
		m.drop(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range newer {
		if r.Tag != m.tag {
			m.drop(m.table.Put(r, &l.exchange))
		} else if r.ID == m.node.ID() && r.Version > m.self.version {
			m.onLaterRecord(time.Now(), r)
		}
	}
	m.table.Receive(time.Now(), &l.exchange, topology)
	if l.exchange.Pending() {
		l.queue.Wake()
	}
	if m.table.Changed {
		m.signal()
	}
}

func (m *Mesh) isNewer(l *link, r *graph.Record) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restoreLaterRecord(r)
	return m.table.IsNewer(&l.exchange, r.Tag, r.Version)
}

// check returns an error unless a body's author is admitted, and its signature is valid.
func (m *Mesh) check(claim wire.Claim, purpose wire.Purpose) error {
	if claim.Author != m.node.ID() && m.config.Admit(claim.Author) != nil {
		return errNotAdmitted
	}
	return claim.Check(purpose)
}
