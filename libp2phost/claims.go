package libp2phost

// Go-libp2p's Connect waits for identify, and programs read the peerstore straight afterwards. Ours saves
// that round trip for those who open a stream instead, and leaves the waiting to the reads.

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive/internal/service/identify"
)

const (
	// identifyWait is how long, from the start of its connection, a peer's answer is waited for.
	identifyWait = 5 * time.Second
	maxProtocols = 128 // the peerstore's limit for one peer
)

// awaitIdentify fails only if ctx ends.
func (c *conn) awaitIdentify(ctx context.Context) error {
	if c.isIdentified() {
		return nil
	}
	select {
	case <-c.identified:
	case <-c.closed:
	case <-time.After(identifyWait - time.Since(c.since)):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (c *conn) isIdentified() bool {
	select {
	case <-c.identified:
		return true
	default:
		return false
	}
}

// settleIdentify stores the first answer, if there is one, and lets those who wait for it go on. It takes
// no lock that is held while an event is emitted, for a subscriber may be one of them.
func (c *conn) settleIdentify() {
	c.settling.Do(func() {
		defer close(c.identified)
		if info := c.info.Load(); info != nil {
			c.h.store.setClaims(c.RemotePeer(), info)
		}
	})
}

func (s *store) setClaims(id peer.ID, info *identify.Info) {
	protocols := protocol.ConvertFromStrings(info.Protocols[:min(len(info.Protocols), maxProtocols)])
	err := errors.Join(s.SetProtocols(id, protocols...), s.Put(id, "AgentVersion", info.Agent), s.Put(id, "ProtocolVersion", info.ProtocolVersion))
	if err != nil {
		s.h.bridge.Logger().Debug("the peerstore refused what a peer claimed", "peer", id, "error", err)
	}
}

// awaitClaims waits for identify on the connections that Connect has returned early for.
func (s *store) awaitClaims(id peer.ID) {
	for _, c := range s.h.net.to(id) {
		if c.returnedEarly.Load() {
			_ = c.awaitIdentify(context.Background()) // never cancelled
		}
	}
}

func (s *store) GetProtocols(id peer.ID) ([]protocol.ID, error) {
	s.awaitClaims(id)
	return s.Peerstore.GetProtocols(id)
}

func (s *store) SupportsProtocols(id peer.ID, protocols ...protocol.ID) ([]protocol.ID, error) {
	s.awaitClaims(id)
	return s.Peerstore.SupportsProtocols(id, protocols...)
}

func (s *store) FirstSupportedProtocol(id peer.ID, protocols ...protocol.ID) (protocol.ID, error) {
	s.awaitClaims(id)
	return s.Peerstore.FirstSupportedProtocol(id, protocols...)
}

func (s *store) Get(id peer.ID, key string) (any, error) {
	if key == "AgentVersion" || key == "ProtocolVersion" {
		s.awaitClaims(id)
	}
	return s.Peerstore.Get(id, key)
}
