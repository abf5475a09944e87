package udp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/missive/missive/internal/socket/udpsock"
	"github.com/missive/missive/message"
)

const maxSegments = 64 // in one offloaded send

var (
	sendOffload  = udpsock.Option{Level: unix.SOL_UDP, Name: unix.UDP_SEGMENT}
	queueErrors4 = udpsock.Option{Level: unix.IPPROTO_IP, Name: unix.IP_RECVERR}
	queueErrors6 = udpsock.Option{Level: unix.IPPROTO_IPV6, Name: unix.IPV6_RECVERR}
)

// kernel drives a socket through Linux's batched calls.
type kernel struct {
	socket *socket
	raw    syscall.RawConn
	gso    atomic.Bool
	soft   softErrors
}

func newKernel(s *socket) *kernel {
	raw, err := s.system.SyscallConn()
	if err != nil {
		return nil
	}
	k := &kernel{socket: s, raw: raw}
	// The socket works without any of these.
	k.gso.Store(!s.transport.config.NoGSO && sendOffload.Set(s.system, 0))
	if !s.transport.config.NoGRO {
		udpsock.JoinDatagrams(s.system)
	}
	if s.receiver != nil {
		udpsock.ByFamily(s.system, queueErrors4, queueErrors6).Set(s.system, 1)
	}
	return k
}

// write sends each stretch of equal-sized datagrams that lie end to end in memory,
// as the router's do, in one call.
func (k *kernel) write(run []*message.Message, w way) error {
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
			first = cmp.Or(first, k.socket.send(data, 0, w))
		} else {
			first = cmp.Or(first, k.sendSegments(data, size, w))
		}
		run = run[n:]
	}
	return first
}

func (k *kernel) sendSegments(data []byte, size int, w way) error {
	err := k.socket.send(data, size, w)
	if err == nil {
		return nil
	}
	// Some interfaces refuse offload only when it is used. It is to blame if the
	// same datagrams go through one by one.
	refused := errors.Is(err, unix.EIO) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
	err = nil
	for datagram := range slices.Chunk(data, size) {
		err = cmp.Or(err, k.socket.send(datagram, 0, w))
	}
	if refused && err == nil {
		k.gso.Store(false)
	}
	return err
}

var controlBuffers = sync.Pool{New: func() any { return new([udpsock.ControlSize]byte) }}

// send has the kernel cut data up, if segment is not zero. It tries again if the error may have
// been about an earlier datagram, which the kernel reports to whoever calls next.
func (k *kernel) send(data []byte, segment int, control []byte, w way) (err error) {
	if segment != 0 {
		buffer := controlBuffers.Get().(*[udpsock.ControlSize]byte)
		defer controlBuffers.Put(buffer)
		var size [2]byte
		binary.NativeEndian.PutUint16(size[:], uint16(segment))
		control = udpsock.AppendControl(append(buffer[:0], control...), sendOffload, size[:])
	}
	for attempt := range 8 {
		err = k.socket.writeMessage(data, control, w)
		if err == nil {
			break
		}
		// The reader may have emptied the queue first.
		earlier := k.reportErrors() || errors.Is(err, unix.ECONNREFUSED) || attempt == 0 && fromICMP(err)
		if !earlier {
			break
		}
	}
	return err
}
