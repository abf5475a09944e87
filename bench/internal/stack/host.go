package stack

import (
	"cmp"
	"context"
	"net"
)

// A Host is the machine that a stack runs on. The zero value is loopback, with the
// system's own limits.
type Host struct {
	IP string // where a server listens

	// MaxReceiveBuffer, if set, trims what a UDP socket asks for, as net.core.rmem_max does.
	// A process with CAP_NET_ADMIN can pass either limit.
	MaxReceiveBuffer int
}

func (h Host) ip() string { return cmp.Or(h.IP, "127.0.0.1") }

// A cappedNetwork is the operating system's, but for the buffers of its UDP sockets.
type cappedNetwork struct {
	net.ListenConfig
	net.Dialer
	limit int
}

func (n *cappedNetwork) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	socket, err := n.ListenConfig.ListenPacket(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return cappedSocket{socket.(*net.UDPConn), n.limit}, nil
}

type cappedSocket struct {
	*net.UDPConn
	limit int
}

func (s cappedSocket) SetReadBuffer(size int) error {
	return s.UDPConn.SetReadBuffer(min(size, s.limit))
}
