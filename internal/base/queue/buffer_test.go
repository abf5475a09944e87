package queue_test

import (
	"testing"

	"github.com/missive/missive/internal/base/queue"
)

func TestLargeBuffersWasteAnEighthAtMost(t *testing.T) {
	for _, size := range []int{1<<20 + 1, 9 << 17, 2<<20 - 1, 2 << 20, 2<<20 + 1, 16<<20 + 5} {
		for range 2 { // fresh, and recycled
			b := queue.GetBuffer(size)
			if len(b) != size || cap(b) > size+size/8 {
				t.Errorf("for %d: length %d, capacity %d", size, len(b), cap(b))
			}
			queue.PutBuffer(b)
		}
	}
}
