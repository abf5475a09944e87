package peers

// Dials for callers who cannot wait.

import (
	"context"
	"fmt"
	"time"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
)

// backgroundPause follows such a dial's failure, because its callers may call many times a second.
const backgroundPause = 250 * time.Millisecond

type failedDial struct {
	cause error
	at    time.Time
}

// giveUp returns the error of a call that has no session, and whose ctx has ended. It needs the lock.
func (t *Table) giveUp(ctx context.Context, p *record, to target) error {
	switch {
	case ctx != session.NoWait && ctx != session.NoDial:
		return context.Cause(ctx)
	case len(p.detached) > 0:
		p.give(to.Addrs)
		return fmt.Errorf("%w: no path to %s works now", fault.ErrWouldBlock, p.id)
	case ctx == session.NoDial:
		return fmt.Errorf("%s is not connected, and to a call that does not dial %w", p.id, ErrNoAddress)
	}
	return t.dialInBackground(p, to)
}

func (t *Table) dialInBackground(p *record, to target) error {
	last, hasFailed := t.history.unreachable.Peek(p.id)
	switch d := p.dialFor(to); {
	case d != nil:
		d.background = true
	case len(p.dials) == 0 && len(to.Addrs) == 0 && t.config.FindPeer == nil && len(t.book.Addrs(p.id)) == 0:
		return fmt.Errorf("dial %s: %w", p.id, ErrNoAddress)
	case p.negotiating() == nil && time.Since(last.at) >= backgroundPause:
		t.start(t.ctx, &dial{peer: p, to: to, wouldDo: isOutbound, background: true})
	}
	if hasFailed {
		return fmt.Errorf("%w for a dial of %s; the last failed: %w", fault.ErrWouldBlock, p.id, last.cause)
	}
	return fmt.Errorf("%w for a dial of %s", fault.ErrWouldBlock, p.id)
}
