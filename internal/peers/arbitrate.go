package peers

// Which of a peer's sessions takes new work. An outbox drains its channel before it moves to
// another session, so nothing is lost or overtaken.

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
)

// arbitrate decides between the session that a peer has been using and a fresh one. They are
// the last two in p.usable, so the fresh one is preferred unless they are swapped.
func (t *Table) arbitrate(p *record, old, fresh session.Session) {
	was, is := old.Identity(), fresh.Identity()
	preferOld := func() { slices.Reverse(p.usable[len(p.usable)-2:]) }
	switch {
	case hasRestarted(was, is):
		t.replaceOutboxes(p)
	case isRelayed(old) && !isRelayed(fresh):
		for _, s := range p.usable {
			if isRelayed(s) {
				go t.retireRelayed(s, fresh)
			}
		}
		return
	case isRelayed(fresh) && !isRelayed(old):
		preferOld()
	case was.Outbound != is.Outbound:
		// Both ends dialled at once. The connection that the lower id dialled stays, and the
		// end with the higher id retires the other.
		weAreLower := t.env.Self <= p.id
		loser := old
		if was.Outbound == weAreLower {
			preferOld()
			loser = fresh
		}
		if !weAreLower {
			go loser.Retire()
		}
	}
	go probe(old, fresh)
}

// probe finds out whether the peer has dialled because it has lost the old session. If each end has
// dialled, their dials may only have crossed. A session that can move then need not answer at once:
// if it is lost, it is told so when it asks for another path.
func probe(old, fresh session.Session) {
	was, is := old.Identity(), fresh.Identity()
	m, canMove := old.(session.Mobile)
	peerMoves := mobileOf(old) != nil || mobileOf(fresh) != nil
	if canMove && peerMoves && was.Outbound != is.Outbound && !hasRestarted(was, is) {
		m.HostChanged()
	} else {
		old.Probe()
	}
}

// hasRestarted is also true if a second process has the same key.
func hasRestarted(was, is session.Identity) bool {
	return was.Instance != 0 && is.Instance != 0 && was.Instance != is.Instance
}

// retireRelayed retires a relayed session once the peer is known to have the direct one.
// Any sooner, and the peer could be left for a moment with neither.
func (t *Table) retireRelayed(relayed, direct session.Session) {
	_, err := t.config.Ping(t.ctx, direct)
	if err == nil || errors.Is(err, fault.ErrUnsupported) || t.Direct(direct.Identity().Peer) != nil {
		relayed.Retire()
	}
}

func isRelayed(s session.Session) bool { return netaddr.IsRelayed(s.Identity().Remote) }

// preferredDirect returns the last of sessions that goes through no relay, or nil.
func preferredDirect(sessions []session.Session) session.Session {
	for _, s := range slices.Backward(sessions) {
		if !isRelayed(s) {
			return s
		}
	}
	return nil
}

// Direct returns a peer's session that goes through no relay, or nil.
func (t *Table) Direct(id peer.ID) session.Session { return preferredDirect(t.Sessions(id)) }

// AwaitDirect waits until Direct has a session to return.
func (t *Table) AwaitDirect(ctx context.Context, id peer.ID) (session.Session, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.hold(id)
	defer t.release(p)
	for preferredDirect(p.usable) == nil {
		if err := t.refusal(p); err != nil {
			return nil, err
		}
		if err := p.changed.Wait(ctx, &t.mu); err != nil {
			return nil, err
		}
	}
	return preferredDirect(p.usable), nil
}
