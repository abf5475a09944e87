package libp2phost

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/host/peerstore/pstoremem"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
)

// A store is a peerstore that knows which of its addresses are verified: put there permanently
// by the program, or given by a connected peer for itself.
type store struct {
	peerstore.Peerstore
	peerstore.CertifiedAddrBook
	verified interface {
		peerstore.AddrBook
		io.Closer
	}
}

func newStore(node *missive.Node) (*store, error) {
	all, err := pstoremem.NewPeerstore()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(all.AddPrivKey(node.ID(), node.Key()), all.AddPubKey(node.ID(), node.Key().GetPublic())); err != nil {
		return nil, errors.Join(err, all.Close())
	}
	return &store{all, all, pstoremem.NewAddrBook()}, nil
}

func (s *store) AddAddr(id peer.ID, addr ma.Multiaddr, ttl time.Duration) {
	s.AddAddrs(id, []ma.Multiaddr{addr}, ttl)
}

func (s *store) AddAddrs(id peer.ID, addrs []ma.Multiaddr, ttl time.Duration) {
	s.Peerstore.AddAddrs(id, addrs, ttl)
	if ttl == peerstore.PermanentAddrTTL {
		s.verified.AddAddrs(id, addrs, ttl)
	}
}

func (s *store) SetAddr(id peer.ID, addr ma.Multiaddr, ttl time.Duration) {
	s.SetAddrs(id, []ma.Multiaddr{addr}, ttl)
}

func (s *store) SetAddrs(id peer.ID, addrs []ma.Multiaddr, ttl time.Duration) {
	s.Peerstore.SetAddrs(id, addrs, ttl)
	if ttl == peerstore.PermanentAddrTTL || ttl <= 0 {
		s.verified.SetAddrs(id, addrs, ttl)
	}
}

func (s *store) UpdateAddrs(id peer.ID, from, to time.Duration) {
	s.Peerstore.UpdateAddrs(id, from, to)
	s.verified.UpdateAddrs(id, from, to)
}

func (s *store) ClearAddrs(id peer.ID) {
	s.Peerstore.ClearAddrs(id)
	s.verified.ClearAddrs(id)
}

// replaceOwn records the addresses that a connected peer now gives for itself.
func (s *store) replaceOwn(id peer.ID, addrs []ma.Multiaddr) {
	const outdated = time.Minute + 1 // a lifetime that nobody else uses
	replace := func(book peerstore.AddrBook, addrs []ma.Multiaddr) {
		book.UpdateAddrs(id, peerstore.RecentlyConnectedAddrTTL, outdated)
		book.UpdateAddrs(id, peerstore.ConnectedAddrTTL, outdated)
		book.AddAddrs(id, addrs, peerstore.ConnectedAddrTTL)
		book.UpdateAddrs(id, outdated, 0)
	}
	replace(s.Peerstore, addrs)
	replace(s.verified, slices.DeleteFunc(slices.Clone(addrs), isName)) // a name may lead anywhere
}

func (s *store) Close() error { return errors.Join(s.Peerstore.Close(), s.verified.Close()) }
