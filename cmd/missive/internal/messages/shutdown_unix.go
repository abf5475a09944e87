//go:build unix

package messages

import (
	"os"
	"syscall"
)

// endWrites tells the far end of a socket that is both standard input and output, as under inetd,
// which closing one of the two would not.
func endWrites(f *os.File) {
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) }) // most outputs are no socket
	}
}
