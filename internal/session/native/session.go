// Package native is a session between two Missive nodes: multiselect 2, and on the
// muxer that it chooses, channels of messages, requests and streams.
//
// Everything here runs under the lock that the session's connections share, except handlers.
package native

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// probeTimeout is how long a connection that may be stale has to answer.
const probeTimeout = time.Second

// A Session is a session.Session, and the owner of its bond.
type Session struct {
	session.Core
	chain    *route.Chain // of its first connection
	paths    *bond.Bond
	hop      *route.Hop
	started  time.Time
	id       atomic.Uint64
	agreed   atomic.Bool // the peer's request or response has come
	serial   uint64      // higher for each session of the node
	features uint32      // that both ends have
	// knowsEarlyFeatures is set once features is right about those.
	knowsEarlyFeatures bool
	refused            bool // the peer's response has, so it ran nothing
	// sealed is set once we start no more of the peer's requests, and peerSealed once it has said so of ours.
	sealed, peerSealed bool
	// beginnings is the bindings of the further connections on which the peer may begin the session.
	beginnings [][]byte

	side     multiplex.ID // ByResponder, if that is us
	lastIDs  channelIDs
	channels map[multiplex.ID]endpoint
	lastBusy endpoint // is likely to be so still
	senders  map[session.Key]*sender
	evicted  map[session.Key]*sender // that we have reset, until the peer has too
	lacking  []string                // layers that the peer does not have

	control        *control    // ours, once it is needed
	heldResets     []*pb.Reset // that have a code, until the peer's response; each holds a channel's slot
	peerHasControl bool
	peerTable      protocolid.Table
	peerTableIsNew bool // it came on the control channel, and so after the handshake's
	sentTable      sentTable
	goAway         struct{ sentDone, receivedDone bool }

	callPool    sync.Pool // of *call
	nestedCalls int       // our requests that the handlers of the peer's requests are making
	cancelling  []*sender // that have cancellations to send

	// Messages that inboxes have queued, and of those the ones that have reached a handler or been dropped.
	enqueued uint64
	dequeued atomic.Uint64
}

func newSession(env *session.Env, chain *route.Chain) *Session {
	s := &Session{chain: chain, serial: env.Serial.Add(1), channels: map[multiplex.ID]endpoint{}, senders: map[session.Key]*sender{}}
	s.Init(s, env, chain, chain.Conn())
	return s
}

// Steps implements session.Kind.
func (s *Session) Steps() []route.Step { return s.chain.Steps() }

// Up takes what arrives outside any channel, which is nothing.
func (s *Session) Up(*message.Message) error { return route.ErrMalformed }

// Confirm implements route.Confirmer. What waited for the peer to be proven goes on.
func (s *Session) Confirm() {
	if err := s.activate(); err != nil {
		s.paths.Close(err)
		return
	}
	for _, e := range s.channels {
		e.onProven()
	}
}

// mayRunUnproven reports whether a channel's handler need not wait for Confirm.
func (s *Session) mayRunUnproven(terms session.Terms, h *session.Handler) bool {
	return terms.ReplaySafe && h != nil && h.ReplaySafe && s.Env.ServesUnproven()
}

func (s *Session) activate() error {
	if err := s.Announce(); err != nil {
		return err
	}
	s.sendTable() // until now the host could not tell us of a change
	if s.Conn.Outbound() {
		s.paths.SetAlarm(s.hop.Now().Add(s.Env.IdleTimeout))
	}
	return nil
}

// Tick retires a session that we dialled and have not used for a while.
func (s *Session) Tick() {
	alarm := s.paths.Tick()
	if !alarm {
		return
	}
	if s.TakeIdle() && !s.KeepsIdle() && !s.busy() {
		s.retire()
	}
	s.paths.SetAlarm(s.hop.Now().Add(s.Env.IdleTimeout))
}

// Close implements route.Closer.
func (s *Session) Close(cause error) {
	if s.peerSealed && !errors.Is(cause, route.ErrPeerClosed) && !errors.Is(cause, route.ErrClosed) {
		cause = fmt.Errorf("%w: %w", route.ErrPeerClosed, cause) // a write may fail before its close is read
	}
	s.paths.Close(cause)
	s.End(cause)
	s.StartTask() // a Flush must find the session until its doubts are recorded
	for _, e := range s.channels {
		e.base().end(cause)
	}
	s.EndTask()
	s.signal()
}

// signal follows the end of some work. A retiring session that has none left sends a GoAway
// with Done, or closes if the peer has sent one.
func (s *Session) signal() {
	s.Signal()
	switch {
	case s.State() != session.Retiring || s.busy():
	case s.goAway.receivedDone:
		s.paths.Close(route.ErrClosed)
	case !s.goAway.sentDone:
		s.goAway.sentDone = true
		s.sendGoAway(true)
	}
}

// busy reports whether closing the connection now would cut something short.
func (s *Session) busy() bool {
	if e := s.lastBusy; e != nil && e.base().state != released && e.busy() {
		return true
	}
	for _, e := range s.channels {
		if e.busy() {
			s.lastBusy = e
			return true
		}
	}
	s.lastBusy = nil
	return false
}

// Retire implements session.Session.
func (s *Session) Retire() {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.retire()
}

func (s *Session) retire() {
	if s.State() >= session.Retiring {
		return
	}
	s.Advance(session.Retiring)
	for _, c := range s.senders {
		c.wake()
	}
	s.sendGoAway(false)
	s.signal()
}

// Flush implements session.Session.
func (s *Session) Flush(ctx context.Context) error {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	marks := map[*channel]uint64{}
	for _, e := range s.channels {
		if c := e.base(); c.unackedUpTo(c.flushMark) {
			marks[c] = c.flushMark
		}
	}
	var errs []error
	for c, mark := range marks {
		if err := c.awaitAcks(ctx, mark); err != nil {
			errs = append(errs, s.InDoubt(c.protocol, err))
		}
	}
	return errors.Join(errs...)
}

// Probe implements session.Session.
func (s *Session) Probe() {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.paths.Probe(probeTimeout)
}
