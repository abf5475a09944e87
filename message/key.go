package message

// A Key names a value of type T in a [Context]. Keys are distinct even when
// their names are equal. Values stay inside the node: none crosses the wire.
type Key[T any] struct{ id *string }

// value is an entry in a context's list, which is replaced and never altered.
type value struct {
	id   *string
	data any // a T, for the Key[T] with this id
	next *value
}

// NewKey returns a new key; name is only for printing.
func NewKey[T any](name string) Key[T] { return Key[T]{&name} }

// Get looks for the key in c and then in the contexts that c inherits from.
func (k Key[T]) Get(c *Context) (v T, ok bool) {
	for ; c != nil; c = c.parent {
		for entry := c.values.Load(); entry != nil; entry = entry.next {
			if entry.id == k.id {
				v, _ = entry.data.(T) // fails only for a nil interface, which v already is
				return v, true
			}
		}
	}
	return v, false
}

// Set stores v in c itself, hiding any inherited value.
func (k Key[T]) Set(c *Context, v T) {
	for {
		old := c.values.Load()
		swapped := c.values.CompareAndSwap(old, &value{k.id, v, old.without(k.id)})
		if swapped {
			return
		}
	}
}

// String returns the key's name.
func (k Key[T]) String() string { return *k.id }

// without returns the list less the entry for id. It copies the entries before that one.
func (v *value) without(id *string) *value {
	switch {
	case v == nil:
		return nil
	case v.id == id:
		return v.next
	}
	return &value{v.id, v.data, v.next.without(id)}
}

// Values are the typed keys that one context holds itself, apart from those it inherits. They
// never change, so keeping them costs a pointer. The zero value is none, and two are equal
// only if one was copied from the other.
type Values struct{ first *value }

// Values returns the keys that c holds itself. A layer that queues a message, or makes new
// ones from it, passes them on with [Context.SetValues].
func (c *Context) Values() Values { return Values{c.values.Load()} }

// SetValues replaces the keys that c holds itself.
func (c *Context) SetValues(v Values) {
	if c.values.Load() != v.first { // an atomic store is slow, and these seldom differ
		c.values.Store(v.first)
	}
}
