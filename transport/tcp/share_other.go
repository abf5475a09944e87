//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package tcp

import (
	"errors"
	"fmt"
	"syscall"
)

func sharePort(syscall.RawConn) error {
	return fmt.Errorf("dialling from a listening port: %w", errors.ErrUnsupported)
}
