// Package backlog is a bounded queue that slows its producers down for a consumer that
// is slow, but not for one that has stalled.
package backlog

import (
	"context"
	"sync"
	"time"
)

// stallTimeout is how long a consumer may take nothing before producers stop waiting for it.
const stallTimeout = time.Second

// A Queue has one consumer. Each item has a cost, and the total has a limit.
type Queue[T any] struct {
	limit int
	ready chan struct{}

	mu      sync.Mutex
	items   []item[T]
	cost    int
	movedAt time.Time     // when one was last taken, or put in an empty queue
	drained chan struct{} // closed when the cost is down to half of what producers wait at
}

type item[T any] struct {
	value T
	cost  int
}

// New returns an empty queue.
func New[T any](limit int) *Queue[T] { return &Queue[T]{limit: limit, ready: make(chan struct{}, 1)} }

// Put adds an item, or reports that it does not fit. It never waits.
func (q *Queue[T]) Put(value T, cost int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.cost+cost > q.limit {
		return false
	}
	if len(q.items) == 0 {
		q.movedAt = time.Now()
		q.Wake()
	}
	q.items = append(q.items, item[T]{value, cost})
	q.cost += cost
	return true
}

// Pace waits while the queue is over a sixteenth full, which leaves the rest to producers
// that cannot wait. It gives up when ctx ends or the consumer has stalled.
func (q *Queue[T]) Pace(ctx context.Context) {
	for ctx.Err() == nil {
		q.mu.Lock()
		if q.cost <= q.limit/16 || time.Since(q.movedAt) >= stallTimeout {
			q.mu.Unlock()
			return
		}
		if q.drained == nil {
			q.drained = make(chan struct{})
		}
		drained, stalled := q.drained, time.After(stallTimeout-time.Since(q.movedAt))
		q.mu.Unlock()
		select {
		case <-drained:
		case <-stalled:
		case <-ctx.Done():
		}
	}
}

// Take returns the oldest item, if there is one.
func (q *Queue[T]) Take() (value T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return value, false
	}
	first := q.items[0]
	q.items[0] = item[T]{}
	q.items = q.items[1:]
	q.cost -= first.cost
	q.movedAt = time.Now()
	if q.drained != nil && q.cost <= q.limit/32 {
		close(q.drained)
		q.drained = nil
	}
	return first.value, true
}

// Wait returns once an item may have come since Take last found none, or after Wake.
// It reports false if ctx has ended.
func (q *Queue[T]) Wait(ctx context.Context) bool {
	select {
	case <-q.ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// Wake ends a Wait, now or the next, for a consumer that has other work too.
func (q *Queue[T]) Wake() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// Next waits for the oldest item. It reports false once ctx has ended and none is left.
func (q *Queue[T]) Next(ctx context.Context) (T, bool) {
	for {
		if value, ok := q.Take(); ok {
			return value, true
		}
		if !q.Wait(ctx) {
			return q.Take()
		}
	}
}
