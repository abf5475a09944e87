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

// At returns the i-th item from the front. The pointer is valid until the next Push.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Back returns the last item.
func (r *Ring[T]) Back() *T { return r.At(r.n - 1) }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) { *r.Add() = v }

// Add adds a zero item at the back, and returns it. For a large item that is quicker than Push.
func (r *Ring[T]) Add() *T {
	if r.n == len(r.items) {
		r.grow()
	}
	r.n++
	return r.Back()
}

func (r *Ring[T]) grow() {
	items := make([]T, max(2, 2*r.n))
	copy(items[copy(items, r.items[r.head:]):], r.items[:r.head])
	r.items, r.head = items, 0
}

// Pop removes the front item and returns it.
func (r *Ring[T]) Pop() T {
	v := *r.At(0)
	r.Drop()
	return v
}

// Drop removes the front item.
func (r *Ring[T]) Drop() {
	var zero T
	*r.At(0) = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.n--
}

// PopBack removes the last item and returns it.
func (r *Ring[T]) PopBack() (v T) {
	v, *r.Back() = *r.Back(), v
	r.n--
	return v
}

// Shrink frees a large ring if it is empty.
func (r *Ring[T]) Shrink() {
	if r.n == 0 && len(r.items) > keptWhenEmpty {
		*r = Ring[T]{}
	}
}
