package libp2phost

// Finding a connection to a peer, or having one dialled.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
)

// Connect adds a peer's addresses to the peerstore, and dials what that holds unless there is a
// connection. It leaves it to a read of the peer's protocols or versions to wait for identify; see
// [Config.WaitForIdentify]. It never calls the node's Config.FindPeer, for a DHT's every dead peer would
// then start another look-up.
func (h *Host) Connect(ctx context.Context, to peer.AddrInfo) error {
	given := h.store.give(to.ID, to.Addrs, h.isFirstHand)
	c, dialled, err := h.connect(ctx, to.ID, given)
	if err != nil || !dialled {
		return err
	}
	if !h.config.WaitForIdentify {
		c.returnedEarly.Store(true)
		return nil
	}
	if err := c.awaitIdentify(ctx, c.reported); err != nil {
		return fmt.Errorf("%s is connected, but has yet to answer identify: %w", to.ID, err)
	}
	return nil
}

// Find is for the node's Config.FindPeer. It looks a peer up, connects with the care
// that hearsay calls for, and returns the address that worked.
func (h *Host) Find(ctx context.Context, in routing.PeerRouting, id peer.ID) ([]ma.Multiaddr, error) {
	found, err := in.FindPeer(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", id, err)
	}
	h.store.AddAddrs(id, found.Addrs, peerstore.TempAddrTTL)
	c, _, err := h.connect(ctx, id, nil)
	if err != nil {
		return nil, err
	}
	return c.dialled(), nil
}

// connect returns a connection to a peer that takes new work, and whether that is new. Given are
// addresses to try besides the peerstore's, which keeps only so many.
func (h *Host) connect(ctx context.Context, id peer.ID, given []ma.Multiaddr) (c *conn, dialled bool, err error) {
	if err := id.Validate(); err != nil {
		return nil, false, err
	}
	if id == h.ID() {
		return nil, false, swarm.ErrDialToSelf
	}
	s, dialled, err := h.session(ctx, id, given)
	if err == nil {
		c = h.net.await(s)
	}
	switch {
	case c == nil && h.ctx.Err() != nil:
		return nil, false, errHostClosed
	case err != nil:
		return nil, false, err
	case c == nil && dialled:
		return nil, false, fmt.Errorf("dial %s: %w", id, errConnClosed)
	case c == nil: // it has ended this instant
		return h.connect(ctx, id, given)
	case !dialled: // and so perhaps called by a notifiee of this very connection
		return c, false, nil
	}
	select {
	case <-c.announced:
		return c, true, nil
	case <-ctx.Done():
		return nil, false, context.Cause(ctx)
	}
}

func (h *Host) session(ctx context.Context, id peer.ID, given []ma.Multiaddr) (s session.Session, dialled bool, err error) {
	open := h.bridge.Sessions(id)
	needsDirect, _ := network.GetForceDirectDial(ctx)
	if needsDirect {
		open = slices.DeleteFunc(open, isRelayed)
	}
	if len(open) > 0 {
		return open[len(open)-1], false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, network.GetDialPeerTimeout(ctx))
	defer cancel()
	defer context.AfterFunc(h.ctx, cancel)()
	known := h.net.to(id) // they are relayed, are retiring, or have no path
	s, err = h.dial(ctx, id, given)
	if err != nil && ctx.Err() == nil && len(known) > 0 && !needsDirect && !errors.Is(err, errGated) {
		// With no address this dials nothing, and only waits for a path.
		if resumed, _ := h.bridge.ConnectAt(ctx, peer.AddrInfo{ID: id}); resumed != nil {
			s, err = resumed, nil
		}
	}
	return s, !slices.ContainsFunc(known, func(c *conn) bool { return c.session == s }), err
}

func isRelayed(s session.Session) bool { return netaddr.IsRelayed(s.Identity().Remote) }

// connForStream is connect for a caller that is to open a stream.
func (h *Host) connForStream(ctx context.Context, id peer.ID) (*conn, error) {
	c, _, err := h.connect(ctx, id, nil)
	if err != nil || c.checkLimit(ctx) == nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, network.GetDialPeerTimeout(ctx))
	defer cancel()
	for { // until a hole is punched, or the peer dials us
		changed := h.net.changes()
		conns := h.net.to(id)
		if i := slices.IndexFunc(conns, func(c *conn) bool { return !c.isLimited() && h.bridge.IsUsable(c.session) }); i >= 0 {
			return conns[i], nil
		}
		if len(conns) == 0 {
			return nil, network.ErrNoConn
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", network.ErrLimitedConn, context.Cause(ctx))
		}
	}
}
