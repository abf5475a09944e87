package native

// Ending a session from our side: in good order, or at once.

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// The last control message gets a few round trips to arrive, within these bounds. Nothing but
// the peer's knowledge depends on it, so a dead peer must not cost more.
const minLastWord, maxLastWord = 100 * time.Millisecond, time.Second

// drained reports whether all that we sent is acknowledged, and all we received handled.
func (s *Session) drained() bool {
	if s.Tasks() > 0 {
		return false
	}
	for _, e := range s.channels {
		if e.base().hasUnacked() {
			return false
		}
	}
	return true
}

// Shutdown implements session.Session.
func (s *Session) Shutdown(ctx context.Context) error {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	from := s.Advance(session.Closing)
	for _, e := range s.channels {
		e.wake()
	}
	if !s.drained() {
		if from < session.Retiring {
			s.sendGoAway(false)
		}
		s.paths.Probe(0)
	}
	late := s.Await(ctx, s.drained)
	if late == nil {
		s.seal(ctx)
	}
	if s.Err() == nil {
		s.paths.Drain(ctx)
		late = cmp.Or(late, s.Await(ctx, func() bool { return s.Tasks() == 0 }))
	}
	cause := session.ClosedAfter(late)
	s.paths.Close(cause)
	s.CancelHandlers()
	if unhandled := s.enqueued - s.dequeued.Load(); unhandled > 0 {
		return fmt.Errorf("up to %d messages from %s were received and not handled: %w", unhandled, s.Identity().Peer, cause)
	}
	return nil
}

// seal tells the peer of a drained session that what has no answer by now will never run. A node
// that has never served anything spares itself that round trip.
func (s *Session) seal(ctx context.Context) {
	if s.sealed || !s.canTell() || !s.Env.Handlers.HasServed() {
		return
	}
	s.sealed = true
	s.sendGoAway(false)
	s.awaitControl(ctx, s.lastWordTime())
}

// canTell reports whether the peer could get, and would understand, a last control message.
func (s *Session) canTell() bool {
	return s.Err() == nil && s.has(featureServing) && s.paths.Current() != nil
}

func (s *Session) lastWordTime() time.Duration {
	return min(minLastWord+4*s.paths.Stats().RTT, maxLastWord)
}

// awaitControl waits a while for the control messages to be acknowledged.
func (s *Session) awaitControl(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if c := s.control; c != nil {
		_ = c.awaitAcks(ctx, c.sent) // the peer then sees only the connection's end
	}
}

func (s *Session) onGoAway(m *pb.GoAway) {
	s.goAway.receivedDone = s.goAway.receivedDone || m.GetDone()
	if m.GetClosing() {
		s.Env.Host.PeerIsClosing(s.Identity().Peer)
	}
	s.retire()
	if m.GetFinal() {
		s.peerSealed = true
		for _, e := range s.channels {
			if c, ok := e.(*sender); ok && c.reliable() {
				c.failCalls(route.ErrPeerClosed)
			}
		}
	}
	s.signal()
}

// Kick implements session.Session.
func (s *Session) Kick(reason string) {
	s.hangUp(session.KickedError(reason), featureServing, &pb.Control{Kind: &pb.Control_Kick{Kick: &pb.Kick{Reason: &reason}}})
}

// CloseWithCode implements session.Session.
func (s *Session) CloseWithCode(code uint32) {
	s.hangUp(fault.ClosedError(code), featureCodes, &pb.Control{Kind: &pb.Control_Close{Close: &pb.Close{Code: optional(code)}}})
}

// hangUp ends the session now. If the peer has the feature, the paths stay until it has lastWord,
// so that one who was stopped for a while still gets it. It takes the lock.
func (s *Session) hangUp(cause error, feature uint32, lastWord *pb.Control) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.CancelHandlers()
	if s.Err() != nil {
		return
	}
	if s.paths.Current() == nil || s.agreed.Load() && !s.has(feature) {
		s.paths.Close(cause)
		return
	}
	s.StartTask() // a node that closes now waits for the first try
	s.End(cause)
	for _, e := range s.channels {
		if c := e.base(); c.kind != pb.StreamHeader_CONTROL {
			c.end(cause)
		}
	}
	go func() {
		s.Conn.Lock()
		defer s.Conn.Unlock()
		sent := s.sendLastWord(feature, lastWord)
		s.EndTask()
		s.signal()
		if sent {
			s.awaitControl(s.Env.Context, s.Env.PeerTimeout)
		}
		s.paths.Close(cause)
	}()
}

// sendLastWord waits a while to learn whether the peer has the feature, and then for m to arrive.
func (s *Session) sendLastWord(feature uint32, m *pb.Control) (sent bool) {
	ctx, cancel := context.WithTimeout(s.Env.Context, maxLastWord) // the round trip may be unknown
	defer cancel()
	pathsEnded := func() bool { return s.hop.Chain().Err() != nil }
	_ = s.Await(ctx, func() bool { return s.has(feature) || s.agreed.Load() || pathsEnded() }) // each outcome is checked
	if !s.has(feature) || pathsEnded() {
		return false
	}
	if err := s.pushControl(m); err != nil {
		return false
	}
	s.awaitControl(s.Env.Context, s.lastWordTime())
	return true
}
