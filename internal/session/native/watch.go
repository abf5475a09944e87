package native

import "context"

// A watch cancels the calls that share one context, as a server's or a batch's do. Their callers
// then wait for their replies alone, and not all at that context's lock.
type watch struct {
	last  <-chan struct{} // the latest call's Done
	done  <-chan struct{} // that is being watched, while calls is not zero
	calls int
	stop  func() bool
}

// watchIfShared takes over the cancellation of a new call, if its context is that of other calls.
func (c *sender) watchIfShared(ctx context.Context, pending *call) {
	w, done := &c.watch, ctx.Done()
	shared := done != nil && done == w.last && c.calls.Len() > 1
	w.last = done
	if w.calls == 0 && shared {
		w.done = done
		w.stop = context.AfterFunc(ctx, c.cancelWatched)
	} else if w.calls == 0 || done != w.done {
		return
	}
	w.calls++
	pending.watched = ctx
}

func (c *sender) cancelWatched() {
	c.s.Conn.Lock()
	defer c.s.Conn.Unlock()
	for pending := range c.calls.All() {
		if pending.watched != nil && pending.watched.Err() != nil {
			c.cancel(pending, context.Cause(pending.watched))
		}
	}
}

// forget follows the end of a call.
func (w *watch) forget(pending *call) {
	if pending.watched == nil {
		return
	}
	pending.watched = nil
	w.calls--
	if w.calls == 0 {
		w.stop()
		w.stop = nil
	}
}
