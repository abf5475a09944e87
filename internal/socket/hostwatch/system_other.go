//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package hostwatch

import (
	"errors"
	"net/netip"
)

func listAddrs() ([]netip.Addr, error) { return standardAddrs() }

func openNotices() (notices, error) { return nil, errors.ErrUnsupported }
