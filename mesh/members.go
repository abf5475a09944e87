package mesh

import (
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/graph"
)

// A Member is a peer that can be reached through the mesh.
type Member struct {
	// Addr is the peer, at the addresses that it announces.
	Addr missive.Addr
	// Neighbours are those with which it has a link that both ends report, in order.
	Neighbours []peer.ID
}

// Members returns those that can be reached now, this peer included, in order of id.
func (m *Mesh) Members() []Member {
	records := map[graph.Tag]*graph.Record{}
	m.mu.Lock()
	for r := range m.table.Members() {
		records[r.Tag] = r
	}
	m.mu.Unlock()
	members := make([]Member, 0, len(records))
	for _, r := range records {
		member := Member{Addr: addrOf(r)}
		for _, tag := range r.Links {
			if other := records[tag]; other != nil && other != r && graph.Linked(r, other) {
				member.Neighbours = append(member.Neighbours, other.ID)
			}
		}
		slices.Sort(member.Neighbours)
		member.Neighbours = slices.Compact(member.Neighbours)
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(string(a.Addr.ID()), string(b.Addr.ID())) })
	return members
}

func addrOf(r *graph.Record) missive.Addr { return missive.AddrOf(r.ID, r.Addrs()...) }
