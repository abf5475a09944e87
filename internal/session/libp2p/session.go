// Package libp2p is a session with a peer that speaks only today's libp2p: streams on
// yamux or QUIC, each opened with multistream-select 1.0. A message is a uvarint
// length and its bytes on such a stream.
//
// The muxers block, so unlike the rest of the stack this runs on goroutines, under a
// lock of its own. That is never held across a call that waits for the peer.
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
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// Libp2p has no way to agree that a connection is finished with, so a retired one
	// stays open until the peer has left it alone for this long.
	retireTime = 2 * time.Second
	// courtesy is how long a peer that has all our data may take to read it before we
	// close, for closing destroys what its muxer still holds.
	courtesy = time.Second
)

// A Session is a session.Session.
type Session struct {
	*Shared
	conn     *route.Conn
	muxer    route.Muxer // and a route.Flusher
	liveness *route.Liveness
	identity session.Identity
	steps    []route.Step
	context  message.Context // of streams
	account  *budget.Account
	waiting  waitingRoom

	handlers       context.Context
	cancelHandlers context.CancelFunc

	mu      sync.Mutex
	changed wait.Cond
	streams map[*stream]struct{} // until they are closed and settled
	senders map[*sender]struct{}
	shared  map[session.Key]*sender
	timer   *time.Timer

	opened, running session.Slots      // streams of ours; message handlers
	accepted        int                // streams of the peer's
	served          map[string]*served // of those, the ones that have a protocol
	madeRoom        time.Time
	calling         int    // requests of ours
	uses            uint64 // counts messages, to tell which sender was used last
	serving         int    // goroutines for the peer's streams
	sending         int    // goroutines that may yet report a loss

	active                      bool // since the timer last fired
	replied                     bool // a handler has written since the last flush
	retiring, closing, finished bool
	err                         error
}

// Identity implements session.Session.
func (s *Session) Identity() session.Identity { return s.identity }

// HandlersChanged implements session.Session. Identify push tells the peer.
func (*Session) HandlersChanged() {}

// end follows the muxer's end.
func (s *Session) end(cause error) {
	if s.err != nil {
		return
	}
	s.err = cause
	if errors.Is(cause, yamux.ErrOverrun) {
		s.Env.Router.Drop(drop.BufferLimit)
	}
	s.Env.Host.Closed(s, cause)
	// Whether the peer waits for them cannot be known, so handlers get time to finish.
	s.timer.Reset(s.CloseTimeout)
	for c := range s.senders {
		c.changed.Broadcast()
	}
	s.opened.Wake()
	s.stir()
}

// stir tells whoever waits for the session's work that some has finished.
func (s *Session) stir() {
	s.changed.Broadcast()
	if s.err != nil && s.serving+s.sending == 0 && !s.finished {
		s.finished = true
		s.timer.Stop()
		s.cancelHandlers()
		s.Env.Host.Finished(s)
	}
}

// start runs f on a goroutine that count includes. F is called, and returns, with the lock.
func (s *Session) start(count *int, f func()) {
	*count++
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
		*count--
		s.stir()
	}()
}

// unlocked calls f without the lock, which the caller holds.
func (s *Session) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// await waits, under the lock, until done holds.
func (s *Session) await(ctx context.Context, c *wait.Cond, done func() bool) error {
	for !done() {
		if err := c.Wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	return nil
}

// tick retires a connection that we dialled and have not used for a while, and later closes it.
func (s *Session) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := !s.active && s.quiet()
	s.active = false
	switch {
	case s.err != nil:
		s.cancelHandlers()
	case s.retiring && idle:
		s.close(route.ErrClosed)
	case s.retiring:
		s.timer.Reset(retireTime)
	case !s.identity.Outbound:
	case idle && !s.Env.KeepsIdle():
		s.retire()
	default:
		s.timer.Reset(s.Env.IdleTimeout)
	}
}

// quiet reports whether closing the connection now would cut nothing short.
func (s *Session) quiet() bool {
	for st := range s.streams {
		if st.role != forSends && !st.builtin {
			return false
		}
	}
	for c := range s.senders {
		if c.private {
			return false
		}
	}
	return !s.owes()
}

// owes reports whether anything that we sent has yet to arrive.
func (s *Session) owes() bool {
	for st := range s.streams {
		if st.owes(st.vouched) {
			return true
		}
	}
	for c := range s.senders {
		if c.pumping {
			return true
		}
	}
	return false
}

// close ends the connection. It lets go of the lock meanwhile.
func (s *Session) close(cause error) {
	s.end(cause)
	s.unlocked(func() { _ = s.muxer.Close() }) // the cause is known
}

// Retire implements session.Session.
func (s *Session) Retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire()
}

func (s *Session) retire() {
	if s.retiring || s.err != nil {
		return
	}
	s.retiring = true
	s.Env.Host.Retiring(s)
	s.timer.Reset(retireTime)
	for _, c := range s.shared {
		c.finish()
	}
	s.changed.Broadcast()
}

// Shutdown implements session.Session.
func (s *Session) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
	s.retire()
	for c := range s.senders {
		c.finish()
	}
	for st := range s.streams {
		st.applyDeadlines()
		st.hurry()
	}
	cause := route.ErrClosed
	late := s.await(ctx, &s.changed, func() bool { return s.serving == 0 && !s.owes() })
	if late != nil {
		cause = fmt.Errorf("%w: %w", route.ErrClosed, late)
	}
	// Neither of these is owed, so running out of time is no failure.
	_ = s.flushReplies(ctx)
	brief, cancel := context.WithTimeout(ctx, courtesy+2*s.muxer.RTT())
	defer cancel()
	_ = s.await(brief, &s.changed, func() bool { return s.sending == 0 })

	unhandled := 0
	for st := range s.streams {
		if st.backlog.Load() {
			unhandled++
		}
	}
	s.cancelHandlers()
	s.close(cause)
	_ = s.await(context.Background(), &s.changed, func() bool { return s.sending == 0 }) // never cancelled
	if unhandled > 0 {
		return fmt.Errorf("messages on %d streams from %s were received and not handled: %w", unhandled, s.identity.Peer, cause)
	}
	return nil
}

// Flush implements session.Session.
func (s *Session) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	messages, bytes := map[*sender]uint64{}, map[*stream]int64{}
	for c := range s.senders {
		messages[c] = c.accepted
	}
	for st := range s.streams {
		st.hurry()
		if st.role == forUser && st.owes(st.vouched) {
			bytes[st] = st.vouched
		}
	}
	var errs []error
	for c, mark := range messages {
		if err := c.await(ctx, mark); err != nil {
			errs = append(errs, s.doubt(c.key.Protocol, err))
		}
	}
	for st, mark := range bytes {
		if err := st.await(ctx, mark); err != nil {
			errs = append(errs, s.doubt(st.protocol, err))
		}
	}
	return errors.Join(append(errs, s.flushReplies(ctx))...)
}

// flushReplies waits for what handlers wrote. It fails only if ctx ends: a peer that
// leaves has given up on the answers to its own streams.
func (s *Session) flushReplies(ctx context.Context) (err error) {
	if !s.replied || s.err != nil {
		return nil
	}
	s.replied = false
	s.unlocked(func() { err = s.muxer.(route.Flusher).Flush(ctx) })
	if err == nil || ctx.Err() == nil {
		return nil
	}
	s.replied = true
	return fmt.Errorf("replies to %s may not have arrived: %w", s.identity.Peer, err)
}

func (s *Session) doubt(protocol string, cause error) *fault.DeliveryError {
	return &fault.DeliveryError{Peer: s.identity.Peer, Protocol: protocol, Err: cause}
}

// Probe implements session.Session. It is patient, for a stock peer may well keep
// two connections, and its answer waits behind its data.
func (s *Session) Probe() {
	ctx, cancel := context.WithTimeout(context.Background(), s.PeerTimeout/4+4*s.muxer.RTT())
	defer cancel()
	if _, err := s.muxer.Ping(ctx); err != nil && ctx.Err() != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.close(route.ErrTimeout)
	}
}

// Stats implements session.Session.
func (s *Session) Stats() session.Stats {
	stats := session.Stats{Remote: s.identity.Remote, Steps: slices.Clone(s.steps), Provided: session.Default | message.MergeSplit}
	stats.RTT, stats.Established = s.muxer.RTT(), true
	s.conn.Lock()
	defer s.conn.Unlock()
	stats.Drops = s.conn.Drops()
	return stats
}

// Route implements session.Session. Every message takes the same one, but an
// unreliable message may be dropped from the queue above it.
func (s *Session) Route(terms session.Terms) ([]route.Step, message.Props, error) {
	if err := s.check(terms); err != nil {
		return nil, 0, err
	}
	steps := append(slices.Clone(s.steps), route.Step{Name: "libp2p"})
	return steps, session.Default &^ (message.Reliable &^ terms.Require), nil
}

// check refuses terms that need a layer, for a stock peer has none.
func (s *Session) check(terms session.Terms) error {
	if missing := terms.Require &^ session.Default; missing != 0 {
		return fmt.Errorf("%w: %s speaks only libp2p streams, which lack %v", fault.ErrGuarantees, s.identity.Peer, missing)
	}
	return nil
}
