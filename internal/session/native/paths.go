package native

// A session as the owner of its bond, and as a session.Mobile.

import (
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// datagramGrace is how long after a session's start a caller who demands datagrams waits for them.
// They may only have lost the race of the dial.
const datagramGrace = 3 * time.Second

// startBond puts the session on a bond, whose first path is chain.
func (s *Session) startBond(chain *route.Chain) {
	s.paths = bond.New(chain, s, bond.Config{
		Side: s.side, Timeout: s.Env.PeerTimeout,
		NextID: func() multiplex.ID { return s.lastIDs.next(s.side, pb.StreamHeader_PATH) },
	})
	s.hop = s.paths.Hop()
	s.Conn = s.hop.Conn()
	s.started = s.hop.Now()
	if s.agreed.Load() || s.ID() != 0 {
		s.configureBond()
	}
}

// ID implements session.Mobile.
func (s *Session) ID() uint64 { return s.id.Load() }

// Abandon implements session.Mobile.
func (s *Session) Abandon(cause error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.paths.Close(cause)
}

// HostChanged implements session.Mobile.
func (s *Session) HostChanged() {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.paths.ProbeAll()
}

// Expects implements bond.Owner.
func (s *Session) Expects() bool { return s.busy() || s.IsExpected() }

// Moved implements bond.Owner.
func (s *Session) Moved(cause error) {
	var conn *route.Conn
	if p := s.paths.Current(); p != nil {
		conn = p.Chain().Conn()
	}
	s.MoveTo(conn, cause)
	if !s.hasDatagrams() {
		return
	}
	for _, c := range s.senders { // one that was opened on a byte stream has done without its copies
		if c.terms.Prefer.Has(repeat.Redundant) && !c.hop.Context().Provided().Has(repeat.Redundant) && c.idle() {
			c.evict()
		}
	}
}

// Seek implements bond.Owner.
func (s *Session) Seek(want bond.Want) bool { return s.Env.Host.Seek(s, want) }

// Failed implements bond.Owner.
func (s *Session) Failed(path bond.Info) { s.Env.Host.Failed(s.Identity().Peer, path) }

// Failures implements bond.Owner.
func (s *Session) Failures(path bond.Info) int { return s.Env.Host.Failures(s.Identity().Peer, path) }

func (s *Session) hasDatagrams() bool {
	p := s.paths.Current()
	return p != nil && p.Class().HasDatagrams()
}

// checkDatagrams is for a caller who demands them.
func (s *Session) checkDatagrams() error {
	if s.hasDatagrams() {
		return nil
	}
	return fmt.Errorf("%w: %s is reached over %s", fault.ErrNoDatagrams, s.Identity().Peer, s.paths.Latest().Info().Transport)
}

// awaitDatagrams is checkDatagrams, but waits while a new session may yet get them.
func (s *Session) awaitDatagrams(ctx context.Context) error {
	if until := s.started.Add(datagramGrace); !s.hasDatagrams() && time.Now().Before(until) && s.paths.MayGetDatagrams() {
		waiting, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		_ = s.Await(waiting, func() bool { return s.hasDatagrams() || s.CheckActive() != nil }) // each outcome is checked below
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if err := s.CheckActive(); err != nil {
		return err
	}
	return s.checkDatagrams()
}
