package heap_test

import (
	"math/rand/v2"
	"testing"

	"github.com/missive/missive/internal/base/heap"
)

type item struct{ key, index int }

func (a *item) Less(b *item) bool { return a.key < b.key }
func (a *item) SetIndex(i int)    { a.index = i }

func TestOrderAndIndexesHoldUnderAnyChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h heap.Heap[*item]
	var items []*item
	for step := range 3000 {
		switch pick := random.IntN(len(items) + 1); {
		case pick == len(items) || step%3 == 0 && step < 2000:
			items = append(items, &item{key: random.IntN(50)})
			h.Push(items[len(items)-1])
		case step%3 == 1:
			items[pick].key = random.IntN(50)
			h.Fix(items[pick].index)
		case random.IntN(10) < 9:
			h.Remove(items[pick].index)
			items = append(items[:pick], items[pick+1:]...)
		}
		if len(h) != len(items) {
			t.Fatalf("step %d: %d elements, want %d", step, len(h), len(items))
		}
		for _, e := range items {
			if h[e.index] != e || e.Less(h[(e.index-1)/2]) {
				t.Fatalf("step %d: element %d is out of place", step, e.index)
			}
		}
	}
}
