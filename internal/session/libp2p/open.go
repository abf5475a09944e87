package libp2p

// Opening a stream. The proposal and the first bytes leave together, and a goroutine
// reads the answer.

import (
	"context"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/route"
)

// negotiation is how far a stream's ends have agreed on its protocol. Bytes are held back if a
// peer that refuses could take them for a proposal, or could not then say why, or if the offer has
// alternatives, each with its own payload. So is the end of an early stream. A refusal aborts the
// stream, and leaves this state as it is.
//
//	proposed ──────────────────────accepted───────────────────────▶ agreed
//	    └──bytes held──▶ holding ──accepted──▶ releasing ──written──▶─┘
type negotiation uint8

const (
	proposed  negotiation = iota // writes go out behind the proposal, and reads wait
	holding                      // writes are held, up to maxHeld
	releasing                    // the held bytes are being written, and other writes wait
	agreed                       // also from the start, if the peer opened the stream
)

func (n negotiation) holdsBytes() bool { return n == holding || n == releasing }

func (st *substream) advance(to negotiation) {
	st.negotiation = to
	st.renewDeadlines()
	st.WakeWriters()
}

// OpenStream implements session.Session.
func (s *Session) OpenStream(ctx context.Context, offer session.Offer, terms session.Terms) (session.Stream, error) {
	if err := s.checkTerms(terms); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.CheckActive(); err != nil {
		return nil, err
	}
	st, err := s.openStream(ctx, offer, forUser)
	if err != nil {
		return nil, err
	}
	return st, nil
}

// openStream releases the lock to wait. It serves a retiring session too, whose senders drain.
func (s *Session) openStream(ctx context.Context, offer session.Offer, role role) (_ *substream, err error) {
	st := s.newStream(role, offer.Protocol)
	st.slot = s.Outgoing.Join(offer.Protocol)
	defer st.slot.Leave()
	if err := st.slot.Take(ctx, s.checkConnected); err != nil {
		return nil, err
	}
	if err := s.awaitEarlyPlace(ctx); err != nil {
		st.slot.Free()
		return nil, err
	}
	if !st.isBackground() {
		s.Touch()
	}
	s.unlocked(func() { st.raw, err = s.muxer.OpenStream(ctx) })
	if err == nil {
		opening := append(multistream.Opening(offer.Protocol), st.splitPayload(offer)...)
		s.unlocked(func() { err = propose(ctx, st.raw, opening) })
	}
	if err != nil {
		s.leaveEarlyPlace()
		st.slot.Free()
		if ctx.Err() != nil {
			return nil, err
		}
		s.close(err)
		return nil, session.ErrGone
	}
	s.streams[st] = struct{}{}
	st.onWritten(len(offer.Payload))
	go st.negotiate(append([]session.Offer{offer}, offer.Alternatives...))
	return st, nil
}

func (s *Session) checkConnected() error {
	if s.Err() != nil {
		return session.ErrGone
	}
	return nil
}

// splitPayload returns what may leave with the proposal, and holds the rest.
func (st *substream) splitPayload(offer session.Offer) (first []byte) {
	switch {
	case len(offer.Alternatives) > 0:
		st.negotiation = holding
	case st.couldLoseRefusal(offer.Protocol):
		st.negotiation = holding
		st.held = slices.Clone(offer.Payload)
	default:
		first = offer.Payload[:st.guard.Safe(offer.Payload)]
		st.guard.Wrote(first)
		st.held = slices.Clone(offer.Payload[len(first):])
		if len(st.held) > 0 {
			st.negotiation = holding
		}
	}
	return first
}

// couldLoseRefusal reports whether early bytes could hide that the peer lacks a protocol. A peer that refuses
// resets the stream on reading them, which may overtake its "na"; and then only the reset's code says why.
func (st *substream) couldLoseRefusal(protocol string) bool {
	_, hasCodes := st.raw.(route.ErrorCloser)
	return !hasCodes && !slices.Contains(st.s.accepted, protocol)
}

// onAccepted remembers a protocol that the peer serves, for couldLoseRefusal.
func (st *substream) onAccepted(protocol string) {
	const remembered = 64
	if s := st.s; st.couldLoseRefusal(protocol) {
		s.accepted = append(s.accepted[max(0, len(s.accepted)+1-remembered):], protocol)
	}
}

// propose writes a stream's first bytes, without the lock. It fails only if ctx has ended:
// anything else shows in the answer.
func propose(ctx context.Context, raw route.Stream, opening []byte) error {
	stop := context.AfterFunc(ctx, func() { _ = raw.Reset() }) // fails only if the stream has ended anyway
	_, _ = raw.Write(opening)
	if !stop() {
		return context.Cause(ctx)
	}
	return nil
}

// negotiate reads the peer's answer, and then sends what was held back. It takes the lock.
func (st *substream) negotiate(offers []session.Offer) {
	s := st.s
	protocols := make([]string, len(offers))
	for i, offer := range offers {
		protocols[i] = offer.Protocol
	}
	stop := s.liveness.AfterFunc(s.node.peerTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !st.IsAccepted() {
			st.abort(fmt.Errorf("%w (%v)", route.ErrTimeout, s.node.peerTimeout))
		}
	})
	chosen, err := multistream.AwaitChoice(st.raw, protocols...)
	stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveEarlyPlace()
	if err == nil {
		s.onPeerReady()
	}
	if err != nil || st.Cause() != nil {
		st.abort(st.explain(err))
		return
	}
	st.Accept(protocols[chosen])
	st.onAccepted(protocols[chosen])
	if len(offers) > 1 {
		st.held = slices.Concat(offers[chosen].Payload, st.held)
		st.onWritten(len(offers[chosen].Payload))
	}
	if st.negotiation == holding {
		st.advance(releasing)
		s.unlocked(func() { _, err = st.raw.Write(st.held) })
		if err != nil {
			st.lose(st.explain(err)) // reads go on, for the peer may have answered all the same
		}
		st.held = nil
	}
	st.advance(agreed)
	st.passEnd()
}
