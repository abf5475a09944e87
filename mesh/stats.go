package mesh

import (
	"errors"
	"maps"
	"strings"
)

// Reasons for a drop, beside those of packages wire, graph and seen.
var (
	errUnknownFrame  = errors.New("unknown frame")
	errNotAdmitted   = errors.New("not admitted")
	errOriginLimit   = errors.New("origin limit")
	errHopLimit      = errors.New("hop limit")
	errQueueFull     = errors.New("queue full")
	errLinkLost      = errors.New("link lost")
	errContactLimit  = errors.New("contact limit")
	errNoHandler     = errors.New("no handler")
	errHandlerFailed = errors.New("handler failed")
)

// Stats is a snapshot of one peer's part in a mesh.
type Stats struct {
	// Members includes the peer itself.
	Members, Neighbours int
	// Drops counts all that the peer has discarded, by reason, such as "queue_full".
	Drops map[string]uint64
}

// Stats returns a snapshot of the mesh.
func (m *Mesh) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropsMu.Lock()
	defer m.dropsMu.Unlock()
	drops := maps.Clone(m.drops)
	if m.table.Forgotten > 0 {
		drops["record_limit"] = m.table.Forgotten
	}
	return Stats{Members: m.table.Len(), Neighbours: len(m.links), Drops: drops}
}

// drop counts a reason, unless it is nil. It may be called under any lock.
func (m *Mesh) drop(reason error) {
	if reason != nil {
		m.dropsMu.Lock()
		defer m.dropsMu.Unlock()
		m.drops[strings.ReplaceAll(reason.Error(), " ", "_")]++ // spelled as the node's are
	}
}
