package path

import (
	"math/rand/v2"
	"slices"

	"github.com/missive/missive/internal/base/ranges"
)

// A number is skipped after one to two windows of packets, within these bounds. So a
// peer that hides losses is found out before its claims have grown the window much.
const minSkip, maxSkip = 256, 8192

// skips leaves a packet number out now and then, which only a peer that acknowledges
// what it has not seen will claim (RFC 9000, 21.4).
type skips struct {
	next   uint64    // the next number to leave out; 0 before the first packet
	recent [4]uint64 // the latest that were; 0 if none
}

// skipIfDue reports whether number is to be left out, and if so records it.
func (s *skips) skipIfDue(number uint64, outstanding int) bool {
	if number < s.next {
		return false
	}
	first := s.next == 0
	period := uint64(min(max(outstanding, minSkip), maxSkip))
	s.next = number + period + rand.Uint64N(period)
	if first {
		return false
	}
	copy(s.recent[1:], s.recent[:])
	s.recent[0] = number
	return true
}

// anyIn reports whether the peer claims to have received a number that was skipped.
func (s *skips) anyIn(acked ranges.Set) bool {
	return slices.ContainsFunc(s.recent[:], func(number uint64) bool { return number != 0 && acked.Has(number) })
}
