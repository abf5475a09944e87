package wait

import (
	"context"
	"sync"
)

// A Cond is like sync.Cond, with cancellation. The caller's lock guards it. Waking a
// waiter, or its giving up, costs the same however many others there are.
type Cond struct{ first, last, spare *waiter }

type waiter struct {
	prev, next *waiter
	mark       uint64
	wake       chan struct{}
}

// Wait releases l until the caller is woken or ctx ends. If both happen it returns nil,
// so that no Signal is lost.
func (c *Cond) Wait(ctx context.Context, l sync.Locker) error { return c.WaitFor(ctx, l, 0) }

// WaitFor is Wait for a count to get to mark: Reach leaves the caller asleep until then.
func (c *Cond) WaitFor(ctx context.Context, l sync.Locker, mark uint64) error {
	w := c.spare
	c.spare = nil
	if w == nil {
		w = &waiter{wake: make(chan struct{}, 1)}
	}
	w.mark = mark
	c.insert(w)
	l.Unlock()
	var err error
	select {
	case <-w.wake:
		l.Lock()
	case <-ctx.Done():
		l.Lock()
		select {
		case <-w.wake:
		default:
			c.remove(w)
			err = context.Cause(ctx)
		}
	}
	c.spare = w
	return err
}

// Until is Wait until done holds. It asks first, and after each wake-up.
func (c *Cond) Until(ctx context.Context, l sync.Locker, done func() bool) error {
	for !done() {
		if err := c.Wait(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// insert keeps the waiters in order of mark, and then of arrival.
func (c *Cond) insert(w *waiter) {
	w.prev, w.next = c.last, nil
	for w.prev != nil && w.prev.mark > w.mark {
		w.prev, w.next = w.prev.prev, w.prev
	}
	*c.after(w.prev) = w
	*c.before(w.next) = w
}

func (c *Cond) remove(w *waiter) {
	*c.after(w.prev) = w.next
	*c.before(w.next) = w.prev
	w.prev, w.next = nil, nil
}

// after returns the link to what follows w, or for nil to the first waiter.
func (c *Cond) after(w *waiter) **waiter {
	if w == nil {
		return &c.first
	}
	return &w.next
}

// before returns the link to what precedes w, or for nil to the last waiter.
func (c *Cond) before(w *waiter) **waiter {
	if w == nil {
		return &c.last
	}
	return &w.prev
}

// Waiting reports whether anybody waits.
func (c *Cond) Waiting() bool { return c.first != nil }

// Signal wakes the first waiter, if there is one.
func (c *Cond) Signal() {
	if w := c.first; w != nil {
		c.remove(w)
		w.wake <- struct{}{}
	}
}

// Reach wakes the waiters whose marks are at most count.
func (c *Cond) Reach(count uint64) {
	for c.first != nil && c.first.mark <= count {
		c.Signal()
	}
}

// Broadcast wakes every waiter.
func (c *Cond) Broadcast() {
	for c.first != nil {
		c.Signal()
	}
}
