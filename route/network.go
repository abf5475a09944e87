package route

import (
	"context"
	"net"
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
