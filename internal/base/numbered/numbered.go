// Package numbered is a map whose keys count up, and are mostly removed soon.
package numbered

import "iter"

// recentSlots is how many consecutive numbers are found without hashing.
const recentSlots = 256

// A Table holds, for instance, the requests under way on a channel. Their numbers
// count up and most end soon, so each has the slot that its number gives, unless an
// older one still holds that. The zero value is empty.
type Table[T any] struct {
	recent []slot[T] // a power of two long
	others map[uint64]*T
	count  int
}

type slot[T any] struct {
	number uint64
	value  *T
}

func (t *Table[T]) slot(number uint64) *slot[T] { return &t.recent[number&uint64(len(t.recent)-1)] }

// Len returns how many values there are.
func (t *Table[T]) Len() int { return t.count }

// Get returns the value with that number, or nil.
func (t *Table[T]) Get(number uint64) *T {
	if t.count == 0 {
		return nil
	}
	if s := t.slot(number); s.number == number && s.value != nil {
		return s.value
	}
	return t.others[number]
}

// Add takes a number that is not in the table.
func (t *Table[T]) Add(number uint64, value *T) {
	t.count++
	if 2*t.count > len(t.recent) && len(t.recent) < recentSlots {
		old := t.recent
		t.recent = make([]slot[T], max(2, 2*len(old)))
		for _, s := range old {
			if s.value != nil {
				*t.slot(s.number) = s
			}
		}
	}
	if s := t.slot(number); s.value == nil {
		*s = slot[T]{number, value}
		return
	}
	if t.others == nil {
		t.others = map[uint64]*T{}
	}
	t.others[number] = value
}

// Remove takes a number that is in the table.
func (t *Table[T]) Remove(number uint64) {
	t.count--
	if s := t.slot(number); s.number == number && s.value != nil {
		s.value = nil
	} else {
		delete(t.others, number)
	}
}

// All yields the values. The caller may remove each as it gets it.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, s := range t.recent {
			if s.value != nil && !yield(s.value) {
				return
			}
		}
		for _, value := range t.others {
			if !yield(value) {
				return
			}
		}
	}
}
