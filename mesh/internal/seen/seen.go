// Package seen recognises messages that come again, in bounded memory.
package seen

import (
	"errors"
	"slices"
	"time"
)

const (
	// numbersKept is how far a message may be overtaken by others from its origin.
	numbersKept = 1024
	hashesKept  = 1 << 18
	hashLife    = 5 * time.Second
)

// Why a message is not new. The texts name the mesh's counters.
var (
	ErrDuplicate = errors.New("duplicate")
	// ErrTooLate means that there is no telling whether it has come before.
	ErrTooLate = errors.New("too late")
	// ErrFull means that there is no room to record it.
	ErrFull = errors.New("relay limit")
)

// Numbers holds the numbers seen from one origin. Whatever is older than the ones it keeps,
// or from an earlier incarnation, is refused.
type Numbers struct {
	incarnation, floor uint64
	skipped            uint64   // the highest number that the floor has passed unseen
	recent             []uint64 // in order
}

// Check says why a message is not new.
func (n *Numbers) Check(incarnation, number uint64) error {
	_, found := slices.BinarySearch(n.recent, number)
	switch {
	case incarnation > n.incarnation:
		return nil
	case incarnation < n.incarnation || number <= n.skipped:
		return ErrTooLate
	case found || number <= n.floor:
		return ErrDuplicate
	}
	return nil
}

// Add records a message, or says why it is not new.
func (n *Numbers) Add(incarnation, number uint64) error {
	if err := n.Check(incarnation, number); err != nil {
		return err
	}
	if incarnation > n.incarnation {
		*n = Numbers{incarnation: incarnation}
	}
	i, _ := slices.BinarySearch(n.recent, number)
	n.recent = slices.Insert(n.recent, i, number)
	for len(n.recent) > numbersKept || len(n.recent) > 0 && n.recent[0] == n.floor+1 {
		if n.recent[0] > n.floor+1 {
			n.skipped = n.recent[0] - 1
		}
		n.floor, n.recent = n.recent[0], n.recent[1:]
	}
	return nil
}

// Incarnation returns the latest that has been seen.
func (n *Numbers) Incarnation() uint64 { return n.incarnation }

// Hashes holds the hashes seen in the last 5 to 10 seconds, for messages that have no number.
// It forgets none sooner, since that message could then go round a loop.
type Hashes struct {
	current, previous map[uint64]bool
	rotatedAt         time.Time
}

// Add records a hash, or says why not. Seeing one again does not prolong it.
func (h *Hashes) Add(now time.Time, hash uint64) error {
	if age := now.Sub(h.rotatedAt); age >= hashLife {
		h.previous, h.current = h.current, map[uint64]bool{}
		h.rotatedAt = now
		if age >= 2*hashLife {
			h.previous = nil
		}
	}
	switch {
	case h.current[hash] || h.previous[hash]:
		return ErrDuplicate
	case len(h.current) == hashesKept:
		return ErrFull
	}
	h.current[hash] = true
	return nil
}
