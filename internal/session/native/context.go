package native

import (
	"context"
	"sync"
	"time"
)

// A lazyContext is a context that can be cancelled, and costs nothing until a
// handler looks at it. Most never do.
type lazyContext struct {
	served   *served
	deadline time.Time // the caller's, or zero

	mu        sync.Mutex
	cancelled bool
	inner     context.Context
	stop      context.CancelFunc
}

func (c *lazyContext) real() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return c.inner
	}
	if c.deadline.IsZero() {
		c.inner, c.stop = context.WithCancel(context.Background())
	} else {
		c.inner, c.stop = context.WithDeadline(context.Background(), c.deadline)
	}
	if c.cancelled {
		c.stop()
	}
	return c.inner
}

func (c *lazyContext) cancel() {
	c.mu.Lock()
	c.cancelled = true
	stop := c.stop
	c.mu.Unlock()
	// A caller who times out cancels too. The deadline then says better why.
	if stop != nil && (c.deadline.IsZero() || time.Until(c.deadline) > 0) {
		stop()
	}
}

func (c *lazyContext) Deadline() (deadline time.Time, ok bool) {
	return c.deadline, !c.deadline.IsZero()
}

func (c *lazyContext) Done() <-chan struct{} { return c.real().Done() }

func (c *lazyContext) Err() error { return c.real().Err() }

func (c *lazyContext) Value(key any) any {
	if key == (servedKey{}) {
		return c.served
	}
	return c.real().Value(key)
}

type servedKey struct{}

// servedOf returns the request from whose handler's context ctx derives, or nil.
func servedOf(ctx context.Context) *served {
	r, _ := ctx.Value(servedKey{}).(*served)
	return r
}
