package libp2phost

// A DHT, or pubsub's peer exchange, has the host dial whatever strangers name. Two
// things keep that from aiming it at others: targets refuses implausible addresses, and
// the budget bounds the attempts on any one network.

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
)

// connect returns a connection to a peer that takes new work.
func (h *Host) connect(ctx context.Context, id peer.ID) (*conn, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	if id == h.ID() {
		return nil, errors.New("a host cannot dial itself")
	}
	s, dialled, err := h.session(ctx, id)
	if err != nil {
		return nil, err
	}
	c := h.net.await(s)
	if c == nil && !dialled && h.ctx.Err() == nil && !h.bridge.IsUsable(s) { // it has ended this instant
		return h.connect(ctx, id)
	}
	if c == nil {
		return nil, fmt.Errorf("the connection to %s has %w", id, missive.ErrClosed)
	}
	if dialled { // and so not called by a notifiee of this very connection
		select {
		case <-c.announced:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return c, nil
}

func (h *Host) session(ctx context.Context, id peer.ID) (s session.Session, dialled bool, err error) {
	if open := h.bridge.Sessions(id); len(open) > 0 {
		return open[len(open)-1], false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, network.GetDialPeerTimeout(ctx))
	defer cancel()
	known := h.net.to(id) // they are retiring, or have no path
	s, err = h.dial(ctx, id)
	if err != nil && ctx.Err() == nil && len(known) > 0 {
		// With no address this dials nothing, and only waits for a path.
		if resumed, _ := h.bridge.ConnectAt(ctx, peer.AddrInfo{ID: id}); resumed != nil {
			s, err = resumed, nil
		}
	}
	return s, !slices.ContainsFunc(known, func(c *conn) bool { return c.session == s }), err
}

func (h *Host) dial(ctx context.Context, id peer.ID) (session.Session, error) {
	if noDial, _ := network.GetNoDial(ctx); noDial {
		return nil, network.ErrNoConn
	}
	targets, err := h.targets(ctx, id)
	if err == nil {
		targets, err = h.budget.take(ctx, targets)
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", id, err)
	}
	to := peer.AddrInfo{ID: id}
	for _, t := range targets {
		to.Addrs = append(to.Addrs, t.addr)
	}
	var answered netip.Addr
	s, err := h.bridge.ConnectAt(ctx, to)
	if err == nil {
		answered, _ = netaddr.IP(s.Identity().Remote)
	}
	h.budget.finish(targets, answered, err != nil && ctx.Err() == nil)
	return s, err
}
