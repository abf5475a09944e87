// Package heap is a binary min-heap whose elements know their index, so that any of them can
// be moved or removed.
package heap

// An Element is told its index whenever that changes.
type Element[E any] interface {
	Less(other E) bool
	SetIndex(i int)
}

// A Heap has its least element first. The children of element i are 2i+1 and 2i+2.
type Heap[E Element[E]] []E

// Push adds e.
func (h *Heap[E]) Push(e E) {
	*h = append(*h, e)
	h.Fix(len(*h) - 1)
}

// Remove takes out element i.
func (h *Heap[E]) Remove(i int) {
	all, last := *h, len(*h)-1
	all[i] = all[last]
	clear(all[last:])
	*h = all[:last]
	if i < last {
		h.Fix(i)
	}
}

// Fix moves element i to where it belongs, after its key has changed.
func (h *Heap[E]) Fix(i int) {
	all := *h
	e := all[i]
	for i > 0 && e.Less(all[(i-1)/2]) {
		parent := (i - 1) / 2
		h.put(i, all[parent])
		i = parent
	}
	for 2*i+1 < len(all) {
		child := 2*i + 1
		if child+1 < len(all) && all[child+1].Less(all[child]) {
			child++
		}
		if !all[child].Less(e) {
			break
		}
		h.put(i, all[child])
		i = child
	}
	h.put(i, e)
}

func (h *Heap[E]) put(i int, e E) {
	(*h)[i] = e
	e.SetIndex(i)
}
