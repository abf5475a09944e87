// Package tcp is the raw TCP transport. It adds nothing: a plain net.Conn at the
// other end sees just the payload.
//
// Its messages have no context of their own. They inherit their connection and the two
// addresses, and through those TCP's context: reliable, ordered, flow and congestion
// controlled, free to merge and split, not encrypted, and of unlimited size.
package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Config adjusts the transport. The zero value is right for most uses.
type Config struct {
	// Network is where sockets come from; nil is the operating system.
	Network route.Network
}

// New returns a transport for addresses such as /ip4/192.0.2.1/tcp/4001.
func New(config Config) route.Transport {
	return &transport{Set: netconn.NewSet(), network: osnet.Or(config.Network)}
}

type transport struct {
	*netconn.Set
	network route.Network

	mu        sync.Mutex
	listeners []*listener
}

func (*transport) Spec() route.Spec {
	return route.Spec{Name: "tcp", Provides: netconn.Props, Cost: 30}
}

func (*transport) Handles(addr ma.Multiaddr) bool { return netaddr.IsHostPort(addr, ma.P_TCP) }

func (t *transport) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	network, address, err := t.args(addr)
	if err != nil {
		return nil, err
	}
	l, err := t.network.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	if err := t.Serve(l, addrs, r); err != nil {
		return nil, err
	}
	if socket, ok := l.(*net.TCPListener); ok {
		t.mu.Lock()
		t.listeners = append(t.listeners, &listener{socket, r})
		t.mu.Unlock()
	}
	return manet.FromNetAddr(l.Addr())
}

func (t *transport) Dial(ctx context.Context, addr ma.Multiaddr, r route.Receiver) (*message.Context, error) {
	network, address, err := t.args(addr)
	if err != nil {
		return nil, err
	}
	dial, role := t.network.DialContext, netconn.RoleOf(ctx)
	var from *listener
	if role != 0 {
		from = t.listenerFor(address)
		if from != nil {
			dial = from.dial
		}
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	local, remote, err := addrs(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if from != nil && role == netconn.Passive {
		_, err := t.Adopt(conn, local, remote, from.receiver)
		return nil, cmp.Or(err, errPassive)
	}
	return t.Adopt(conn, local, remote, r)
}

func (t *transport) args(addr ma.Multiaddr) (network, address string, err error) {
	if !t.Handles(addr) {
		return "", "", fmt.Errorf("%v is not a TCP address", addr)
	}
	return manet.DialArgs(addr)
}

func addrs(conn net.Conn) (local, remote ma.Multiaddr, err error) {
	local, err = manet.FromNetAddr(conn.LocalAddr())
	if err != nil {
		return nil, nil, err
	}
	remote, err = manet.FromNetAddr(conn.RemoteAddr())
	return local, remote, err
}
