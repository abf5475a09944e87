package native

// Slots for the channels that we open, and for the peer's requests.

import (
	"context"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// channelOwner and requestOwner are a session in its roles as a session.SlotOwner.
type (
	channelOwner Session
	requestOwner Session
)

func (s *Session) initPlaces() {
	s.opened.Init("channels to one peer", s.conn, (*channelOwner)(s))
	s.opened.Resize(s.env.Channels, 0)
	s.requests.Init("requests running", s.conn, (*requestOwner)(s))
	s.requests.Resize(s.env.RequestSlots())
}

func (o *requestOwner) Patience(q *session.Quota) time.Duration {
	return o.env.HandlerPatience(q, o.calling)
}

func (*requestOwner) MakeRoom() {}

func (o *channelOwner) Patience(q *session.Quota) time.Duration {
	return o.env.ChannelPatience(q, o.accepted)
}

// MakeRoom closes the idle channels that were used longest ago.
func (o *channelOwner) MakeRoom() {
	s := (*Session)(o)
	if !s.wantsRoom() || time.Since(s.madeRoom) < session.MakeRoomEvery && len(s.evicted) > 0 {
		return
	}
	s.madeRoom = time.Now()
	var idle []*sender
	for _, c := range s.senders {
		if c.idle() {
			idle = append(idle, c)
		}
	}
	for _, c := range session.ToEvict(s.env, idle, func(c *sender) uint64 { return c.lastUse }) {
		c.evict()
	}
}

// wantsRoom reports whether idle channels should close. Those that fit in the spare places
// do not, for a protocol that has all the others.
func (s *Session) wantsRoom() bool {
	return s.opened.Starved() || s.opened.Contended() && len(s.senders) > s.env.SpareChannels()
}

// idle reports whether a shared channel could close, and nobody notice.
func (c *sender) idle() bool {
	return c.kind == pb.StreamHeader_MESSAGES && c.err == nil && c.accepted && c.settled == c.sent &&
		c.calls.count == 0 && !c.room.Waiting()
}

func (c *sender) evict() { c.quit(pb.Reset_DONE, "", route.ErrClosed) }

// takePlace waits until we may open another channel, or giveUp returns an error.
func (s *Session) takePlace(ctx context.Context, protocol string, giveUp func() error) (*session.Quota, error) {
	q := s.opened.Join(protocol)
	defer q.Leave()
	return q, q.Take(ctx, giveUp)
}

// gone says so if the session takes no new work.
func (s *Session) gone() error {
	if s.err != nil || s.retiring {
		return session.ErrGone
	}
	return nil
}
