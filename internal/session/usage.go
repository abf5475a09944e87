package session

// How much a session is used, which decides when it is idle, which channel makes room for
// another, and whether a wait looks like a deadlock.

import (
	"cmp"
	"slices"
	"time"
)

// makeRoomEvery is how long channels that are closing get to free their slots.
const makeRoomEvery = 250 * time.Millisecond

type usage struct {
	clock     uint64 // counts uses
	idleAt    uint64 // the clock at the last check for idleness
	calls     int    // our requests that wait for replies
	evictedAt time.Time
}

// Touch records a use of the session, and returns a number that is higher for each.
func (u *usage) Touch() uint64 {
	u.clock++
	return u.clock
}

// TakeIdle reports whether the session has gone unused since the last call.
func (u *usage) TakeIdle() bool {
	idle := u.idleAt == u.clock
	u.idleAt = u.clock
	return idle
}

// Calls returns how many of our requests wait for replies.
func (u *usage) Calls() int { return u.calls }

// CountCall adds n to Calls, and to the node's count.
func (c *Core) CountCall(n int) {
	c.calls += n
	c.Env.Calls.Add(int64(n))
}

// EvictedRecently reports whether the channels that Evictable last chose may still be closing.
func (u *usage) EvictedRecently() bool { return time.Since(u.evictedAt) < makeRoomEvery }

// Evictable returns those of the idle channels that were used longest ago. It takes several,
// for the peer may keep a channel's slot until it has handled what came on it.
func Evictable[C any](c *Core, idle []C, lastUse func(C) uint64) []C {
	c.evictedAt = time.Now()
	slices.SortFunc(idle, func(a, b C) int { return cmp.Compare(lastUse(a), lastUse(b)) })
	return idle[:min(len(idle), 1+c.Env.Channels/16)]
}
