package mesh

// A later record of this peer than its own comes from an earlier run whose clock was ahead,
// or from another process with the same key: either is called the rival. Superseding its record
// with a higher version ends the first case. In the second the two would supersede each other,
// and take each other's links, without end. So a peer that is superseded again waits before it
// retries, and meanwhile neither publishes nor dials.

import (
	"time"

	"github.com/missive/missive/mesh/internal/graph"
)

const (
	// supersedeBy is more versions than the rival can publish before it gets our record.
	// Were it to catch up, two records would have one version, and neither would replace the other.
	supersedeBy = 1 << 20
	rivalWait   = 2 * time.Minute
	// rivalGoneAfter is longer than the rival's own wait.
	rivalGoneAfter = 2 * rivalWait
)

type rival struct {
	version      uint64    // of its latest record, until that is superseded
	supersededAt time.Time // when it was or will be superseded
}

func (r *rival) isAhead() bool { return r.version != 0 }

// onLaterRecord handles a record of this peer that is later than its own.
func (m *Mesh) onLaterRecord(now time.Time, record *graph.Record) {
	r := &m.self.rival
	if !r.isAhead() {
		m.config.Logger.Warn("the mesh has a later record of this peer: its clock has gone back, or another process has its key")
	}
	answered := record.Incarnation > m.self.incarnation && now.Sub(r.supersededAt) < rivalGoneAfter
	switch {
	case record.Left, !r.isAhead() && !answered:
		r.supersededAt = now
	case !r.isAhead():
		r.supersededAt = now.Add(jitter(rivalWait))
	}
	r.version = max(r.version, record.Version)
	m.signal()
}

// supersede begins an incarnation later than the rival's, or returns when it may.
func (m *Mesh) supersede(now time.Time) time.Time {
	r := &m.self.rival
	if !r.isAhead() {
		return time.Time{}
	}
	if now.Before(r.supersededAt) {
		return r.supersededAt
	}
	m.self.begin(r.version + supersedeBy)
	r.version = 0
	return time.Time{}
}
