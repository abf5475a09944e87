package peers

// A relayed session gives way to a direct one. Outboxes move as they do after any
// session retires: each drains first, so nothing is lost or overtaken.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

func isRelayed(s session.Session) bool { return netaddr.IsRelayed(s.Identity().Remote) }

func (p *record) direct() session.Session {
	for _, s := range slices.Backward(p.usable) {
		if !isRelayed(s) {
			return s
		}
	}
	return nil
}

// Direct returns a peer's session that goes through no relay, or nil.
func (t *Table) Direct(id peer.ID) session.Session {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if p := t.peers[id]; p != nil {
		return p.direct()
	}
	return nil
}

// AwaitDirect waits until Direct has a session to return.
func (t *Table) AwaitDirect(ctx context.Context, id peer.ID) (session.Session, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(id)
	defer t.release(p)
	for p.direct() == nil {
		if err := t.refusal(p); err != nil {
			return nil, err
		}
		if err := p.changed.Wait(ctx, &t.mu); err != nil {
			return nil, err
		}
	}
	return p.direct(), nil
}

// DialAnother dials just the given addresses, unless a session is open that would do.
// They are not remembered: a hole closes when it is no longer used.
func (t *Table) DialAnother(ctx context.Context, to Target, wouldDo func(session.Session) bool) error {
	t.mu.Lock()
	p := t.hold(to.ID)
	name := fmt.Sprint("another", to.Addrs)
	if err := t.refusal(p); err != nil || p.dials[name] != nil || slices.ContainsFunc(p.usable, wouldDo) {
		t.release(p)
		t.mu.Unlock()
		return err
	}
	d := &dial{wouldDo: wouldDo, outcome: make(chan error, 1)}
	ctx, d.cancel = context.WithCancelCause(ctx)
	if p.dials == nil {
		p.dials = map[string]*dial{}
	}
	p.dials[name] = d
	t.release(p)
	t.mu.Unlock()
	need := Secured
	need.Peer = p.id
	err := t.race(ctx, to.Addrs, need, func(chain *route.Chain) error { return t.secured(p, d, chain) })
	if err == nil {
		err = t.negotiated(d)
	}
	t.finish(p, name, d, err)
	return d.err
}

// handOver retires a relayed session once the peer is known to have the direct one.
// Any sooner, and it could be left for a moment with neither.
func (t *Table) handOver(relayed, direct session.Session) {
	if _, err := t.config.Ping(t.ctx, direct); err == nil || errors.Is(err, fault.ErrUnsupported) || t.Direct(direct.Identity().Peer) != nil {
		relayed.Retire()
	}
}

// invited reports whether we have dialled a peer through a relay. It may then dial back
// directly, whatever Admit says: it can reach the same handlers already.
func (t *Table) invited(id peer.ID) bool {
	return slices.ContainsFunc(t.Sessions(false, id), func(s session.Session) bool { return s.Identity().Outbound && isRelayed(s) })
}
