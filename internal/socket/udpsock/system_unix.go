//go:build linux || darwin

package udpsock

import "golang.org/x/sys/unix"

var (
	receiveBufferSize = Option{unix.SOL_SOCKET, unix.SO_RCVBUF}

	queueErrors = []error{unix.ENOBUFS, unix.ENOMEM}
)

func setOption(fd uintptr, o Option, value int) error {
	return unix.SetsockoptInt(int(fd), o.Level, o.Name, value)
}

func getOption(fd uintptr, o Option) (int, error) {
	return unix.GetsockoptInt(int(fd), o.Level, o.Name)
}
