//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package hostwatch

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/net/route"
)

func listAddrs() ([]netip.Addr, error) { return standardAddrs() }

type routingSocket struct {
	*os.File
	buffer [2048]byte
}

func openNotices() (notices, error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_ROUTE, syscall.SOCK_RAW, syscall.AF_UNSPEC)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	syscall.CloseOnExec(fd)
	if err := syscall.SetNonblock(fd, true); err != nil { // so that Close ends a Read
		return nil, errors.Join(err, syscall.Close(fd))
	}
	return &routingSocket{File: os.NewFile(uintptr(fd), "routing socket")}, nil
}

func (s *routingSocket) next() (bool, error) {
	n, err := s.Read(s.buffer[:])
	if errors.Is(err, syscall.ENOBUFS) { // some news was lost
		return true, nil
	}
	if err != nil {
		return false, err
	}
	messages, err := route.ParseRIB(route.RIBTypeRoute, s.buffer[:n])
	if err != nil { // what cannot be read may matter
		return n < 4 || s.buffer[3] != syscall.RTM_GET, nil
	}
	return slices.ContainsFunc(messages, isRelevant), nil
}

// isRelevant leaves out the routes to single hosts that come and go with traffic, and the
// answers to look-ups, our own among them.
func isRelevant(m route.Message) bool {
	switch m := m.(type) {
	case *route.InterfaceMessage, *route.InterfaceAddrMessage:
		return true
	case *route.RouteMessage:
		return m.Flags&syscall.RTF_HOST == 0 && (m.Type == syscall.RTM_ADD || m.Type == syscall.RTM_DELETE || m.Type == syscall.RTM_CHANGE)
	}
	return false
}
