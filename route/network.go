package route

import (
	"context"
	"net"
	"net/netip"
)

// A Network hands out sockets. It is the operating system's unless a node is
// given another, such as a simulated one from package missivetest.
//
// The methods are those of [net.ListenConfig] and [net.Dialer].
type Network interface {
	ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error)
	Listen(ctx context.Context, network, address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// A WatchableNetwork is a Network that knows its host's addresses, and says when they
// or its routes change. A node on one announces a wildcard listener at those addresses,
// and looks to its paths and reservations after each change. A node on any other
// Network but the operating system's learns of no change.
type WatchableNetwork interface {
	Network
	// InterfaceAddrs returns the addresses of the interfaces that are up.
	InterfaceAddrs() ([]netip.Addr, error)
	// Watch has changed called after each change, until stop is. Changed does not block.
	Watch(changed func()) (stop func())
}
