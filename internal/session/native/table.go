package native

// The table of protocols that we send to the peer.

import (
	"cmp"
	"errors"
	"slices"

	"github.com/missive/missive/internal/handler"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
)

const (
	maxTableBytes = 8 << 10 // of names
	// With this many control messages under way, a table is not called complete.
	maxTablesInFlight = 64
)

// sentTable describes the last table that we sent.
type sentTable struct {
	version  uint64
	complete bool
	inFlight bool
}

// resolve returns the name of the protocol that the peer means.
func (s *Session) resolve(id *pb.ProtocolId) (string, error) {
	if name := protocolid.Name(id); name != "" {
		return name, wire.CheckProtocol(name)
	}
	handlers := s.Env.Handlers
	if e := handlers.Numbered(id.GetEphemeralId()); e != nil && handlers.Disclosure != handler.Private {
		return e.Protocol, nil
	}
	return "", errors.New("unknown protocol id")
}

// nextTable returns the table to send now, which may be none. Protocols that the peer serves too
// come first, in case it must be cut.
func (s *Session) nextTable() *pb.ProtocolTable {
	handlers := s.Env.Handlers
	if handlers.Disclosure == handler.Private {
		return nil
	}
	s.sentTable.version = handlers.Version()
	served, complete := handlers.Served(s.peerTable.Protocols(), protocolid.MaxTable-MaxEarlyData*(1+session.MaxAlternatives))
	table, size := new(pb.ProtocolTable), 0
	for _, e := range served {
		size += len(e.Protocol)
		if size > maxTableBytes {
			complete = false
			break
		}
		table.Protos = append(table.Protos, &pb.ProtocolId{Name: &e.Protocol, EphemeralId: &e.Number})
	}
	s.sentTable.complete = complete && handlers.Disclosure == handler.Complete && s.controlBacklog() < maxTablesInFlight
	table.IsComplete = optional(s.sentTable.complete)
	return table
}

// responseTable is nextTable, with the served protocols that a request has asked for, which even
// a private table gives away.
func (s *Session) responseTable(request *pb.ConnectionRequest) *pb.ProtocolTable {
	handlers := s.Env.Handlers
	table := cmp.Or(s.nextTable(), new(pb.ProtocolTable))
	for _, header := range request.GetStreamRequests() {
		options, _ := s.offers(header) // checked already
		for _, o := range options {
			e := handlers.Named(o.protocol)
			if e.Handler() == nil || slices.ContainsFunc(table.Protos, func(id *pb.ProtocolId) bool { return id.GetName() == o.protocol }) {
				continue
			}
			id := &pb.ProtocolId{Name: &e.Protocol}
			if handlers.Disclosure != handler.Private {
				id.EphemeralId = optional(e.Number)
			}
			table.Protos = append(table.Protos, id)
		}
	}
	return table
}

// HandlersChanged implements session.Session.
func (s *Session) HandlersChanged() {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.sendTable()
}

// sendTable tells the peer of a change. One that takes our table for complete must learn of it at
// once. To any other it is only a hint, so a run of changes is sent once a round trip.
func (s *Session) sendTable() {
	if s.sentTable.inFlight && !s.sentTable.complete || s.sentTable.version == s.Env.Handlers.Version() {
		return
	}
	if table := s.nextTable(); table != nil {
		s.sentTable.inFlight = true
		s.sendControl(&pb.Control{Kind: &pb.Control_Table{Table: table}})
	}
}
