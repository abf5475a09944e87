package record

import (
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/route"
)

// MaxBundled is the largest message in a bundle, where its length is one byte.
const MaxBundled = 255

// A Bundle is a record of kind Bundled that is being filled. The zero value takes no message.
type Bundle struct {
	data []byte
	size int
}

// NewBundle returns an empty bundle of up to size bytes, which is to be freed.
func NewBundle(size int) Bundle { return Bundle{append(pool.Get(size)[:0], Bundled), size} }

// Bytes returns the record.
func (b *Bundle) Bytes() []byte { return b.data }

// Close makes the bundle take no more.
func (b *Bundle) Close() { b.size = 0 }

// Add copies data into the bundle, and reports false if it does not fit.
func (b *Bundle) Add(data []byte) bool {
	n := len(b.data)
	if len(data) > MaxBundled || len(data) >= b.size-n {
		return false
	}
	b.data = b.data[:n+1+len(data)]
	b.data[n] = byte(len(data))
	copy(b.data[n+1:], data)
	return true
}

// Free recycles the bundle, and makes it zero.
func (b *Bundle) Free() {
	pool.Put(b.data)
	*b = Bundle{}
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
