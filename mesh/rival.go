package mesh

// A later record of this peer than its own comes from an earlier run whose clock was ahead,
// or from another process with the same key. Outbidding it ends the first case. In the
// second the two would outbid each other, and take each other's links, without end. So a
// peer whose bid is answered waits before the next, and meanwhile neither publishes nor dials.

import (
	"time"

	"github.com/missive/missive/mesh/internal/graph"
)

const (
	// outbidBy is more versions than the rival can publish before it hears. Were it to
	// catch up, two records would have one version, and neither would be news.
	outbidBy  = 1 << 20
	rivalWait = 2 * time.Minute
	// rivalGoneAfter is longer than the rival's own wait.
	rivalGoneAfter = 2 * rivalWait
)

type rival struct {
	version  uint64    // of its latest record, until that is outbid
	outbidAt time.Time // when it was or will be
}

func (r *rival) leads() bool { return r.version != 0 }

// meetRival takes a record of this peer that is later than its own.
func (m *Mesh) meetRival(now time.Time, record *graph.Record) {
	r := &m.self.rival
	if !r.leads() {
		m.config.Logger.Warn("the mesh has a later record of this peer: its clock has gone back, or another process has its key")
	}
	answered := record.Incarnation > m.self.incarnation && now.Sub(r.outbidAt) < rivalGoneAfter
	switch {
	case record.Left, !r.leads() && !answered:
		r.outbidAt = now
	case !r.leads():
		r.outbidAt = now.Add(jitter(rivalWait))
	}
	r.version = max(r.version, record.Version)
	m.stir()
}

// outbid begins an incarnation later than the rival's, or returns when it may.
func (m *Mesh) outbid(now time.Time) time.Time {
	r := &m.self.rival
	if !r.leads() {
		return time.Time{}
	}
	if now.Before(r.outbidAt) {
		return r.outbidAt
	}
	m.self.begin(r.version + outbidBy)
	r.version = 0
	return time.Time{}
}
