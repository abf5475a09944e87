package udp

// The errors that the network sends back. A hard one, such as a closed port, is reported at once.
// A soft one may come of a route that is changing (RFC 5461), so it is reported only if it lasts.

import (
	"errors"
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// Soft errors about an address are reported once they have come for softErrorGrace, with
	// no pause of softErrorGap. A router that looks for a missing host answers every 3 s.
	softErrorGrace = 2500 * time.Millisecond
	softErrorGap   = 4 * time.Second
	maxSoftErrors  = 1024 // addresses
)

// reportErrors empties the socket's queue of errors, and tells the receiver of each
// address that the network refused. It reports whether the network had sent any.
func (k *kernel) reportErrors() (found bool) {
	for {
		var control [256]byte
		var n int
		var to unix.Sockaddr
		var err error
		closed := k.raw.Control(func(fd uintptr) {
			_, n, _, to, err = unix.Recvmsg(int(fd), nil, control[:], unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
		})
		if closed != nil || err != nil {
			return found
		}
		var report unix.SockExtendedErr
		body := udpsock.Find(control[:n], udpsock.ByFamily(k.socket.system, queueErrors4, queueErrors6))
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&report)), unsafe.Sizeof(report)), body)
		if report.Origin == unix.SO_EE_ORIGIN_ICMP || report.Origin == unix.SO_EE_ORIGIN_ICMP6 {
			found = true
			k.onICMP(to, &report)
		}
	}
}

func (k *kernel) onICMP(about unix.Sockaddr, report *unix.SockExtendedErr) {
	var to netip.AddrPort
	switch about := about.(type) {
	case *unix.SockaddrInet4:
		to = netip.AddrPortFrom(netip.AddrFrom4(about.Addr), uint16(about.Port))
	case *unix.SockaddrInet6:
		to = netip.AddrPortFrom(netip.AddrFrom16(about.Addr), uint16(about.Port))
	}
	cause := unix.Errno(report.Errno)
	if !to.IsValid() || cause == unix.EMSGSIZE {
		return
	}
	if isSoft(report) {
		lasting := k.soft.add(time.Now(), to)
		if !lasting {
			return
		}
	}
	ctx := new(message.Context)
	ctx.SetDestination(format(to))
	k.socket.receiver.Notify(route.Event{Kind: route.Unreachable, Context: ctx, Err: cause})
}

// isSoft reports whether an error says that there is no route, that the host was not found, or
// that the datagram went round in a loop.
func isSoft(report *unix.SockExtendedErr) bool {
	const noRoute, noHost4, sourceRouteFailed4, noHost6 = 0, 1, 5, 3 // codes
	if report.Origin == unix.SO_EE_ORIGIN_ICMP6 {
		kind := ipv6.ICMPType(report.Type)
		return kind == ipv6.ICMPTypeTimeExceeded ||
			kind == ipv6.ICMPTypeDestinationUnreachable && (report.Code == noRoute || report.Code == noHost6)
	}
	kind := ipv4.ICMPType(report.Type)
	return kind == ipv4.ICMPTypeTimeExceeded ||
		kind == ipv4.ICMPTypeDestinationUnreachable && (report.Code == noRoute || report.Code == noHost4 || report.Code == sourceRouteFailed4)
}

// fromICMP reports whether the network, and not only the host, can be the cause of err.
func fromICMP(err error) bool {
	return errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.EMSGSIZE)
}

// softErrors knows since when each address has been drawing them.
type softErrors struct {
	mu     sync.Mutex
	spells map[netip.AddrPort]spell
}

type spell struct{ first, last time.Time }

// add records an error, and reports whether they have lasted.
func (s *softErrors) add(now time.Time, to netip.AddrPort) (lasting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spells == nil || len(s.spells) == maxSoftErrors {
		s.spells = map[netip.AddrPort]spell{}
	}
	current := s.spells[to]
	if now.Sub(current.last) >= softErrorGap {
		current.first = now
	}
	current.last = now
	s.spells[to] = current
	return now.Sub(current.first) >= softErrorGrace
}
