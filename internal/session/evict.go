package session

import (
	"cmp"
	"slices"
	"time"
)

// MakeRoomEvery is how long channels that are closing get to free their places.
const MakeRoomEvery = 250 * time.Millisecond

// ToEvict returns those of the idle channels that were used longest ago. It takes several,
// for the peer may keep a channel's place until it has handled what came on it.
func ToEvict[C any](e *Env, idle []C, lastUse func(C) uint64) []C {
	slices.SortFunc(idle, func(a, b C) int { return cmp.Compare(lastUse(a), lastUse(b)) })
	return idle[:min(len(idle), 1+e.Channels/16)]
}
