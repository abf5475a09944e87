package peers

// Work that waits for a dial leaves with the handshake. From then on the dial answers for a
// one-way message: its Send says nil whatever happens next, and a loss becomes a doubt.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
)

func isOneWay(f *session.EarlyData) bool { return !f.IsStream && !f.IsRequest }

// await returns the dial's session if it has taken any of firsts, and otherwise
// nothing as soon as the peer has a session at all.
func (t *Table) await(ctx context.Context, p *record, d *dial, firsts []*session.EarlyData) (session.Session, error) {
	mine := func(f *session.EarlyData) bool { return slices.Contains(firsts, f) }
	sent := func() bool { return d.won && slices.ContainsFunc(d.firsts, mine) }
	var err error
	for err == nil && !d.done && (p.current() == nil || d.sealed && slices.ContainsFunc(d.firsts, mine)) {
		err = p.changed.Wait(ctx, &t.mu)
	}
	for !d.done && !d.slow && sent() { // the outcome is moments away, and needs no word from the peer
		_ = p.changed.Wait(context.Background(), &t.mu) // never cancelled
	}
	d.waiters--
	switch {
	case sent() && (d.done && d.err == nil || isOneWay(firsts[0]) && !d.refused()):
		for _, f := range d.firsts {
			if mine(f) {
				f.Sent = true
			}
		}
		return d.session, nil
	case d.done && d.err != nil && (p.current() == nil || sent()):
		return nil, fmt.Errorf("dial %s: %w", p.id, d.err)
	case d.done:
		return nil, nil
	case d.sealed:
		d.abandoned = append(d.abandoned, slices.DeleteFunc(slices.Clone(d.firsts), func(f *session.EarlyData) bool { return !mine(f) })...)
	default:
		d.firsts = slices.DeleteFunc(d.firsts, mine)
	}
	// A stock peer may already be using the connection that we are making, and could
	// not tell that it was given up. So for one the dial goes on.
	if s := p.current(); d.waiters == 0 && !d.won && (s == nil || s.Identity().Instance != 0) {
		d.cancel(context.Canceled)
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", p.id, err)
	}
	return nil, nil
}

// refused reports whether the peer has said that it took nothing from the dial.
func (d *dial) refused() bool {
	_, ok := errors.AsType[*fault.StatusError](d.err)
	return ok
}

// followUp makes later messages come after f, or reports its loss, once its dial is done.
func (t *Table) followUp(p *record, d *dial, f *session.EarlyData) {
	switch {
	case f.IsStream || !d.won:
	case d.err == nil:
		o := t.holdOutbox(p, f.Key)
		o.sender.CompareAndSwap(nil, new(f.Sender))
		t.releaseOutbox(p, o)
	case isOneWay(f) && (f.Sent || !d.refused()):
		t.doubt(&fault.DeliveryError{Peer: p.id, Protocol: f.Key.Protocol, Err: d.err})
	}
}

// leader returns the dial with which a message for key's channel has left, or nil.
func (p *record) leader(key session.Key) *dial {
	for _, d := range p.dials {
		if d.sealed && slices.ContainsFunc(d.firsts, func(f *session.EarlyData) bool { return !f.IsStream && f.Key == key }) {
			return d
		}
	}
	return nil
}

// awaitDials waits, under the lock, for the dials to the given peers, or to all, that
// answer for one-way messages now. If ctx ends first it names those messages.
func (t *Table) awaitDials(ctx context.Context, ids []peer.ID) error {
	var errs []error
	for d, p := range maps.Clone(t.negotiating) {
		if len(ids) > 0 && !slices.Contains(ids, p.id) {
			continue
		}
		var err error
		for err == nil && !d.done && slices.ContainsFunc(d.firsts, isOneWay) {
			err = p.changed.Wait(ctx, &t.mu)
		}
		for _, f := range d.firsts {
			if !d.done && isOneWay(f) && f.Sent {
				errs = append(errs, &fault.DeliveryError{Peer: p.id, Protocol: f.Key.Protocol, Err: err})
			}
		}
	}
	return errors.Join(errs...)
}
