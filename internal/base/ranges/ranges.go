// Package ranges keeps sets of numbers that mostly run on without a gap.
package ranges

import (
	"slices"
	"sort"
)

// A Range is the numbers from Lo up to, and not including, Hi.
type Range struct{ Lo, Hi uint64 }

// A Set is ranges in ascending order, none touching another.
type Set []Range

// Add inserts [lo, hi). It reports false, and changes nothing, if the set holds any of it.
func (s *Set) Add(lo, hi uint64) bool {
	set := *s
	if n := len(set); n > 0 && set[n-1].Hi == lo {
		set[n-1].Hi = hi
		return true
	}
	i := set.after(lo)
	if i < len(set) && set[i].Lo < hi {
		return false
	}
	joinsBelow, joinsAbove := i > 0 && set[i-1].Hi == lo, i < len(set) && set[i].Lo == hi
	switch {
	case joinsBelow && joinsAbove:
		set[i-1].Hi = set[i].Hi
		*s = slices.Delete(set, i, i+1)
	case joinsBelow:
		set[i-1].Hi = hi
	case joinsAbove:
		set[i].Lo = lo
	default:
		*s = slices.Insert(set, i, Range{lo, hi})
	}
	return true
}

// after returns the index of the first range that ends above n.
func (s Set) after(n uint64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Hi > n })
}

// Has reports whether the set holds n.
func (s Set) Has(n uint64) bool {
	i := s.after(n)
	return i < len(s) && s[i].Lo <= n
}

// Next returns the lowest number that the set does not hold.
func (s Set) Next() uint64 {
	if len(s) == 0 || s[0].Lo > 0 {
		return 0
	}
	return s[0].Hi
}

// End returns one more than the highest number in the set, or 0.
func (s Set) End() uint64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].Hi
}

// Expand returns the number nearest to near whose low 32 bits are low.
func Expand(low uint32, near uint64) uint64 {
	if n := int64(near) + int64(int32(low-uint32(near))); n >= 0 {
		return uint64(n)
	}
	return uint64(low)
}
