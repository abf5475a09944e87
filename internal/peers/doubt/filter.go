package doubt

// Reports that nobody asks for cannot be kept for ever, and must not be lost. So an evicted one
// is recorded in a Bloom filter. A false positive reports a loss that never happened, but no
// real loss is missed.

import (
	"hash/maphash"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
)

// With these, a filter of 2 MiB errs once in 500 million at 50,000 subjects, and once in a
// thousand at a million.
const (
	filterBits   = 1 << 24
	filterHashes = 6
)

// A subject is whose messages are in doubt. The protocol is "" for any.
type subject struct {
	peer     peer.ID
	protocol string
}

// A filter is a set of subjects. Nil is empty.
type filter struct {
	seed  maphash.Seed
	words [filterBits / 64]uint64
	// taken is the subjects that have been removed. Subjects share bits, so no bit is ever
	// cleared. If this cache evicts a subject, its report is only repeated.
	taken *lru.Cache[subject, struct{}]
}

func newFilter() *filter {
	f := &filter{seed: maphash.MakeSeed()}
	f.taken, _ = lru.New[subject, struct{}](maxEntries) // fails only for a size below 1
	return f
}

func (f *filter) bits(s subject) (bits [filterHashes]uint32) {
	hash := maphash.Comparable(f.seed, s)
	for i := range bits {
		bits[i] = (uint32(hash) + uint32(i)*uint32(hash>>32|1)) % filterBits
	}
	return bits
}

// with returns the filter with s added.
func (f *filter) with(s subject) *filter {
	if f == nil {
		f = newFilter()
	}
	for _, bit := range f.bits(s) {
		f.words[bit/64] |= 1 << (bit % 64)
	}
	f.taken.Remove(s)
	return f
}

func (f *filter) has(s subject) bool {
	if f == nil {
		return false
	}
	for _, bit := range f.bits(s) {
		if f.words[bit/64]&(1<<(bit%64)) == 0 {
			return false
		}
	}
	_, taken := f.taken.Get(s)
	return !taken
}

// take removes s, and reports whether it was there.
func (f *filter) take(s subject) bool {
	if !f.has(s) {
		return false
	}
	f.taken.Add(s, struct{}{})
	return true
}
