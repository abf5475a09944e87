package native

// Protocol ids. A protocol goes by its static id if it has one, else by the
// ephemeral id in the receiver's table, else by name.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

const (
	controlProtocol = "/missive/control/1.0.0"
	maxTable        = 512     // protocols
	maxTableBytes   = 8 << 10 // of names, in a table that we send
	// With this many control messages under way, a table is not called complete.
	maxTablesInFlight = 64
)

// staticIDs lists protocols by static id. Ids below 1024 are reserved for it.
var staticIDs = []string{
	1:  wire.Multigram,
	2:  wire.Yamux,
	3:  wire.Mplex,
	4:  controlProtocol,
	5:  wire.Identify,
	6:  wire.IdentifyPush,
	7:  wire.Ping,
	8:  wire.Perf,
	9:  wire.QUIC,
	10: wire.RelayHop,
	11: wire.RelayStop,
	12: wire.Punch,
}

// Housekeeping reports whether a protocol is one that the node speaks of its own accord.
func Housekeeping(protocol string) bool {
	return protocol != wire.Perf && slices.Contains(staticIDs, protocol)
}

// A table is what the peer has said of its protocols.
type table struct {
	ids      map[string]int64 // 0 where it gave none
	complete bool
	pushed   bool
}

func (t *table) take(said *pb.ProtocolTable) error {
	if len(said.GetProtos()) > maxTable {
		return fmt.Errorf("%w: a table of more than %d protocols", route.ErrLimit, maxTable)
	}
	t.ids, t.complete = nil, said.GetIsComplete()
	for _, id := range said.GetProtos() {
		if name := nameOf(id); wire.CheckProtocol(name) == nil { // we could not ask for any other
			if t.ids == nil {
				t.ids = make(map[string]int64, len(said.GetProtos()))
			}
			t.ids[name] = id.GetEphemeralId()
		}
	}
	return nil
}

// lists reports whether the table has any protocol of the offer.
func (t *table) lists(offer session.Offer) bool {
	_, listed := t.ids[offer.Protocol]
	return listed || slices.ContainsFunc(offer.Alternatives, t.lists)
}

// rulesOut reports whether the peer has said that it serves nothing in the offer.
// Tables leave out what is built in.
func (t *table) rulesOut(offer session.Offer) bool {
	builtIn := func(o session.Offer) bool { return slices.Contains(staticIDs, o.Protocol) }
	return t.complete && !t.lists(offer) && !builtIn(offer) && !slices.ContainsFunc(offer.Alternatives, builtIn)
}

// name returns the shortest way to name a protocol to the peer.
func (t *table) name(protocol string) *pb.ProtocolId {
	if static := slices.Index(staticIDs, protocol); static > 0 {
		return &pb.ProtocolId{StaticId: new(int64(static))}
	}
	if ephemeral := t.ids[protocol]; ephemeral != 0 {
		return &pb.ProtocolId{EphemeralId: &ephemeral}
	}
	return &pb.ProtocolId{Name: &protocol}
}

// nameOf returns the name that id holds or stands for, or "" if it is only ephemeral or unknown.
func nameOf(id *pb.ProtocolId) string {
	if static := id.GetStaticId(); id.GetName() == "" && static > 0 && static < int64(len(staticIDs)) {
		return staticIDs[static]
	}
	return id.GetName()
}

// resolve returns the name of the protocol that the peer means.
func (s *Session) resolve(id *pb.ProtocolId) (string, error) {
	if name := nameOf(id); name != "" {
		return name, wire.CheckProtocol(name)
	}
	handlers := s.env.Handlers
	if e := handlers.Numbered(id.GetEphemeralId()); e != nil && handlers.Disclosure != handler.Private {
		return e.Protocol, nil
	}
	return "", errors.New("unknown protocol id")
}

// ownTable returns what we tell peers of our protocols, which may be nothing. Those
// that the peer serves too come first, in case the table must be cut.
func (s *Session) ownTable() *pb.ProtocolTable {
	handlers := s.env.Handlers
	if handlers.Disclosure == handler.Private {
		return nil
	}
	s.told.version = handlers.Version()
	served, complete := handlers.Served(maps.Keys(s.table.ids), maxTable-MaxEarlyData*(1+MaxAlternatives))
	own, size := new(pb.ProtocolTable), 0
	for _, e := range served {
		size += len(e.Protocol)
		if size > maxTableBytes {
			complete = false
			break
		}
		own.Protos = append(own.Protos, &pb.ProtocolId{Name: &e.Protocol, EphemeralId: &e.Number})
	}
	s.told.complete = complete && handlers.Disclosure == handler.Complete && s.controlBacklog() < maxTablesInFlight
	own.IsComplete = optional(s.told.complete)
	return own
}

// responseTable is our table, with the served protocols that a request has asked
// for, which even a private table gives away.
func (s *Session) responseTable(request *pb.ConnectionRequest) *pb.ProtocolTable {
	handlers := s.env.Handlers
	own := cmp.Or(s.ownTable(), new(pb.ProtocolTable))
	for _, header := range request.GetStreamRequests() {
		options, _ := s.offers(header) // checked already
		for _, o := range options {
			e := handlers.Named(o.protocol)
			if e.Handler() == nil || slices.ContainsFunc(own.Protos, func(id *pb.ProtocolId) bool { return id.GetName() == o.protocol }) {
				continue
			}
			id := &pb.ProtocolId{Name: &e.Protocol}
			if handlers.Disclosure != handler.Private {
				id.EphemeralId = optional(e.Number)
			}
			own.Protos = append(own.Protos, id)
		}
	}
	return own
}

// HandlersChanged implements session.Session.
func (s *Session) HandlersChanged() {
	s.conn.Lock()
	defer s.conn.Unlock()
	s.pushTable()
}

// told is what the peer last heard of our protocols.
type told struct {
	version  uint64
	complete bool
	underWay bool // and not yet acknowledged
}

// pushTable tells the peer of a change. One that takes our table for complete must hear at
// once. To any other it is only a hint, so a run of changes is sent once a round trip.
func (s *Session) pushTable() {
	handlers := s.env.Handlers
	if s.told.underWay && !s.told.complete || s.told.version == handlers.Version() {
		return
	}
	if own := s.ownTable(); own != nil {
		s.told.underWay = true
		s.tell(&pb.Control{Kind: &pb.Control_Table{Table: own}})
	}
}

// optional leaves a zero value off the wire.
func optional[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}
