package quic

// The library closes a connection at its first failure to send, though a link that is down may be
// back in a moment. So its sockets pass a failure off as a loss, which it knows how to repair.

import (
	"errors"
	"net"
	"syscall"

	"github.com/missive/missive/internal/socket/udpsock"
)

// tolerant returns the socket to give the library.
func tolerant(conn net.PacketConn, o *udpsock.Observer) net.PacketConn {
	system, ok := conn.(*net.UDPConn)
	if !ok {
		return plainSocket{conn, o}
	}
	udpsock.GrowBuffers(system, o)
	return withOffload(systemSocket{system, o})
}

// asLoss returns the outcome of sending packet, as the library is to hear it.
func asLoss(o *udpsock.Observer, packet []byte, err error) (int, error) {
	switch {
	case err == nil:
		return len(packet), nil
	case errors.Is(err, net.ErrClosed):
		return 0, err
	case errors.Is(err, syscall.EMSGSIZE): // a probe of the MTU
		return 0, err
	case isInitial(packet) && !udpsock.QueueFull(err): // a dial with no route fails at once, and says why
		return 0, err
	}
	o.SendFailed()
	return len(packet), nil
}

// isInitial reports whether a packet has a long header of type 0 (RFC 9000, 17.2.2).
func isInitial(packet []byte) bool { return len(packet) > 0 && packet[0]&0xb0 == 0x80 }

// A systemSocket is one of the operating system's.
type systemSocket struct {
	*net.UDPConn
	observer *udpsock.Observer
}

func (s systemSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	_, err := s.UDPConn.WriteTo(packet, to)
	return asLoss(s.observer, packet, err)
}

// WriteMsgUDP lets the system choose the source, if the host has lost the one that was dialled.
func (s systemSocket) WriteMsgUDP(packet, control []byte, to *net.UDPAddr) (n, controlLen int, err error) {
	_, _, err = s.UDPConn.WriteMsgUDP(packet, control, to)
	if udpsock.SourceLost(err) {
		if rest, found := udpsock.CutSource(control); found {
			_, _, err = s.UDPConn.WriteMsgUDP(packet, rest, to)
		}
	}
	if errors.Is(err, syscall.EIO) { // tells the library to do without offload
		return 0, 0, err
	}
	n, err = asLoss(s.observer, packet, err)
	return n, len(control), err
}

// A plainSocket is any other. It has no kernel buffers, of which the library would warn.
type plainSocket struct {
	net.PacketConn
	observer *udpsock.Observer
}

func (s plainSocket) WriteTo(packet []byte, to net.Addr) (int, error) {
	_, err := s.PacketConn.WriteTo(packet, to)
	return asLoss(s.observer, packet, err)
}

func (plainSocket) SetReadBuffer(int) error { return nil }

func (plainSocket) SetWriteBuffer(int) error { return nil }
