//go:build linux || darwin || freebsd || netbsd || openbsd

package tcp

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

func sharePort(c syscall.RawConn) error {
	var refused error
	err := c.Control(func(fd uintptr) {
		refused = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
	})
	return errors.Join(err, refused)
}
