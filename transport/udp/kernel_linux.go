package udp

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/missive/missive/message"
)

const maxSegments = 64 // in one offloaded send

// osConn is a socket of the operating system, as *net.UDPConn is.
type osConn interface {
	syscall.Conn
	WriteMsgUDPAddrPort(b, oob []byte, addr netip.AddrPort) (n, oobn int, err error)
}

// kernel drives a socket through Linux's batched calls.
type kernel struct {
	socket   *socket
	conn     osConn
	raw      syscall.RawConn
	gso      atomic.Bool
	segments atomic.Pointer[segmentSize] // as last used
	// fragmenting is held for writing while don't-fragment is off.
	fragmenting sync.RWMutex
}

func newKernel(s *socket) *kernel {
	conn, ok := s.conn.(osConn)
	if !ok {
		return nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	k := &kernel{socket: s, conn: conn, raw: raw}
	// The socket works without any of these.
	k.gso.Store(!s.transport.config.NoGSO && k.set(unix.SOL_UDP, unix.UDP_SEGMENT, 0))
	if !s.transport.config.NoGRO {
		k.set(unix.SOL_UDP, unix.UDP_GRO, 1)
	}
	k.setIP(unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	if s.receiver != nil {
		k.setIP(unix.IP_RECVERR, unix.IPV6_RECVERR, 1)
	}
	return k
}

func (k *kernel) set(level, option, value int) (ok bool) {
	err := k.raw.Control(func(fd uintptr) { ok = unix.SetsockoptInt(int(fd), level, option, value) == nil })
	return err == nil && ok
}

func (k *kernel) setIP(option4, option6, value int) {
	if k.socket.local.Addr().Is4() {
		k.set(unix.IPPROTO_IP, option4, value)
	} else {
		k.set(unix.IPPROTO_IPV6, option6, value)
	}
}

func (k *kernel) allowFragments() (restore func()) {
	k.fragmenting.Lock()
	k.setIP(unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_DONT)
	return func() {
		k.setIP(unix.IP_MTU_DISCOVER, unix.IPV6_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
		k.fragmenting.Unlock()
	}
}

// write sends each stretch of equal-sized datagrams that lie end to end in memory,
// as the router's do, in one call.
func (k *kernel) write(run []*message.Message, to netip.AddrPort) error {
	var first error
	for len(run) > 0 {
		data := run[0].Data()
		size, n := len(data), 1
		for ; k.gso.Load() && n < min(len(run), maxSegments) && len(data) == n*size; n++ {
			next := run[n].Data()
			if len(next) == 0 || len(next) > size || len(data)+len(next) > min(cap(data), maxPayload) || &data[:len(data)+1][len(data)] != &next[0] {
				break
			}
			data = data[:len(data)+len(next)]
		}
		if n == 1 {
			first = cmp.Or(first, k.send(data, nil, to))
		} else {
			first = cmp.Or(first, k.sendSegments(data, size, to))
		}
		run = run[n:]
	}
	return first
}

// A segmentSize is the control message that has the kernel cut up what is sent.
type segmentSize struct {
	unix.Cmsghdr
	size uint16
	_    [6]byte
}

func (k *kernel) control(size int) []byte {
	c := k.segments.Load()
	if c == nil || int(c.size) != size {
		c = &segmentSize{Cmsghdr: unix.Cmsghdr{Level: unix.SOL_UDP, Type: unix.UDP_SEGMENT}, size: uint16(size)}
		c.SetLen(unix.CmsgLen(2))
		k.segments.Store(c)
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(c)), unix.CmsgSpace(2))
}

func (k *kernel) sendSegments(data []byte, size int, to netip.AddrPort) error {
	err := k.send(data, k.control(size), to)
	if err == nil {
		return nil
	}
	// Some interfaces refuse offload only when it is used. It is to blame if the
	// same datagrams go through one by one.
	refused := errors.Is(err, unix.EIO) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
	err = nil
	for datagram := range slices.Chunk(data, size) {
		err = cmp.Or(err, k.send(datagram, nil, to))
	}
	if refused && err == nil {
		k.gso.Store(false)
	}
	return err
}

// send tries again if the error was really about an earlier datagram, which the
// kernel reports to whoever calls next.
func (k *kernel) send(data, control []byte, to netip.AddrPort) (err error) {
	for range 8 {
		k.fragmenting.RLock()
		_, _, err = k.conn.WriteMsgUDPAddrPort(data, control, to)
		k.fragmenting.RUnlock()
		if err == nil {
			break
		}
		earlier := k.reportErrors()
		if !earlier && !errors.Is(err, unix.ECONNREFUSED) {
			break
		}
	}
	return err
}
