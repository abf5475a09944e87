package native

// Idle shared channels give their slots to protocols that wait for one.

import (
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

// MakeRoom implements session.Kind.
func (s *Session) MakeRoom() {
	if !s.wantsRoom() || s.EvictedRecently() && len(s.evicted) > 0 {
		return
	}
	var idle []*sender
	for _, c := range s.senders {
		if c.idle() {
			idle = append(idle, c)
		}
	}
	for _, c := range session.Evictable(&s.Core, idle, func(c *sender) uint64 { return c.lastUse }) {
		c.evict()
	}
}

// wantsRoom reports whether idle channels should close. Those that fit in the spare slots
// do not, for a protocol that has all the others.
func (s *Session) wantsRoom() bool {
	return s.Outgoing.Starved() || s.Outgoing.Contended() && len(s.senders) > s.Env.SpareChannels()
}

// idle reports whether a shared channel could close, and nobody notice.
func (c *sender) idle() bool {
	return !c.private() && c.err == nil && c.accepted && c.acked == c.sent && c.calls.Len() == 0 && !c.room.Waiting()
}

func (c *sender) evict() { c.reset(pb.Reset_DONE, "", route.ErrClosed) }

func (c *sender) onAllAcked() {
	if c.s.wantsRoom() && c.idle() {
		c.evict()
	}
}

// evictionUnacked reports whether the peer may not know that key's last channel has ended.
// It would then handle the next one's messages beside that one's, and not after them.
func (s *Session) evictionUnacked(key session.Key) bool {
	old := s.evicted[key]
	return old != nil && s.control.err == nil && s.control.acked < old.resetMark
}
