package udp

// Answering from the address that was dialled. To its users a socket on a wildcard has one address,
// on which flows and reset tokens depend. So it keeps an equal copy of that for each of the host's
// addresses, and knows by a message's copy where the message is to leave from.

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/socket/udpsock"
)

// maxLocals is how many of the host's addresses are remembered. For the rest the system chooses.
const maxLocals = 1024

// A local is one of the host's addresses, at which a socket has received.
type local struct {
	ip      netip.Addr
	addr    ma.Multiaddr // the copy
	control []byte       // has a datagram leave from ip
	lost    atomic.Bool  // the host no longer has ip; a datagram that comes to it undoes that
}

type locals struct {
	bound  ma.Multiaddr
	byCopy sync.Map // of *local, by the copy's first component

	// For the reader alone.
	byIP *lru.Cache[netip.Addr, *local]
	last *local
}

func newLocals(bound ma.Multiaddr) *locals {
	ls := &locals{bound: bound, last: new(local)}
	ls.byIP, _ = lru.NewWithEvict(maxLocals, func(_ netip.Addr, l *local) { ls.byCopy.Delete(&l.addr[0]) }) // fails only for a size below 1
	return ls
}

// copyFor returns the destination of a datagram that came to ip.
func (ls *locals) copyFor(ip netip.Addr) ma.Multiaddr {
	if ip != ls.last.ip {
		l, ok := ls.byIP.Get(ip)
		if !ok {
			l = &local{ip: ip, addr: slices.Clone(ls.bound), control: udpsock.Source(ip)}
			ls.byIP.Add(ip, l)
			ls.byCopy.Store(&l.addr[0], l)
		}
		ls.last = l
	}
	if ls.last.lost.Load() {
		ls.last.lost.Store(false)
	}
	return ls.last.addr
}

// find returns where a message with this source is to leave from, or nil if the system is to choose.
func (ls *locals) find(source ma.Multiaddr) *local {
	if ls == nil || len(source) == 0 {
		return nil
	}
	l, ok := ls.byCopy.Load(&source[0])
	if !ok {
		return nil
	}
	return l.(*local)
}
