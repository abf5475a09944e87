//go:build !linux

package stack

import (
	"errors"
	"net"
)

var errNoOffload = errors.New("UDP offload needs Linux")

func enableGSO(*net.UDPConn) error { return errNoOffload }

func enableGRO(*net.UDPConn) error { return errNoOffload }
