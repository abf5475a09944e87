// Package seen recognises messages that come again, in bounded memory.
package seen

import (
	"crypto/sha256"
	"slices"
	"time"
)

const (
	// numbersKept is how far a message may be overtaken by others from its origin.
	numbersKept = 1024
	hashesKept  = 16384
	hashLife    = 5 * time.Second
)

// Numbers is those of one origin's messages. Whatever is older than the ones it keeps,
// or from an earlier incarnation, counts as seen.
type Numbers struct {
	incarnation, floor uint64
	recent             []uint64 // in order
}

// Has reports whether a message has been seen.
func (n *Numbers) Has(incarnation, number uint64) bool {
	if incarnation != n.incarnation {
		return incarnation < n.incarnation
	}
	_, found := slices.BinarySearch(n.recent, number)
	return found || number <= n.floor
}

// Add notes a message, and reports whether it is new.
func (n *Numbers) Add(incarnation, number uint64) bool {
	if n.Has(incarnation, number) {
		return false
	}
	if incarnation > n.incarnation {
		*n = Numbers{incarnation: incarnation}
	}
	i, _ := slices.BinarySearch(n.recent, number)
	n.recent = slices.Insert(n.recent, i, number)
	for len(n.recent) > numbersKept || len(n.recent) > 0 && n.recent[0] == n.floor+1 {
		n.floor, n.recent = n.recent[0], n.recent[1:]
	}
	return true
}

// Hashes is those of the last 5 to 10 seconds, for messages that have no number.
type Hashes struct {
	young, old map[[sha256.Size]byte]bool
	born       time.Time
}

// Add notes a hash, and reports whether it is new. Seeing one again does not prolong it.
func (h *Hashes) Add(now time.Time, hash [sha256.Size]byte) bool {
	if age := now.Sub(h.born); age >= hashLife || len(h.young) == hashesKept {
		if h.old = h.young; age >= 2*hashLife {
			h.old = nil
		}
		h.young, h.born = map[[sha256.Size]byte]bool{}, now
	}
	if h.young[hash] || h.old[hash] {
		return false
	}
	h.young[hash] = true
	return true
}
