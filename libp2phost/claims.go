package libp2phost

// What peers say of themselves, in the peerstore.
//
// Go-libp2p's Connect waits for identify, and programs read the peerstore straight afterwards. Ours saves
// that round trip for those who open a stream instead, and leaves the waiting to the reads.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/service/identify"
)

const (
	// identifyWait is how long, from the start of its connection, a peer's answer is waited for.
	identifyWait = 5 * time.Second
	maxProtocols = 128 // the peerstore's limit for one peer
)

// awaitIdentify waits for one of its steps: identified or reported. It fails only if ctx ends.
func (c *conn) awaitIdentify(ctx context.Context, step <-chan struct{}) error {
	select {
	case <-step:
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
			c.h.store.setClaims(c, info)
		}
	})
}

// believedAddrs returns those of a peer's addresses that are no nearer than it is.
func (c *conn) believedAddrs(info *identify.Info) []ma.Multiaddr {
	source := c.distance()
	addrs := slices.DeleteFunc(slices.Clone(info.ListenAddrs), func(addr ma.Multiaddr) bool { return !plausible(addr, source) })
	return addrs[:min(len(addrs), maxTargets)]
}

// setKey stores the peer's public key, if it is known.
func (s *store) setKey(c *conn) {
	key := c.RemotePublicKey()
	if key == nil {
		return
	}
	if err := s.AddPubKey(c.RemotePeer(), key); err != nil {
		s.h.bridge.Logger().Debug("the peerstore refused a key", "peer", c.RemotePeer(), "error", err)
	}
}

func (s *store) setClaims(c *conn, info *identify.Info) {
	id := c.RemotePeer()
	if c.identity.Key == nil {
		s.setKey(c)
	}
	s.replaceOwn(id, slices.Concat(c.believedAddrs(info), c.dialled()))
	protocols := protocol.ConvertFromStrings(info.Protocols[:min(len(info.Protocols), maxProtocols)])
	err := errors.Join(s.SetProtocols(id, protocols...), s.Put(id, "AgentVersion", info.Agent), s.Put(id, "ProtocolVersion", info.ProtocolVersion))
	if err != nil {
		s.h.bridge.Logger().Debug("the peerstore refused what a peer claimed", "peer", id, "error", err)
	}
}

// replaceOwn records the addresses that a peer now gives for itself.
func (s *store) replaceOwn(id peer.ID, addrs []ma.Multiaddr) {
	const outdated = time.Minute + 1 // a lifetime that nobody else uses
	replace := func(book peerstore.AddrBook, addrs []ma.Multiaddr) {
		for _, ttl := range []time.Duration{peerstore.TempAddrTTL, peerstore.RecentlyConnectedAddrTTL, peerstore.ConnectedAddrTTL} {
			book.UpdateAddrs(id, ttl, outdated)
		}
		book.AddAddrs(id, addrs, s.ownTTL(id))
		book.UpdateAddrs(id, outdated, 0)
	}
	if slices.ContainsFunc(addrs, isName) { // a name may lead anywhere
		s.expectHearsay(id)
	}
	s.owning.Lock()
	defer s.owning.Unlock()
	replace(s.Peerstore, addrs)
	replace(s.vouched, slices.DeleteFunc(slices.Clone(addrs), isName))
}

func (s *store) ownTTL(id peer.ID) time.Duration {
	if len(s.h.net.to(id)) == 0 {
		return peerstore.RecentlyConnectedAddrTTL
	}
	return peerstore.ConnectedAddrTTL
}

// peerHasLeft lets a peer's addresses expire, unless it is back.
func (s *store) peerHasLeft(id peer.ID) {
	s.owning.Lock()
	defer s.owning.Unlock()
	s.UpdateAddrs(id, peerstore.ConnectedAddrTTL, s.ownTTL(id))
}

// awaitClaims waits for identify on the connections that Connect has returned early for.
func (s *store) awaitClaims(id peer.ID) {
	for _, c := range s.h.net.to(id) {
		if c.returnedEarly.Load() && !c.isIdentified() {
			_ = c.awaitIdentify(context.Background(), c.identified) // never cancelled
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
