// Package queue has the first-in, first-out containers of the data path. They do
// not allocate in a steady state, and hold next to nothing when empty. Their
// owners bound them.
package queue

// keptWhenEmpty is the largest ring that Shrink leaves alone.
const keptWhenEmpty = 16

// A Ring is a queue that can be indexed. The zero value is empty.
type Ring[T any] struct {
	items   []T // its length is a power of two
	head, n int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.n }

// At returns the i-th item from the front. The pointer is good until the next Push.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Back returns the last item.
func (r *Ring[T]) Back() *T { return r.At(r.n - 1) }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) {
	if r.n == len(r.items) {
		items := make([]T, max(2, 2*r.n))
		copy(items[copy(items, r.items[r.head:]):], r.items[:r.head])
		r.items, r.head = items, 0
	}
	r.n++
	*r.Back() = v
}

// Pop removes the front item and returns it.
func (r *Ring[T]) Pop() T {
	var zero T
	front := r.At(0)
	v := *front
	*front = zero
	r.head, r.n = (r.head+1)&(len(r.items)-1), r.n-1
	return v
}

// Shrink frees a large ring if it is empty.
func (r *Ring[T]) Shrink() {
	if r.n == 0 && len(r.items) > keptWhenEmpty {
		*r = Ring[T]{}
	}
}
