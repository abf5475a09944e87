package stack

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

func enableGSO(socket *net.UDPConn) error { return setUDPOption(socket, unix.UDP_SEGMENT, maxDatagram) }

func enableGRO(socket *net.UDPConn) error { return setUDPOption(socket, unix.UDP_GRO, 1) }

func setUDPOption(socket *net.UDPConn, option, value int) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var refused error
	err = raw.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, option, value) })
	return errors.Join(err, refused)
}
