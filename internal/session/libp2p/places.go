package libp2p

// Slots for streams, senders and running handlers.

import (
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// streamOwner and handlerOwner are a session in its roles as a session.SlotOwner.
type (
	streamOwner  Session
	handlerOwner Session
)

func (s *Session) initPlaces() {
	s.opened.Init("streams to one peer", &s.mu, (*streamOwner)(s))
	s.opened.Resize(s.Env.Channels+s.Env.SpareChannels(), s.Env.SpareChannels())
	s.running.Init("handlers running", &s.mu, (*handlerOwner)(s))
	s.running.Resize(s.Env.RequestSlots())
}

func (o *handlerOwner) Patience(q *session.Quota) time.Duration {
	return o.Env.HandlerPatience(q, o.calling)
}

func (*handlerOwner) MakeRoom() {}

func (o *streamOwner) Patience(q *session.Quota) time.Duration {
	return o.Env.ChannelPatience(q, o.accepted)
}

// MakeRoom ends idle senders, whose streams hold places.
func (o *streamOwner) MakeRoom() {
	if s := (*Session)(o); s.opened.Starved() && time.Since(s.madeRoom) >= session.MakeRoomEvery {
		s.madeRoom = time.Now()
		s.evict(func(c *sender) bool { return c.usable })
	}
}

// evict ends some of the idle senders that would do, those used longest ago.
func (s *Session) evict(wouldDo func(*sender) bool) {
	var idle []*sender
	for _, c := range s.shared {
		if !c.pumping && (c.stream == nil || !c.stream.owes(c.stream.vouched)) && wouldDo(c) {
			idle = append(idle, c)
		}
	}
	for _, c := range session.ToEvict(s.Env, idle, func(c *sender) uint64 { return c.lastUse }) {
		c.finish()
		if c.stream != nil {
			c.stream.close()
		}
	}
}

// awaitSenderRoom waits until there may be another sender, or key has a shared one.
func (s *Session) awaitSenderRoom(ctx context.Context, key session.Key, private bool) error {
	for s.err == nil && !s.retiring && len(s.senders) >= s.Env.Channels && (private || s.shared[key] == nil) {
		s.evict(func(*sender) bool { return true })
		full := fmt.Errorf("%w: %d channels to one peer", route.ErrLimit, s.Env.Channels)
		switch {
		case len(s.senders) < s.Env.Channels:
		case len(s.shared) == 0: // only their users can end the others
			return full
		default:
			if err := s.changed.Wait(ctx, &s.mu); err != nil {
				return fmt.Errorf("%w: %w", full, err)
			}
		}
	}
	return nil
}

// served is the peer's streams of one protocol.
type served struct {
	streams int
	large   budget.Holder
}

// join counts a stream of the peer's, and returns nil if its protocol has too many.
func (s *Session) join(protocol string) *served {
	sv := s.served[protocol]
	if sv == nil {
		if s.served == nil {
			s.served = map[string]*served{}
		}
		sv = &served{large: budget.Holder{Account: s.account}}
		s.served[protocol] = sv
	}
	if sv.streams == s.Env.Channels {
		return nil
	}
	sv.streams++
	return sv
}

func (s *Session) leave(protocol string, sv *served) {
	sv.streams--
	if sv.streams == 0 {
		delete(s.served, protocol)
	}
}
