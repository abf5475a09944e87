// Package native is a session between two Missive nodes: multiselect 2, and on the
// muxer that it chooses, channels of messages, requests and streams.
//
// Everything here runs under the connection's lock, except handlers.
package native

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// patience is how long a connection that may be stale has to answer.
const patience = time.Second

// A Session is a session.Session.
type Session struct {
	env      *session.Env
	conn     *route.Conn
	chain    *route.Chain
	hop      *route.Hop
	muxer    multiplex.Muxer
	identity session.Identity
	instance atomic.Uint64 // the peer's
	serial   uint64
	// superseded is set once the session is retiring or has ended, for others to read.
	superseded atomic.Bool
	ctx        context.Context
	cancel     context.CancelFunc

	side       multiplex.ID // ByResponder, if that is us
	numbers    [2]uint64    // of the last channels that we opened: lasting, transient
	ends       map[multiplex.ID]end
	senders    map[session.Key]*sender
	evicted    map[session.Key]*sender // that we have ended, until the peer has too
	madeRoom   time.Time
	uses       uint64        // counts records, to tell which sender was used last
	opened     session.Slots // of ends, those that count against our limit
	accepted   int           // and those that count against the peer's
	control    *control
	controlled bool // the peer has opened its control channel
	table      table
	told       told
	lacking    []string // layers that the peer does not have

	calls       sync.Pool // of *call
	calling     int       // requests of ours
	callingBack int       // of those, the ones that its own requests' handlers make
	cancelling  []*sender // that have cancellations to send
	working     int       // goroutines in, or about to be in, a handler
	requests    session.Slots
	lastBusy    end // is likely to be so still
	changed     wait.Cond
	// Of the messages taken into inboxes, those that have had their turn.
	taken     uint64
	started   atomic.Uint64
	cancelled atomic.Bool // no more handlers are to start

	features             uint32 // that both ends have
	confirmed, announced bool   // the peer is proven; the host knows of us
	active               bool   // since the last tick
	retiring, closing    bool
	saidDone, heardDone  bool
	err                  error
}

// An end is this side of a channel.
type end interface {
	base() *channel
	// reset takes the peer's word that the channel is over.
	reset(*pb.Reset)
	// ended follows the channel's end, for any cause.
	ended()
	// caughtUp follows the acknowledgement of all that was sent.
	caughtUp()
	// busy reports whether closing the connection now would cut something short.
	busy() bool
}

// Identity implements session.Session.
func (s *Session) Identity() session.Identity {
	id := s.identity
	id.Instance = s.instance.Load()
	return id
}

// Up takes what arrives outside any channel, which is nothing.
func (s *Session) Up(*message.Message) error { return route.ErrMalformed }

// Confirm implements route.Confirmer.
func (s *Session) Confirm() {
	if err := s.announce(); err != nil {
		s.chain.Close(err)
		return
	}
	for _, e := range s.ends {
		if waiter, ok := e.(interface{ confirm() }); ok {
			waiter.confirm()
		}
	}
}

func (s *Session) announce() error {
	s.confirmed = true
	if err := s.env.Host.Opened(s); err != nil {
		return err
	}
	s.announced = true
	s.pushTable() // until now the host could not tell us of a change
	if s.identity.Outbound {
		s.hop.SetDeadline(s.hop.Now().Add(s.env.IdleTimeout))
	}
	return nil
}

// Tick retires a connection that we dialled and have not used for a while.
func (s *Session) Tick() {
	if !s.active && !s.env.KeepsIdle() && s.quiet() {
		s.retire()
	}
	s.active = false
	s.hop.SetDeadline(s.hop.Now().Add(s.env.IdleTimeout))
}

// Close implements route.Closer. The muxer closes the channels next.
func (s *Session) Close(cause error) {
	s.err = cause
	s.superseded.Store(true)
	if s.announced {
		s.env.Host.Closed(s, cause)
	}
	s.working++ // a Flush must find the session until its doubts are recorded
	for _, e := range s.ends {
		e.base().end(cause)
	}
	s.working--
	s.opened.Wake()
	s.stir()
}

// stir tells whoever waits for the session's work that some has finished.
func (s *Session) stir() {
	s.changed.Broadcast()
	switch {
	case s.err != nil && s.working == 0:
		s.cancel()
		if s.announced {
			s.announced = false
			s.env.Host.Finished(s)
		}
	case s.err != nil || !s.retiring || s.closing || !s.quiet():
	case s.heardDone:
		s.chain.Close(route.ErrClosed)
	case !s.saidDone:
		s.saidDone = true
		s.tell(&pb.Control{Kind: &pb.Control_GoAway{GoAway: &pb.GoAway{Done: new(true)}}})
	}
}

func (s *Session) quiet() bool {
	if e := s.lastBusy; e != nil && s.ends[e.base().id] == e && e.busy() {
		return false
	}
	for _, e := range s.ends {
		if e.busy() {
			s.lastBusy = e
			return false
		}
	}
	s.lastBusy = nil
	return true
}

// Retire implements session.Session.
func (s *Session) Retire() {
	s.conn.Lock()
	defer s.conn.Unlock()
	s.retire()
}

func (s *Session) retire() {
	if s.retiring || s.err != nil {
		return
	}
	s.retiring = true
	s.superseded.Store(true)
	if s.announced {
		s.env.Host.Retiring(s)
	}
	for _, c := range s.senders {
		c.wakeAll()
	}
	s.opened.Wake()
	if s.closing && s.drained() { // the close itself will say it
		return
	}
	s.tell(&pb.Control{Kind: &pb.Control_GoAway{GoAway: &pb.GoAway{}}})
	s.stir()
}

// drained reports whether all that we sent is settled, and all we received handled.
func (s *Session) drained() bool {
	if s.working > 0 {
		return false
	}
	for _, e := range s.ends {
		if e.base().owes() {
			return false
		}
	}
	return true
}

// Shutdown implements session.Session.
func (s *Session) Shutdown(ctx context.Context) error {
	s.conn.Lock()
	defer s.conn.Unlock()
	s.closing = true
	s.retire()
	for _, e := range s.ends {
		e.base().wakeAll()
		if st, ok := e.(*stream); ok {
			st.readable.Broadcast()
		}
	}
	cause := route.ErrClosed
	if !s.drained() {
		s.probe(0)
	}
	await := func(done func() bool) {
		for !done() && ctx.Err() == nil {
			if s.changed.Wait(ctx, s.conn) != nil {
				cause = fmt.Errorf("%w: %w", route.ErrClosed, context.Cause(ctx))
			}
		}
	}
	await(s.drained)
	if drainer, ok := s.muxer.(multiplex.Drainer); ok && s.err == nil {
		drainer.Drain(ctx)
		await(func() bool { return s.working == 0 })
	}
	s.chain.Close(cause)
	s.cancelled.Store(true)
	unhandled := s.taken - s.started.Load()
	s.cancel()
	if unhandled > 0 {
		return fmt.Errorf("up to %d messages from %s were received and not handled: %w", unhandled, s.identity.Peer, cause)
	}
	return nil
}

// Flush implements session.Session.
func (s *Session) Flush(ctx context.Context) error {
	s.conn.Lock()
	defer s.conn.Unlock()
	type marked struct {
		c    *channel
		mark uint64
	}
	var marks []marked
	for _, e := range s.ends {
		if c := e.base(); c.inDoubt(c.vouched) {
			marks = append(marks, marked{c, c.vouched})
		}
	}
	var errs []error
	for _, m := range marks {
		if err := m.c.await(ctx, m.mark); err != nil {
			errs = append(errs, m.c.doubt(err))
		}
	}
	return errors.Join(errs...)
}

// Probe implements session.Session.
func (s *Session) Probe() {
	s.conn.Lock()
	defer s.conn.Unlock()
	s.probe(patience)
}

func (s *Session) probe(patience time.Duration) {
	if path, ok := route.PathKey.Get(s.chain.Context()); ok && s.err == nil {
		path.Probe(patience)
	}
}

// Stats implements session.Session.
func (s *Session) Stats() session.Stats {
	s.conn.Lock()
	defer s.conn.Unlock()
	stats := session.Stats{
		Remote: s.conn.Remote(), Steps: s.chain.Steps(), Provided: s.chain.Context().Provided() &^ plumbing,
		MTU: s.conn.Context().MTU(), Drops: s.conn.Drops(),
	}
	if path, ok := route.PathKey.Get(s.chain.Context()); ok {
		stats.PathStats = path.Stats()
	}
	return stats
}

// Route implements session.Session. It builds a channel that is never announced.
func (s *Session) Route(terms session.Terms) ([]route.Step, message.Props, error) {
	s.conn.Lock()
	defer s.conn.Unlock()
	if s.err != nil {
		return nil, 0, session.ErrGone
	}
	foot, err := s.build(0, terms, nil)
	if err != nil {
		return nil, 0, err
	}
	chain := foot.Chain()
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

// plumbing is the properties that mean nothing to a user.
var plumbing = message.Acknowledged | route.Proposed | multiselect.Negotiated | multiplex.Multiplexed | pack.Packed
