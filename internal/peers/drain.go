package peers

// Waiting for what was sent: Flush, Disconnect and Close.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// each runs do for the sessions at once, and joins the errors.
func each(sessions []session.Session, do func(session.Session) error) error {
	if len(sessions) == 1 {
		return do(sessions[0])
	}
	errs := make([]error, len(sessions))
	var all sync.WaitGroup
	for i, s := range sessions {
		all.Go(func() { errs[i] = do(s) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// Flush is Node.Flush.
func (t *Table) Flush(ctx context.Context, ids ...peer.ID) error {
	t.mu.Lock()
	if t.env.Closing.Load() {
		t.mu.Unlock()
		return errNodeClosed
	}
	f := t.doubts.beginFlush(ids)
	dialling := t.awaitDials(ctx, ids)
	t.mu.Unlock()
	waiting := each(t.Sessions(true, ids...), func(s session.Session) error { return s.Flush(ctx) })
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(dialling, waiting, t.doubts.endFlush(f))
}

var (
	errNodeClosed   = fmt.Errorf("the node is %w", route.ErrClosed)
	errDisconnected = fmt.Errorf("the connection is being %w", route.ErrClosed)
)

// Disconnect is Node.Disconnect.
func (t *Table) Disconnect(id peer.ID) error {
	t.mu.Lock()
	p := t.record(id)
	p.users++
	p.leaving++
	for _, d := range p.dials {
		d.cancel(errDisconnected)
	}
	p.changed.Broadcast()
	t.mu.Unlock()
	err := t.shutdown(id)
	t.mu.Lock()
	defer t.mu.Unlock()
	p.users--
	p.leaving--
	t.prune(p)
	return err
}

// Close is Node.Close, but for releasing the router.
func (t *Table) Close() error {
	t.mu.Lock()
	t.env.Closing.Store(true)
	t.mu.Unlock()
	t.cancel(errNodeClosed)
	err := t.shutdown()
	t.dialing.Wait()
	return err
}

func (t *Table) shutdown(ids ...peer.ID) error {
	limit := t.config.CloseTimeout
	ctx, cancel := context.WithTimeoutCause(context.Background(), limit, fmt.Errorf("%w after %v", context.DeadlineExceeded, limit))
	defer cancel()
	t.mu.Lock()
	dialling := t.awaitDials(ctx, ids)
	t.mu.Unlock()
	stop := func(s session.Session) error { return s.Shutdown(ctx) }
	// Relayed sessions go first, while those that carry them are still there.
	relayed := slices.DeleteFunc(t.Sessions(true, ids...), func(s session.Session) bool { return !isRelayed(s) })
	unhandled := each(relayed, stop)
	if len(relayed) > 0 && len(ids) == 0 {
		t.config.DrainCircuits(ctx)
	}
	rest := slices.DeleteFunc(t.Sessions(true, ids...), func(s session.Session) bool { return slices.Contains(relayed, s) })
	unhandled = errors.Join(unhandled, each(rest, stop))
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(dialling, unhandled, t.doubts.forClose(ids))
}
