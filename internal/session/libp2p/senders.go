package libp2p

// A session's senders, of which there may be Env.Channels.

import (
	"context"
	"fmt"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// Sender implements session.Session.
func (s *Session) Sender(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.openSender(ctx, key, false)
}

// Private implements session.Session.
func (s *Session) Private(ctx context.Context, key session.Key) (session.Sender, error) {
	return s.openSender(ctx, key, true)
}

// openSender takes the lock.
func (s *Session) openSender(ctx context.Context, key session.Key, private bool) (session.Sender, error) {
	if err := s.checkTerms(key.Terms); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if err := s.CheckActive(); err != nil {
			return nil, err
		}
		if c := s.shared[key]; c != nil && !private {
			return c, nil
		}
		if len(s.senders) < s.Env.Channels {
			break
		}
		if err := s.waitForRoom(ctx); err != nil {
			return nil, err
		}
	}
	c := &sender{s: s, key: key, private: private, lastUse: s.Touch()}
	s.senders[c] = struct{}{}
	if !private {
		s.shared[key] = c
	}
	return c, nil
}

// waitForRoom returns once there may be room for another sender.
func (s *Session) waitForRoom(ctx context.Context) error {
	s.evict(func(*sender) bool { return true })
	if len(s.senders) < s.Env.Channels {
		return nil
	}
	full := fmt.Errorf("%w: %d channels to one peer", route.ErrLimit, s.Env.Channels)
	if len(s.shared) == 0 { // only their users can end the others
		return full
	}
	if err := s.Changed.Wait(ctx, &s.mu); err != nil {
		return fmt.Errorf("%w: %w", full, err)
	}
	return nil
}

// MakeRoom implements session.Kind, and needs the lock. It ends idle senders whose streams hold slots.
func (s *Session) MakeRoom() {
	if s.Outgoing.Starved() && !s.EvictedRecently() {
		s.evict((*sender).hasStream)
	}
}

// evict ends some of the idle senders that are eligible, those used longest ago.
func (s *Session) evict(eligible func(*sender) bool) {
	var unused []*sender
	for _, c := range s.shared {
		if c.state == idle && !c.hasUnacked() && eligible(c) {
			unused = append(unused, c)
		}
	}
	for _, c := range session.Evictable(&s.Core, unused, func(c *sender) uint64 { return c.lastUse }) {
		c.finish()
		if c.stream != nil {
			c.stream.CloseLocked()
		}
	}
}
