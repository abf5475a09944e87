package queue

import (
	"math/bits"
	"runtime"
	"sync"

	pool "github.com/libp2p/go-buffer-pool"
)

// Sizes that double would give a message of 16 MiB and its header 32 MiB. So above
// finerFrom they grow in eighths.
const finerFrom = 1 << 20

var finer [8 * bits.UintSize]sync.Pool // of *[]byte

// class returns the least pooled capacity for size, which is above finerFrom, and its pool.
func class(size int) (capacity int, buffers *sync.Pool) {
	shift := bits.Len(uint(size-1)) - 4
	eighths := (size-1)>>shift + 1 // 9 to 16
	return eighths << shift, &finer[8*shift+eighths-9]
}

// GetBuffer returns size bytes, which need not be zero.
func GetBuffer(size int) []byte {
	if size <= finerFrom {
		return pool.Get(size)
	}
	capacity, buffers := class(size)
	if b, ok := buffers.Get().(*[]byte); ok {
		return (*b)[:size]
	}
	return make([]byte, size, capacity)
}

// copyStep is the most that is copied at once. A copy cannot be preempted, so while a long one
// lasts the garbage collector waits, and with it other goroutines.
const copyStep = 256 << 10

// Append is append for data that may be large. Dst must have the room.
func Append(dst, data []byte) []byte {
	for len(data) > copyStep {
		dst = append(dst, data[:copyStep]...)
		data = data[copyStep:]
		runtime.Gosched()
	}
	return append(dst, data...)
}

// PutBuffer recycles what GetBuffer returned.
func PutBuffer(b []byte) {
	if cap(b) <= finerFrom {
		pool.Put(b)
		return
	}
	_, buffers := class(cap(b))
	buffers.Put(new(b))
}
