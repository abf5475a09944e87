package libp2phost

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/record"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// providerAddrTTL is for how long the DHT stores what a provider says of itself.
	providerAddrTTL = 24 * time.Hour
	// maxRumoured is for how many peers a store remembers that it has heard of them.
	maxRumoured = 1 << 16
)

// A store is a peerstore that can tell hearsay from the addresses that it has at first hand: from the
// program, or from a connected peer for itself. Libraries give themselves away by their lifetimes.
type store struct {
	peerstore.Peerstore
	peerstore.CertifiedAddrBook
	h      *Host
	owning sync.Mutex // orders the writes of peers' own addresses

	vouched interface {
		peerstore.AddrBook
		io.Closer
	}
	// beforeHearsay is nil unless the program has a peerstore of its own, to which it may write unseen. It
	// holds what that had for a peer when the first hearsay came.
	beforeHearsay *lru.Cache[peer.ID, []ma.Multiaddr]
}

func newStore(h *Host) (s *store, err error) {
	s = &store{Peerstore: h.config.Peerstore, h: h}
	if s.Peerstore == nil {
		s.Peerstore, err = pstoremem.NewPeerstore()
	} else {
		s.beforeHearsay, err = lru.New[peer.ID, []ma.Multiaddr](maxRumoured)
	}
	if err != nil {
		return nil, err
	}
	s.vouched = pstoremem.NewAddrBook()
	s.CertifiedAddrBook, _ = peerstore.GetCertifiedAddrBook(s.Peerstore)
	err = errors.Join(s.AddPrivKey(h.ID(), h.node.Key()), s.AddPubKey(h.ID(), h.node.Key().GetPublic()))
	if s.CertifiedAddrBook == nil {
		err = fmt.Errorf("the peerstore, a %T, is not a peerstore.CertifiedAddrBook", s.Peerstore)
	}
	if err != nil {
		return nil, errors.Join(err, s.abandon())
	}
	return s, nil
}

// abandon is Close for a host that has not started. It leaves the program's peerstore open.
func (s *store) abandon() error {
	if s.h.config.Peerstore != nil {
		return s.vouched.Close()
	}
	return s.Close()
}

func (s *store) Close() error { return errors.Join(s.Peerstore.Close(), s.vouched.Close()) }

// firstHand returns those of a peer's addresses that are not hearsay, and perhaps some that have expired.
func (s *store) firstHand(id peer.ID) []ma.Multiaddr {
	if s.beforeHearsay == nil {
		return s.vouched.Addrs(id)
	}
	all := s.Addrs(id) // read first, for hearsay is noted before it is written
	if before, isRumoured := s.beforeHearsay.Get(id); isRumoured {
		all = before
	}
	return slices.Concat(all, s.vouched.Addrs(id))
}

// candidates returns a peer's addresses, with the first-hand ones that hearsay has pushed out: a peerstore
// keeps only so many. An empty one has pushed out nothing, and the program may have cleared it unseen.
func (s *store) candidates(id peer.ID) []ma.Multiaddr {
	stored := s.Addrs(id)
	if len(stored) == 0 {
		return nil
	}
	return slices.Concat(stored, s.vouched.Addrs(id))
}

func (s *store) isHearsay(id peer.ID, ttl time.Duration) bool {
	if s.h.config.Hearsay != nil {
		return ttl != peerstore.PermanentAddrTTL
	}
	return ttl == peerstore.TempAddrTTL || ttl == providerAddrTTL && len(s.h.net.to(id)) > 0
}

// expectHearsay must come before any is written.
func (s *store) expectHearsay(id peer.ID) {
	if s.beforeHearsay == nil {
		return
	}
	if _, isRumoured := s.beforeHearsay.Get(id); !isRumoured {
		s.beforeHearsay.ContainsOrAdd(id, s.Addrs(id))
	}
}

// give stores the addresses of a call of Connect, and returns those that are first hand.
func (s *store) give(id peer.ID, addrs []ma.Multiaddr, isFirstHand func(ma.Multiaddr) bool) (given []ma.Multiaddr) {
	for _, addr := range addrs {
		if addr, owner := peer.SplitAddr(addr); len(addr) > 0 && (owner == "" || owner == id) && isFirstHand(addr) {
			given = append(given, addr)
		}
	}
	if len(given) < len(addrs) {
		s.expectHearsay(id)
	}
	s.vouched.AddAddrs(id, given, peerstore.TempAddrTTL)
	s.Peerstore.AddAddrs(id, addrs, peerstore.TempAddrTTL)
	return given
}

func (s *store) AddAddr(id peer.ID, addr ma.Multiaddr, ttl time.Duration) {
	s.AddAddrs(id, []ma.Multiaddr{addr}, ttl)
}

func (s *store) AddAddrs(id peer.ID, addrs []ma.Multiaddr, ttl time.Duration) {
	if s.isHearsay(id, ttl) {
		s.expectHearsay(id)
	} else {
		s.vouched.AddAddrs(id, addrs, ttl)
	}
	s.Peerstore.AddAddrs(id, addrs, ttl)
}

func (s *store) SetAddr(id peer.ID, addr ma.Multiaddr, ttl time.Duration) {
	s.SetAddrs(id, []ma.Multiaddr{addr}, ttl)
}

func (s *store) SetAddrs(id peer.ID, addrs []ma.Multiaddr, ttl time.Duration) {
	if ttl > 0 && s.isHearsay(id, ttl) {
		s.expectHearsay(id)
	} else {
		s.vouched.SetAddrs(id, addrs, ttl)
	}
	s.Peerstore.SetAddrs(id, addrs, ttl)
}

// ConsumePeerRecord takes a record for hearsay, unless it is to stay for ever: a peer can sign any address.
func (s *store) ConsumePeerRecord(signed *record.Envelope, ttl time.Duration) (bool, error) {
	var content peer.PeerRecord
	if err := signed.TypedRecord(&content); err != nil {
		return false, err
	}
	s.expectHearsay(content.PeerID)
	accepted, err := s.CertifiedAddrBook.ConsumePeerRecord(signed, ttl)
	if accepted && ttl == peerstore.PermanentAddrTTL {
		s.vouched.AddAddrs(content.PeerID, content.Addrs, ttl)
	}
	return accepted, err
}

func (s *store) UpdateAddrs(id peer.ID, from, to time.Duration) {
	s.Peerstore.UpdateAddrs(id, from, to)
	s.vouched.UpdateAddrs(id, from, to)
}

func (s *store) ClearAddrs(id peer.ID) {
	s.Peerstore.ClearAddrs(id)
	s.vouched.ClearAddrs(id)
}
