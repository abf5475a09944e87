// Package wait lets goroutines sleep on state that a lock guards, until it
// changes, their context ends, or a deadline passes.
package wait

import (
	"context"
	"sync"
	"time"
)

// A Deadline is one direction's deadline of a net.Conn. The caller's lock guards it.
type Deadline struct {
	at    time.Time
	timer *time.Timer
}

// Set moves the deadline; the zero time clears it. Waiters on c are woken now,
// and again, under l, when the time comes.
func (d *Deadline) Set(at time.Time, l sync.Locker, c *Cond) {
	d.Stop()
	d.at = at
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), func() {
			l.Lock()
			defer l.Unlock()
			c.Broadcast()
		})
	}
	c.Broadcast()
}

// At returns the deadline, or zero.
func (d *Deadline) At() time.Time { return d.at }

// Passed reports whether the deadline is set and has come.
func (d *Deadline) Passed() bool { return !d.at.IsZero() && time.Until(d.at) <= 0 }

// Stop releases the deadline's timer.
func (d *Deadline) Stop() {
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earliest returns the first of the times that are not zero, or zero.
func Earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// A Mutex is for holders that block. Unlike with a sync.Mutex, virtual time
// goes on while others wait for it. The zero value is free.
type Mutex struct {
	mu    sync.Mutex
	taken bool
	freed Cond
}

// Lock waits until the mutex is free, and takes it.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.taken {
		_ = m.freed.Wait(context.Background(), &m.mu) // never cancelled
	}
	m.taken = true
}

// Unlock frees the mutex.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.taken = false
	m.freed.Signal()
}
