package native

// What a session tells its user of its route.

import (
	"slices"

	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// plumbing is the properties that mean nothing to a user.
var plumbing = message.Acknowledged | route.Proposed | multiselect.Negotiated | multiplex.Multiplexed | pack.Packed

// Stats implements session.Session.
func (s *Session) Stats() session.Stats {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	stats := session.Stats{
		Remote: s.Conn.Remote(), Steps: s.chain.Steps(), Provided: s.chain.Context().Provided() &^ plumbing,
		MTU: s.Conn.Context().MTU(), Drops: s.Conn.Drops(),
	}
	if path, ok := route.PathKey.Get(s.chain.Context()); ok {
		stats.PathStats = path.Stats()
	}
	return stats
}

// Route implements session.Session. It builds a channel that the peer never hears of.
func (s *Session) Route(terms session.Terms) ([]route.Step, message.Props, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	if s.Err() != nil {
		return nil, 0, session.ErrGone
	}
	bottom, err := s.build(0, terms, nil)
	if err != nil {
		return nil, 0, err
	}
	chain := bottom.Chain()
	defer chain.Close(route.ErrClosed)
	return slices.Concat(s.chain.Steps(), chain.Steps()[1:]), s.effective(chain, terms), nil
}

// effective returns what a channel's messages really get. A carrier's reliability
// is no use to messages that may be dropped from the queue above it, and over a
// lossy carrier congestion control binds only those who ask for it.
func (s *Session) effective(chain *route.Chain, terms session.Terms) message.Props {
	optional := message.Reliable
	if !s.hop.Context().Provided().Has(message.Reliable) {
		optional |= message.CongestionControl
	}
	return chain.Context().Provided() &^ (optional &^ terms.Require) &^ plumbing
}
