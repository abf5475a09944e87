package udp

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	slots    = 8  // datagrams, or offloaded runs of them, in one call
	maxBatch = 64 // messages handed over at once
)

// A receiveBuffer is the memory for one recvmmsg. Sockets borrow one only while they
// have something to read.
type receiveBuffer struct {
	headers [slots]struct {
		unix.Msghdr
		length uint32
	}
	vectors  [slots]unix.Iovec
	names    [slots]unix.RawSockaddrInet6
	controls [slots]struct {
		unix.Cmsghdr
		segment int32
	}
	batch []*message.Message
	data  *[slots][64 << 10]byte
}

var receiveBuffers = sync.Pool{New: func() any {
	in := &receiveBuffer{data: new([slots][64 << 10]byte)}
	for i := range slots {
		in.vectors[i].Base = &in.data[i][0]
		in.vectors[i].SetLen(len(in.data[i]))
		h := &in.headers[i]
		h.Name, h.Control = (*byte)(unsafe.Pointer(&in.names[i])), (*byte)(unsafe.Pointer(&in.controls[i]))
		h.Iov = &in.vectors[i]
		h.SetIovlen(1)
	}
	for range maxBatch {
		in.batch = append(in.batch, new(message.Message))
	}
	return in
}}

func (k *kernel) read() {
	for !k.socket.closed.Load() {
		// Read waits for the socket each time that drain returns.
		if err := k.raw.Read(k.drain); errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil && !k.reportErrors() {
			time.Sleep(errorPause)
		}
	}
}

// drain delivers all that waits. It returns true only once the socket has closed.
func (k *kernel) drain(fd uintptr) bool {
	in := receiveBuffers.Get().(*receiveBuffer)
	defer receiveBuffers.Put(in)
	for !k.socket.closed.Load() {
		for i := range in.headers {
			in.headers[i].Namelen = unix.SizeofSockaddrInet6
			in.headers[i].SetControllen(int(unsafe.Sizeof(in.controls[i])))
		}
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(&in.headers)), slots, unix.MSG_DONTWAIT, 0, 0)
		switch errno {
		case 0:
			k.deliver(in, int(n))
			if n < slots {
				return false
			}
		case unix.EAGAIN:
			return false
		default:
			k.reportErrors()
		}
	}
	return true
}

func (k *kernel) deliver(in *receiveBuffer, received int) {
	s, n := k.socket, 0
	for i := range received {
		data := in.data[i][:in.headers[i].length]
		size := len(data)
		if c := &in.controls[i]; in.headers[i].Controllen > 0 && c.Level == unix.SOL_UDP && c.Type == unix.UDP_GRO && c.segment > 0 {
			size = int(c.segment)
		}
		from := sender(&in.names[i])
		for more := true; more; more = len(data) > 0 {
			end := min(size, len(data))
			s.fill(in.batch[n], data[:end:end], from)
			data = data[end:]
			n++
			if n == maxBatch {
				s.receiver.Receive(in.batch...)
				n = 0
			}
		}
	}
	if n > 0 {
		s.receiver.Receive(in.batch[:n]...)
	}
}

func sender(name *unix.RawSockaddrInet6) netip.AddrPort {
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&name.Port))[:])
	if name.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(name)).Addr), port)
	}
	ip := netip.AddrFrom16(name.Addr).Unmap()
	if name.Scope_id != 0 {
		ip = ip.WithZone(strconv.Itoa(int(name.Scope_id)))
	}
	return netip.AddrPortFrom(ip, port)
}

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
		_, body, _, err := unix.ParseOneSocketControlMessage(control[:n])
		if err != nil || len(body) < int(unsafe.Sizeof(unix.SockExtendedErr{})) {
			continue
		}
		report := (*unix.SockExtendedErr)(unsafe.Pointer(&body[0]))
		found = found || report.Origin != unix.SO_EE_ORIGIN_LOCAL
		if cause := unix.Errno(report.Errno); cause != unix.EMSGSIZE {
			k.unreachable(to, cause)
		}
	}
}

func (k *kernel) unreachable(to unix.Sockaddr, cause error) {
	ctx := new(message.Context)
	switch to := to.(type) {
	case *unix.SockaddrInet4:
		ctx.SetDestination(format(netip.AddrPortFrom(netip.AddrFrom4(to.Addr), uint16(to.Port))))
	case *unix.SockaddrInet6:
		ctx.SetDestination(format(netip.AddrPortFrom(netip.AddrFrom16(to.Addr), uint16(to.Port))))
	default:
		return
	}
	k.socket.receiver.Notify(route.Event{Kind: route.Unreachable, Context: ctx, Err: cause})
}
