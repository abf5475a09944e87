package peers

// Staying connected to a peer.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

// The pause before a dial doubles from the first of these to the second, and starts again after a
// session that has lasted that long. Up to half is left out at random, to spread a server's clients.
const firstRedialPause, maxRedialPause = 100 * time.Millisecond, 10 * time.Second

// Stay is Node.StayConnected.
func (t *Table) Stay(ctx context.Context, to peer.AddrInfo) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(to.ID)
	defer t.release(p)
	t.countStay(p, 1)
	defer t.countStay(p, -1)
	for pause := firstRedialPause; ; pause = min(2*pause, maxRedialPause) {
		lasted, err := t.stayOnce(ctx, p, to)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if isFinal(err) || t.env.Closing.Load() {
			return err
		}
		if lasted >= maxRedialPause {
			pause = firstRedialPause
		}
		t.env.Logger.Debug("will dial again", "peer", p.id, "cause", err)
		pausing, cancel := context.WithTimeout(ctx, pause-rand.N(pause/2))
		_ = p.changed.Until(pausing, &t.mu, func() bool { return p.current() != nil || t.env.Closing.Load() }) // each outcome is checked
		cancel()
		if ctx.Err() != nil {
			return fmt.Errorf("%w; the last try: %w", context.Cause(ctx), err)
		}
	}
}

// stayOnce connects, and returns how long that lasted and why it ended.
func (t *Table) stayOnce(ctx context.Context, p *record, to peer.AddrInfo) (time.Duration, error) {
	if _, err := t.connect(ctx, p, target{to, anyAddress}, nil); err != nil {
		return 0, err
	}
	began := time.Now()
	err := p.changed.Until(ctx, &t.mu, func() bool { return len(p.usable)+len(p.detached) == 0 })
	return time.Since(began), cmp.Or(err, t.refusal(p), p.endedBy, route.ErrPeerClosed) // one that retires has yet to end
}

// isFinal reports whether dialling again would only meet the same error.
func isFinal(err error) bool {
	if dial, ok := errors.AsType[*route.DialError](err); ok && len(dial.Attempts) > 0 && !errors.Is(err, session.ErrForbidden) {
		return !slices.ContainsFunc(dial.Attempts, func(a *route.AddrError) bool { return !isFinal(a.Err) })
	}
	_, kicked := errors.AsType[*fault.KickError](err)
	final := []error{fault.ErrNotAdmitted, fault.ErrNoMuxer, fault.ErrInvalidRequest, session.ErrForbidden, route.ErrWrongPeer, ErrNoAddress, errNoPeer}
	return kicked || slices.ContainsFunc(final, func(target error) bool { return errors.Is(err, target) })
}

func (t *Table) countStay(p *record, n int) {
	p.stays += n
	t.stays.Add(int32(n))
}

// Stays implements session.Host.
func (t *Table) Stays(id peer.ID) bool {
	if t.stays.Load() == 0 {
		return false
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	p := t.peers[id]
	return p != nil && p.stays > 0
}
