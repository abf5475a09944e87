package tcp

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/route"
)

var errPassive = errors.New("connected, and left for the peer to begin the handshake")

// A listener is a socket of the operating system's whose port a dial may share.
type listener struct {
	*net.TCPListener
	receiver route.Receiver
}

// listenerFor returns a listener whose address can reach the given one, or nil.
func (t *transport) listenerFor(address string) *listener {
	host, _, _ := net.SplitHostPort(address) // without one, no listener fits
	remote := netaddr.FromIP(net.ParseIP(host))
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.listeners {
		if netaddr.Reaches(netaddr.FromIP(l.Addr().(*net.TCPAddr).IP), remote) {
			return l
		}
	}
	return nil
}

// dial connects from the listener's port. The port is opened to sharing only now, and
// listeners never ask for it, so that a second one is still told that the port is taken.
func (l *listener) dial(ctx context.Context, network, address string) (net.Conn, error) {
	raw, err := l.SyscallConn()
	if err == nil {
		err = sharePort(raw)
	}
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{LocalAddr: l.Addr(), Control: func(_, _ string, c syscall.RawConn) error { return sharePort(c) }}
	return dialer.DialContext(ctx, network, address)
}
