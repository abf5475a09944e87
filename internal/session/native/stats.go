package native

// What a session tells its user of its route.

import (
	"slices"

	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// plumbing is the properties that mean nothing to a user.
var plumbing = message.Acknowledged | route.Proposed | multiselect.Negotiated | multiplex.Multiplexed | pack.Packed

// Stats implements session.Session.
func (s *Session) Stats() session.Stats {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	chain := s.paths.Latest().Chain()
	queued := 0
	for _, e := range s.channels {
		if c := e.base(); c.err == nil && c.kind != pb.StreamHeader_CONTROL {
			queued += c.packer.Queued()
		}
	}
	return session.Stats{
		PathStats: s.paths.Stats(), Remote: chain.Conn().Remote(), Steps: chain.Steps(), Provided: chain.Context().Provided() &^ plumbing,
		MTU: chain.Conn().Context().MTU(), Drops: s.Conn.Drops(), Paths: s.paths.Paths(), Queued: queued,
	}
}

// Route implements session.Session. It builds a channel that the peer never hears of.
func (s *Session) Route(terms session.Terms) ([]route.Step, message.Props, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	if s.Err() != nil || s.paths.Current() == nil {
		return nil, 0, session.ErrGone
	}
	if terms.Datagrams {
		if err := s.checkDatagrams(); err != nil {
			return nil, 0, err
		}
	}
	bottom, err := s.build(0, terms, nil, isSequenced(terms))
	if err != nil {
		return nil, 0, err
	}
	defer bottom.Chain().Close(route.ErrClosed)
	return slices.Concat(s.paths.Current().Chain().Steps(), bottom.Steps()), effective(bottom, terms) | borrowedOrder(bottom), nil
}

// effective returns what a channel's messages really get. A carrier's reliability
// is no use to messages that may be dropped from the queue above it, and over a
// lossy carrier congestion control binds only those who ask for it.
func effective(bottom *bond.Channel, terms session.Terms) message.Props {
	optional := message.Reliable
	if bottom.Origin() == pb.StreamHeader_PACKETS {
		optional |= message.CongestionControl
	}
	return bottom.Chain().Context().Provided() &^ (optional &^ terms.Require) &^ plumbing
}

// borrowedOrder returns Ordered for a channel that has that anyway, until it moves.
func borrowedOrder(bottom *bond.Channel) message.Props {
	if bottom.Origin() == pb.StreamHeader_BYTES {
		return message.Ordered
	}
	return 0
}
