package libp2phost

// Opening streams, and taking the peer's.

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
)

var errNoProtocol = also(multistream.ErrNoProtocols, errors.ErrUnsupported)

// NewStream opens a stream for the first of the protocols that the peer serves, and dials as Connect
// does if need be. It waits for the peer's choice unless identify has shown what that will be, or has yet
// to answer and there is nothing to choose; see [Config.WaitForIdentify].
func (h *Host) NewStream(ctx context.Context, id peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	if len(protocols) == 0 {
		return nil, errNoProtocol
	}
	for _, p := range protocols {
		if err := wire.CheckProtocol(string(p)); err != nil {
			return nil, err
		}
	}
	for {
		c, err := h.connForStream(ctx, id)
		if err != nil {
			return nil, err
		}
		s, err := c.open(ctx, protocols)
		switch {
		case err == nil:
			return s, nil
		case !errors.Is(err, session.ErrGone):
			return nil, err
		}
	}
}

func (c *conn) open(ctx context.Context, protocols []protocol.ID) (*stream, error) {
	s, err := c.newStream(true)
	if err != nil {
		return nil, err
	}
	if known := c.foreseen(protocols); known != "" {
		err = s.openKnown(ctx, known)
	} else {
		err = s.openNegotiated(ctx, protocols)
	}
	if err != nil {
		s.finish()
		return nil, s.translateOpening(err, protocols)
	}
	c.track(s)
	return s, nil
}

func (s *stream) openKnown(ctx context.Context, known protocol.ID) (err error) {
	if err := s.SetProtocol(known); err != nil {
		return err
	}
	s.raw, err = s.conn.offer(ctx, known)
	return err
}

func (s *stream) openNegotiated(ctx context.Context, protocols []protocol.ID) error {
	raw, err := s.conn.negotiate(ctx, protocols)
	if err != nil {
		return err
	}
	if err := s.adopt(raw); err != nil {
		return err
	}
	_ = s.conn.h.store.AddProtocols(s.conn.RemotePeer(), s.Protocol()) // if that is full, the next stream negotiates too
	return nil
}

// foreseen returns the one of protocols that the peer is taken to choose, or nothing.
func (c *conn) foreseen(protocols []protocol.ID) protocol.ID {
	switch {
	case c.isIdentified(): // until then, the peerstore may tell of an earlier run of the peer
		first, _ := c.h.store.Peerstore.FirstSupportedProtocol(c.RemotePeer(), protocols...) // the peer can still be asked
		return first
	case len(protocols) == 1 && !c.h.config.WaitForIdentify:
		return protocols[0]
	}
	return ""
}

// offer opens a stream, and does not wait for the peer's choice.
func (c *conn) offer(ctx context.Context, protocols ...protocol.ID) (session.Stream, error) {
	if slices.Contains(protocols, wire.RelayHop) {
		c.askedToRelay.Store(true)
	}
	offer := session.Offer{Protocol: string(protocols[0])}
	for _, p := range protocols[1:] {
		offer.Alternatives = append(offer.Alternatives, session.Offer{Protocol: string(p)})
	}
	return c.session.OpenStream(ctx, offer, session.Terms{Require: session.Default})
}

// negotiate returns a stream that the peer has accepted.
func (c *conn) negotiate(ctx context.Context, protocols []protocol.ID) (raw session.Stream, err error) {
	for some := range slices.Chunk(protocols, hostbridge.ProtocolsPerOffer) {
		raw, err = c.offer(ctx, some...)
		if err != nil {
			return nil, err
		}
		_, err = raw.Accepted(ctx)
		if err == nil {
			return raw, nil
		}
		_ = raw.ResetWithCode(uint32(network.StreamProtocolNegotiationFailed)) // never fails
		if !errors.Is(err, fault.ErrUnsupported) {
			break
		}
	}
	return nil, err
}

// translateOpening is translate for a stream that its caller will never see.
func (s *stream) translateOpening(err error, protocols []protocol.ID) error {
	_, wasReset := fault.ResetCode(err)
	_, wasClosed := fault.CloseCode(err)
	switch {
	case errors.Is(err, fault.ErrUnsupported):
		return notSupported(withResetCode(err), protocols...)
	case wasReset || wasClosed:
		return s.translate(err)
	}
	return err
}

// accept returns the stream that a peer has opened, or resets that if it is over a limit.
func (c *conn) accept(raw session.Stream) (*stream, error) {
	s, err := c.newStream(false)
	if err != nil {
		_ = raw.ResetWithCode(uint32(network.StreamResourceLimitExceeded)) // never fails
		return nil, err
	}
	if err := s.adopt(raw); err != nil {
		return nil, err
	}
	c.track(s)
	return s, nil
}

// adopt takes a raw stream whose protocol is agreed on, or resets it if that is over a limit.
func (s *stream) adopt(raw session.Stream) error {
	s.raw = raw
	err := s.SetProtocol(protocol.ID(raw.Protocol()))
	if err != nil {
		_ = s.ResetWithError(network.StreamResourceLimitExceeded) // never fails
	}
	return err
}
