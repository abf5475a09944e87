// Package protocolid names protocols in multiselect 2. A protocol goes by its static id if it
// has one, else by the ephemeral id in the receiver's table, else by name.
package protocolid

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

const (
	// Control is the protocol of a session's control channels.
	Control = "/missive/control/1.0.0"
	// MaxTable is how many protocols a table may list.
	MaxTable = 512
)

// static lists protocols by static id. Ids below 1024 are reserved for it.
var static = []string{
	1:  wire.Multigram,
	2:  wire.Yamux,
	3:  wire.Mplex,
	4:  Control,
	5:  wire.Identify,
	6:  wire.IdentifyPush,
	7:  wire.Ping,
	8:  wire.Perf,
	9:  wire.QUIC,
	10: wire.RelayHop,
	11: wire.RelayStop,
	12: wire.Punch,
}

// Housekeeping reports whether a protocol is one that a node speaks of its own accord.
func Housekeeping(protocol string) bool {
	return protocol != wire.Perf && slices.Contains(static, protocol)
}

// Of returns a protocol's id for a peer whose table is not known.
func Of(protocol string) *pb.ProtocolId { return Table{}.ID(protocol) }

// Name returns the name that id holds or stands for, or "" if it is only ephemeral or unknown.
func Name(id *pb.ProtocolId) string {
	if n := id.GetStaticId(); id.GetName() == "" && n > 0 && n < int64(len(static)) {
		return static[n]
	}
	return id.GetName()
}

// A Table is the protocols that a peer has listed. The zero value is empty and incomplete.
type Table struct {
	ephemeral map[string]int64 // 0 where the peer gave no id
	complete  bool
}

// ParseTable reads a peer's table.
func ParseTable(received *pb.ProtocolTable) (Table, error) {
	listed := received.GetProtos()
	if len(listed) > MaxTable {
		return Table{}, fmt.Errorf("%w: a table of more than %d protocols", route.ErrLimit, MaxTable)
	}
	t := Table{complete: received.GetIsComplete()}
	for _, id := range listed {
		if name := Name(id); wire.CheckProtocol(name) == nil { // we could not ask for any other
			if t.ephemeral == nil {
				t.ephemeral = make(map[string]int64, len(listed))
			}
			t.ephemeral[name] = id.GetEphemeralId()
		}
	}
	return t, nil
}

// Protocols yields the names in the table.
func (t Table) Protocols() iter.Seq[string] { return maps.Keys(t.ephemeral) }

// RulesOut reports whether the table shows that the peer does not serve a protocol. Tables
// leave out those with static ids.
func (t Table) RulesOut(protocol string) bool {
	_, listed := t.ephemeral[protocol]
	return t.complete && !listed && !slices.Contains(static, protocol)
}

// ID returns the shortest way to name a protocol to the table's peer.
func (t Table) ID(protocol string) *pb.ProtocolId {
	if n := slices.Index(static, protocol); n > 0 {
		return &pb.ProtocolId{StaticId: new(int64(n))}
	}
	if n := t.ephemeral[protocol]; n != 0 {
		return &pb.ProtocolId{EphemeralId: &n}
	}
	return &pb.ProtocolId{Name: &protocol}
}
