//go:build !linux

package udp

import (
	"errors"
	"net/netip"

	"github.com/missive/missive/message"
)

// kernel is never made here: sockets move one datagram at a time.
type kernel struct{}

func newKernel(*socket) *kernel { return nil }

func (*kernel) read() {}

func (*kernel) trySend([]byte, []byte, netip.AddrPort) (bool, error) { return false, nil }

func (*kernel) write([]*message.Message, way) error { return errors.ErrUnsupported }

func (*kernel) send([]byte, int, []byte, way) error { return errors.ErrUnsupported }
