package record

import (
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/route"
)

const (
	bundleSize = 8 << 10
	// MaxBundled is the largest message in a bundle, where its length is one byte.
	MaxBundled = 255
)

// A Bundle is a record of kind Bundled that is being filled. Nil takes no message.
type Bundle []byte

// NewBundle returns an empty bundle, which is to be freed.
func NewBundle() Bundle { return append(pool.Get(bundleSize)[:0], Bundled) }

// Add copies data into the bundle, and reports false if it does not fit.
func (b *Bundle) Add(data []byte) bool {
	n := len(*b)
	if len(data) > MaxBundled || len(data) >= cap(*b)-n {
		return false
	}
	*b = (*b)[:n+1+len(data)]
	(*b)[n] = byte(len(data))
	copy((*b)[n+1:], data)
	return true
}

// Free recycles the bundle, and makes it nil.
func (b *Bundle) Free() {
	pool.Put(*b)
	*b = nil
}

var errBundle = fmt.Errorf("%w: a bundle that its messages do not fill", route.ErrMalformed)

// CountBundled checks the data of a received bundle, and returns how many messages it holds.
func CountBundled(data []byte) (count uint64, err error) {
	end := 0
	for ; end < len(data); end += 1 + int(data[end]) {
		count++
	}
	if count == 0 || end != len(data) {
		return 0, errBundle
	}
	return count, nil
}
