package libp2p

// Opening a stream. The proposal and the first bytes leave together, and a goroutine
// reads the answer.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/route"
)

// OpenStream implements session.Session.
func (s *Session) OpenStream(ctx context.Context, offer session.Offer, terms session.Terms) (session.Stream, error) {
	if err := s.check(terms); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retiring {
		return nil, session.ErrGone
	}
	st, err := s.openStream(ctx, offer, forUser)
	if err != nil {
		return nil, err
	}
	return st, nil
}

// openStream is called with the lock, and lets go of it to wait.
func (s *Session) openStream(ctx context.Context, offer session.Offer, role role) (*stream, error) {
	place := s.opened.Join(offer.Protocol)
	defer place.Leave()
	if err := place.Take(ctx, s.gone); err != nil {
		return nil, err
	}
	st := &stream{s: s, place: place, role: role, holding: len(offer.Alternatives) > 0}
	st.name(offer.Protocol)
	first := multistream.Opening(offer.Protocol)
	if !st.holding {
		safe := offer.Payload[:st.guard.Safe(offer.Payload)]
		st.guard.Wrote(safe)
		first, st.held = append(first, safe...), slices.Clone(offer.Payload[len(safe):])
		st.holding = len(st.held) > 0
	}
	var err error
	s.unlocked(func() { st.raw, err = s.propose(ctx, first) })
	if err != nil {
		place.Free()
		if st.raw == nil && ctx.Err() == nil {
			s.close(err)
			return nil, session.ErrGone
		}
		return nil, err
	}
	s.streams[st] = struct{}{}
	st.wrote(len(offer.Payload))
	go st.negotiate(append([]session.Offer{offer}, offer.Alternatives...))
	return st, nil
}

func (s *Session) gone() error {
	if s.err != nil {
		return session.ErrGone
	}
	return nil
}

// propose opens a stream and writes its first bytes. It fails only if the muxer has
// ended, or ctx has: anything else shows in the answer.
func (s *Session) propose(ctx context.Context, first []byte) (route.Stream, error) {
	raw, err := s.muxer.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Reset() }) // never fails
	_, _ = raw.Write(first)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	return raw, nil
}

// negotiate reads the peer's answer, and then sends what was held back.
func (st *stream) negotiate(offers []session.Offer) {
	s := st.s
	protocols := make([]string, len(offers))
	for i, offer := range offers {
		protocols[i] = offer.Protocol
	}
	stop := s.liveness.AfterFunc(s.PeerTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !st.accepted {
			st.fail(fmt.Errorf("%w (%v)", route.ErrTimeout, s.PeerTimeout))
		}
	})
	chosen, err := multistream.AwaitChoice(st.raw, protocols...)
	stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || st.err != nil {
		st.fail(st.explain(err))
		return
	}
	st.protocol, st.accepted = protocols[chosen], true
	if len(offers) > 1 {
		st.held = slices.Concat(offers[chosen].Payload, st.held)
		st.wrote(len(offers[chosen].Payload))
	}
	st.applyDeadlines()
	st.changed.Broadcast()
	if st.holding {
		s.unlocked(func() { _, err = st.raw.Write(st.held) })
		if err != nil {
			st.lose(st.explain(err)) // the peer may have answered all the same
		}
		st.held, st.holding = nil, false
		st.applyDeadlines()
	}
	st.conclude()
}

// explain turns the muxer's error into the stream's.
func (st *stream) explain(err error) error {
	switch {
	case st.err != nil:
		return st.err
	// The reset may overtake the refusal, if bytes followed our proposal.
	case errors.Is(err, fault.ErrUnsupported):
		return fmt.Errorf("%w %s", fault.ErrUnsupported, st.protocol)
	case errors.Is(err, route.ErrClosed) && st.s.err != nil:
		return st.s.err
	}
	return err
}
