// Package udpsock is what the UDP and QUIC transports ask of the operating system's UDP sockets:
// large buffers, don't-fragment, and a choice of the local address.
package udpsock

import (
	"net"
	"net/netip"
	"syscall"
)

// A Conn is a socket of the operating system, as *net.UDPConn is.
type Conn interface {
	net.PacketConn
	syscall.Conn
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
	ReadMsgUDPAddrPort(b, oob []byte) (n, oobn, flags int, addr netip.AddrPort, err error)
	WriteMsgUDPAddrPort(b, oob []byte, addr netip.AddrPort) (n, oobn int, err error)
}

// An Option is a socket option whose value is an integer.
type Option struct{ Level, Name int }

// Set sets the option, and reports whether the system took it.
func (o Option) Set(c Conn, value int) bool {
	return withDescriptor(c, func(fd uintptr) error { return setOption(fd, o, value) })
}

func (o Option) get(c Conn) (value int, ok bool) {
	ok = withDescriptor(c, func(fd uintptr) (err error) {
		value, err = getOption(fd, o)
		return err
	})
	return value, ok
}

func withDescriptor(c Conn, f func(fd uintptr) error) (ok bool) {
	raw, err := c.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { ok = f(fd) == nil }) == nil && ok
}

// ByFamily returns the first option for an IPv4 socket, and the second for an IPv6 one.
func ByFamily(c Conn, ipv4, ipv6 Option) Option {
	if local, ok := c.LocalAddr().(*net.UDPAddr); ok && local.IP.To4() != nil {
		return ipv4
	}
	return ipv6
}

// ForbidFragments sets don't-fragment where the system has it, so that a probe of the MTU
// arrives whole or not at all.
func ForbidFragments(c Conn) { ByFamily(c, fragments4, fragments6).Set(c, fragmentsForbidden) }

// AllowFragments undoes [ForbidFragments].
func AllowFragments(c Conn) { ByFamily(c, fragments4, fragments6).Set(c, fragmentsAllowed) }
