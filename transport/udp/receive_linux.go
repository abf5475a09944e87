package udp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
)

const (
	slots    = 8   // datagrams, or offloaded runs of them, in one call
	maxBatch = 256 // messages handed over at once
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
	controls [slots][udpsock.ControlSize]byte
	batch    []*message.Message
	data     *[slots][udpsock.MaxJoined]byte
}

var receiveBuffers = sync.Pool{New: func() any {
	in := &receiveBuffer{data: new([slots][udpsock.MaxJoined]byte)}
	for i := range slots {
		in.vectors[i].Base = &in.data[i][0]
		in.vectors[i].SetLen(len(in.data[i]))
		h := &in.headers[i]
		h.Name, h.Control = (*byte)(unsafe.Pointer(&in.names[i])), &in.controls[i][0]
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
			in.headers[i].SetControllen(udpsock.ControlSize)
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
		control := in.controls[i][:in.headers[i].Controllen]
		size := cmp.Or(udpsock.SegmentSize(control), len(data))
		from, to := sender(&in.names[i]), s.destination(control)
		for more := true; more; more = len(data) > 0 {
			end := min(size, len(data))
			s.fill(in.batch[n], data[:end:end], from, to)
			data = data[end:]
			n++
			if n == maxBatch {
				s.dispatch(in.batch...)
				n = 0
			}
		}
	}
	if n > 0 {
		s.dispatch(in.batch[:n]...)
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
