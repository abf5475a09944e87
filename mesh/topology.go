package mesh

// One goroutine tends the mesh: it publishes our record, surveys the table, dials and
// repairs. Each is done at once when the mesh is quiet, and in batches when it is not.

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

// self is the state of our own record.
type self struct {
	incarnation, version uint64
	changed              bool
	publishedAt          time.Time
	gap                  time.Duration
	rival                rival
}

func (s *self) begin(incarnation uint64) {
	s.incarnation, s.version, s.changed = incarnation, incarnation, true
}

func (m *Mesh) stir() {
	select {
	case m.stirred <- struct{}{}:
	default:
	}
}

func (m *Mesh) tend() {
	var surveyAt time.Time
	repairAt, turn := time.Now().Add(jitter(m.config.RepairInterval)), 0
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-m.stirred:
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
			repairAt, turn = now.Add(jitter(m.config.RepairInterval)), turn+1
			m.repair(turn)
		}
		next := wait.Earliest(repairAt, m.outbid(now))
		if !m.self.rival.leads() {
			next = wait.Earliest(next, m.republish(now))
		}
		if m.table.Changed && !now.Before(surveyAt) {
			m.survey(now)
			surveyAt = now.Add(min(minSurveyGap+surveyGapPerMember*time.Duration(m.table.Len()), maxSurveyGap))
		}
		switch {
		case m.table.Changed:
			next = wait.Earliest(next, surveyAt)
		case m.self.rival.leads():
			next = wait.Earliest(next, m.giveUpMissing(now))
		default:
			next = wait.Earliest(next, m.giveUpMissing(now), m.planDials(now))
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
		m.remember(now, lost[rand.N(len(lost))], false)
	}
	for _, l := range m.links {
		if l.exchange.Pending() {
			l.queue.Wake()
		}
	}
	m.tellProgress()
}

func (m *Mesh) tellProgress() {
	close(m.progress)
	m.progress = make(chan struct{})
}

func (m *Mesh) takeTopology(l *link, said *wire.Topology) {
	var news []*graph.Record
	for _, signed := range said.GetRecords() {
		record, claim, err := graph.Parse(signed)
		if err == nil && m.isNews(l, record) {
			err = m.check(claim, m.purposes.record)
			if err == nil {
				news = append(news, record)
			}
		}
		m.drop(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range news {
		if r.Tag != m.tag {
			m.drop(m.table.Put(r, &l.exchange))
		} else if r.ID == m.node.ID() && r.Version > m.self.version {
			m.meetRival(time.Now(), r)
		}
	}
	m.table.Hear(time.Now(), &l.exchange, said)
	if l.exchange.Pending() {
		l.queue.Wake()
	}
	if m.table.Changed {
		m.stir()
	}
}

func (m *Mesh) isNews(l *link, r *graph.Record) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recall(r)
	return m.table.IsNews(&l.exchange, r.Tag, r.Version)
}

// check says why a signed body is not to be believed.
func (m *Mesh) check(claim wire.Claim, purpose wire.Purpose) error {
	if claim.Author != m.node.ID() && m.config.Admit(claim.Author) != nil {
		return errStranger
	}
	return claim.Check(purpose)
}
