package session

// Waiting for a slot is a deadlock if those who hold the slots are themselves waiting, through the
// peer, for those who want one. So a protocol that looks stuck in that way is refused instead.

import (
	"fmt"
	"time"
)

// How long a protocol may go without taking or freeing a slot, by how strong the evidence is.
const (
	sureDeadlock     = time.Second
	likelyDeadlock   = 8 * time.Second
	PossibleDeadlock = 2 * time.Minute
)

// manyHolders are too many for as many requests back to the peer to be chance.
const manyHolders = 64

// evidence is what suggests that a protocol is in a deadlock.
type evidence struct {
	// CallingBack counts the requests that its running handlers are making of the same peer.
	CallingBack int
	// BlocksPeerUntil is until when the peer claims that its own handlers wait for the protocol.
	BlocksPeerUntil time.Time
	// Successors counts the channels of other sessions that wait for its requests to start.
	Successors int

	stalledSince time.Time // zero until somebody waits
	checkedAt    time.Time
}

func (e *evidence) onProgress() { e.stalledSince = time.Time{} }

// BlocksPeer reports whether the peer's handlers wait for the protocol's requests.
func (e *evidence) BlocksPeer() bool { return time.Now().Before(e.BlocksPeerUntil) }

// Stuck reports whether the holders seem to wait for those who wait for them. It is for a
// waiter to call, and counts the time from its first call.
func (q *Quota) Stuck() bool {
	now := time.Now()
	if q.stalledSince.IsZero() || now.Sub(q.checkedAt) > 4*recheckEvery { // only time spent waiting counts
		q.stalledSince = now
	}
	q.checkedAt = now
	timeout := q.stallTimeout()
	return timeout > 0 && now.Sub(q.stalledSince) >= timeout
}

// stallTimeout returns how long the protocol may stall, or 0 if nothing suggests a deadlock.
func (q *Quota) stallTimeout() time.Duration {
	c := q.slots.core
	switch held := max(q.Held(), 1); {
	case q.slots.areChannels():
		if q.Held() > 0 && c.Incoming >= max(held, c.Env.Channels/2) { // the peer is as full of its own
			return likelyDeadlock
		}
	case q.CallingBack >= held && q.BlocksPeer():
		return sureDeadlock
	case c.calls >= held && held >= manyHolders: // without their handlers' contexts
		return likelyDeadlock
	case q.Successors > 0 && int(c.Env.Calls.Load()) >= held: // by way of the peer's next session
		return likelyDeadlock
	case int(c.Env.Calls.Load()) >= held: // by way of other peers
		return PossibleDeadlock
	}
	return 0
}

// Deadlock explains why a stuck protocol is refused.
func (q *Quota) Deadlock() string {
	return fmt.Sprintf("%s has %d %v, which seem to wait for this one", q.protocol, q.Held(), q.slots)
}
