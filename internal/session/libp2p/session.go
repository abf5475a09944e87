// Package libp2p is a session with a peer that speaks only today's libp2p: streams on
// yamux or QUIC, each opened with multistream-select 1.0. A message is a uvarint
// length and its bytes on such a stream.
//
// The muxers block, so unlike the rest of the stack this runs on goroutines, under a
// lock of its own. That is never held across a call that waits for the peer. Exported
// methods take the lock, but for a stream's driver; the others need it unless they say so.
package libp2p

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// Libp2p has no way to agree that a connection is finished with, so a retired one
	// stays open until the peer has left it alone for this long.
	retireLinger = 2 * time.Second
	// closeGrace is how long a peer that has all our data may take to read it before we
	// close, for closing destroys what its muxer still holds.
	closeGrace = time.Second
)

// A Session is a session.Session. Its life cycle is that of session.Core.
type Session struct {
	session.Core
	node     *Shared
	muxer    route.Muxer // and a route.Flusher
	liveness *route.Liveness
	steps    []route.Step
	context  message.Context // of streams
	account  *budget.Account
	waiting  waitingRoom

	mu      sync.Mutex
	early   early
	timer   *time.Timer             // see onTimer
	streams map[*substream]struct{} // until they are closed, and nothing on them is unacknowledged
	senders map[*sender]struct{}
	shared  map[session.Key]*sender
	served  map[string]*servedProtocol
	serving int  // tasks that serve the peer's streams; the others send
	replied bool // a handler has written since the last flush
	// accepted has the last protocols that the peer has accepted, if its resets carry no code.
	accepted []string
	// hangingUp is set while the muxer writes its last frame, so the connection must stay.
	hangingUp bool
}

// HandlersChanged implements session.Session. Identify push tells the peer.
func (*Session) HandlersChanged() {}

// spawn runs f on a goroutine, as a task of the session. F is called, and returns, with the lock.
func (s *Session) spawn(f func()) {
	s.StartTask()
	go s.locked(func() {
		f()
		s.EndTask()
		s.Signal()
	})
}

// locked calls f with the lock, which the caller does not hold.
func (s *Session) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// unlocked calls f without the lock, which the caller holds.
func (s *Session) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// onTimer retires a connection that we dialled and have not used for a while, later closes it,
// and last of all cancels its handlers.
func (s *Session) onTimer() {
	idle := s.TakeIdle() && !s.inUse()
	switch state := s.State(); {
	case state >= session.Closed:
		s.CancelHandlers()
	case state >= session.Retiring && idle:
		s.close(route.ErrClosed)
	case state >= session.Retiring:
		s.timer.Reset(retireLinger)
	case !s.Identity().Outbound:
	case idle && !s.KeepsIdle():
		s.retire(session.Retiring)
	default:
		s.timer.Reset(s.Env.IdleTimeout)
	}
}

// inUse reports whether closing the connection now would cut something short.
func (s *Session) inUse() bool {
	for st := range s.streams {
		if st.role != forSends && !st.isBackground() {
			return true
		}
	}
	for c := range s.senders {
		if c.private {
			return true
		}
	}
	return s.hasUnacked()
}

// Retire implements session.Session.
func (s *Session) Retire() { s.locked(func() { s.retire(session.Retiring) }) }

// retire advances to Retiring or Closing.
func (s *Session) retire(to session.State) {
	from := s.Advance(to)
	if from < session.Retiring {
		s.timer.Reset(retireLinger)
	}
	for c := range s.senders {
		if !c.private || to == session.Closing {
			c.finish()
		}
	}
}

// Shutdown implements session.Session.
func (s *Session) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire(session.Closing)
	for st := range s.streams {
		st.renewDeadlines()
		st.hurry()
	}
	late := s.Await(ctx, func() bool { return s.serving == 0 && !s.hasUnacked() })
	cause := session.ClosedAfter(late)
	// The peer is promised neither of these, so running out of time is no failure.
	_ = s.flushReplies(ctx)
	grace, cancel := context.WithTimeout(ctx, closeGrace+2*s.muxer.RTT())
	defer cancel()
	doneSending := func() bool { return s.Tasks() == s.serving }
	_ = s.Await(grace, doneSending)

	unhandled := 0
	for st := range s.streams {
		if st.backlog.Load() {
			unhandled++
		}
	}
	s.CancelHandlers()
	s.close(cause)
	_ = s.Await(context.Background(), doneSending) // never cancelled
	if unhandled > 0 {
		return fmt.Errorf("messages on %d streams from %s were received and not handled: %w", unhandled, s.Identity().Peer, cause)
	}
	return nil
}

// Kick implements session.Session. Libp2p has no room for a reason, but a code for a gated connection.
func (s *Session) Kick(reason string) { s.hangUp(session.KickedError(reason), fault.ErrNotAdmitted) }

// CloseWithCode implements session.Session.
func (s *Session) CloseWithCode(code uint32) {
	s.hangUp(fault.ClosedError(code), fault.ClosedError(code))
}

// hangUp ends the session at once, for cause. The muxer is given told, for the peer. It takes the lock.
func (s *Session) hangUp(cause, told error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.CancelHandlers()
	if s.Err() != nil {
		return
	}
	s.hangingUp = true
	s.spawn(func() {
		s.unlocked(func() { _ = muxer.CloseWithError(s.muxer, told) }) // the cause is known
		s.hangingUp = false
	})
	for st := range s.streams { // or a handler that returns would end its stream as if that were whole
		st.Fail(cause)
	}
	s.onClosed(cause)
}

// close ends the connection. It releases the lock meanwhile.
func (s *Session) close(cause error) {
	s.onClosed(cause)
	s.unlocked(func() { _ = s.muxer.Close() }) // the cause is known
}

// onClosed follows the end of the muxer.
func (s *Session) onClosed(cause error) {
	if s.Err() == nil && errors.Is(cause, yamux.ErrOverrun) {
		s.Env.Router.Drop(drop.BufferLimit)
	}
	first := s.End(cause)
	if !first {
		return
	}
	// Whether the peer waits for them cannot be known, so handlers get time to finish.
	s.timer.Reset(s.node.closeTimeout)
	context.AfterFunc(s.HandlerContext(), func() { s.timer.Stop() })
	for c := range s.senders {
		c.changed.Broadcast()
	}
	for st := range s.streams {
		st.MarkDone()
	}
	s.Signal()
}

// Probe implements session.Session. It waits long, for a stock peer may well keep
// two connections, and its answer waits behind its data.
func (s *Session) Probe() {
	ctx, cancel := context.WithTimeout(context.Background(), s.node.peerTimeout/4+4*s.muxer.RTT())
	defer cancel()
	if _, err := s.muxer.Ping(ctx); err != nil && ctx.Err() != nil {
		s.locked(func() { s.close(route.ErrTimeout) })
	}
}

// Stats implements session.Session.
func (s *Session) Stats() session.Stats {
	stats := session.Stats{Steps: slices.Clone(s.steps), Provided: s.context.Provided() | message.MergeSplit}
	stats.PathStats = route.PathStats{RTT: s.muxer.RTT(), Established: true}
	s.locked(func() {
		for c := range s.senders {
			stats.Queued += len(c.frames) + c.inWrite
		}
	})
	s.Conn.Lock()
	defer s.Conn.Unlock()
	stats.Remote, stats.Drops = s.Conn.Remote(), s.Conn.Drops()
	return stats
}

// Route implements session.Session. Every message takes the same one, but an
// unreliable message may be dropped from the queue above it.
func (s *Session) Route(terms session.Terms) ([]route.Step, message.Props, error) {
	if err := s.checkTerms(terms); err != nil {
		return nil, 0, err
	}
	steps := append(slices.Clone(s.steps), route.Step{Name: "libp2p"})
	return steps, s.context.Provided() &^ (message.Reliable &^ terms.Require), nil
}

// checkTerms refuses terms that the connection does not meet, for a stock peer has no
// layers for a channel. It needs no lock.
func (s *Session) checkTerms(terms session.Terms) error {
	if terms.Datagrams {
		return fmt.Errorf("%w: %s speaks only libp2p streams", fault.ErrNoDatagrams, s.Identity().Peer)
	}
	if missing := terms.Require &^ s.context.Provided(); missing != 0 {
		return fmt.Errorf("%w: %s speaks only libp2p streams, which lack %v", fault.ErrGuarantees, s.Identity().Peer, missing)
	}
	return nil
}
