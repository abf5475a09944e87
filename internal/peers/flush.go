package peers

// Flush, Disconnect and Close wait for what was sent, and report what is in doubt.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/protocolid"
)

// Doubt implements session.Host.
func (t *Table) Doubt(e *fault.DeliveryError) {
	if protocolid.Housekeeping(e.Protocol) { // the user did not send it, so no call reports it
		t.env.Logger.Debug("a stream of the node's own was cut short", "peer", e.Peer, "protocol", e.Protocol, "cause", e.Err)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addDoubt(e)
}

func (t *Table) addDoubt(e *fault.DeliveryError) {
	t.doubts.Add(e)
	if errors.Is(e, fault.ErrExpired) {
		return
	}
	if p := t.peers[e.Peer]; p != nil {
		for _, o := range p.outboxes[e.Protocol] {
			o.doubted.Store(true)
		}
	}
	t.env.Logger.Debug("messages in doubt", "peer", e.Peer, "protocol", e.Protocol, "cause", e.Err)
}

// Flush is Node.Flush.
func (t *Table) Flush(ctx context.Context, ids ...peer.ID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.env.Closing.Load() {
		return errNodeClosed
	}
	flush := t.doubts.BeginFlush(ids)
	unopened := t.awaitEarlyData(ctx, ids)
	unacked := t.inParallel(t.unfinished(ids), func(s session.Session) error { return s.Flush(ctx) })
	return errors.Join(unopened, unacked, t.doubts.EndFlush(flush))
}

// Disconnect is Node.Disconnect.
func (t *Table) Disconnect(id peer.ID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(id)
	defer t.release(p)
	p.disconnects++
	defer func() {
		p.disconnects--
		p.changed.Broadcast()
	}()
	t.stopDials(p)
	ctx, cancel := WithTimeLimit(t.config.CloseTimeout)
	defer cancel()
	return t.shutDown(ctx, id)
}

// Kick is Node.Kick.
func (t *Table) Kick(id peer.ID, reason string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(id)
	defer t.release(p)
	t.stopDials(p)
	ids, singles := []peer.ID{id}, maps.Clone(p.singles)
	_ = t.inParallel(slices.AppendSeq(t.unfinished(ids), maps.Keys(singles)), func(s session.Session) error { // never fails
		if kick := singles[s]; kick != nil {
			kick(session.KickedError(reason))
		} else {
			s.Kick(reason)
		}
		t.config.OnFinished(s) // its handlers are not waited for
		return nil
	})
	return t.doubts.TakeForClose(ids)
}

func (t *Table) stopDials(p *record) {
	for _, d := range slices.Clone(p.dials) {
		t.stopRace(d, errDisconnected)
	}
	p.changed.Broadcast()
}

// WithTimeLimit returns the context of a Close or a Disconnect.
func WithTimeLimit(limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), limit, fmt.Errorf("%w after %v", context.DeadlineExceeded, limit))
}

// Close is Node.Shutdown, but for releasing the router.
func (t *Table) Close(ctx context.Context) error {
	defer t.dialing.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.env.Closing.Store(true)
	t.cancel(errNodeClosed)
	for _, p := range t.peers {
		for _, d := range slices.Clone(p.dials) {
			t.advance(d, failed, errNodeClosed) // Opened takes no more sessions
		}
		p.changed.Broadcast()
	}
	return t.shutDown(ctx)
}

// shutDown closes the sessions of the given peers, or of all. It needs the lock.
func (t *Table) shutDown(ctx context.Context, ids ...peer.ID) error {
	unopened := t.awaitEarlyData(ctx, ids)
	stop := func(s session.Session) error { return s.Shutdown(ctx) }
	// Relayed sessions go first, while those that carry them are still there.
	relayed := slices.DeleteFunc(t.unfinished(ids), func(s session.Session) bool { return !isRelayed(s) })
	unhandled := t.inParallel(relayed, stop)
	if len(relayed) > 0 && len(ids) == 0 {
		t.mu.Unlock()
		t.config.DrainCircuits(ctx)
		t.mu.Lock()
	}
	rest := slices.DeleteFunc(t.unfinished(ids), func(s session.Session) bool { return slices.Contains(relayed, s) })
	unhandled = errors.Join(unhandled, t.inParallel(rest, stop))
	return errors.Join(unopened, unhandled, t.doubts.TakeForClose(ids))
}

// unfinished is Sessions with the retiring and closed ones that have not finished. It needs the lock.
func (t *Table) unfinished(ids []peer.ID) (sessions []session.Session) {
	for p := range t.records(ids) {
		sessions = append(sessions, p.sessions...)
	}
	return sessions
}

// inParallel calls do for each session, with the lock released, and joins the errors.
func (t *Table) inParallel(sessions []session.Session, do func(session.Session) error) error {
	t.mu.Unlock()
	defer t.mu.Lock()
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
