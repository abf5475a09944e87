package tunnel

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/missive/missive/route"
)

// A Port is a client's local port, bound for TCP, for UDP or for both.
type Port struct {
	Addr     string
	Listener net.Listener   // nil without TCP
	Socket   net.PacketConn // nil without UDP
}

// Bind binds a host:port. A port that the system chooses for TCP may be taken
// for UDP, and then it asks for another.
func Bind(ctx context.Context, network route.Network, tcp, udp bool, addr string) (port Port, err error) {
	for range 10 {
		port, err = bindOnce(ctx, network, tcp, udp, addr)
		if err == nil || !strings.HasSuffix(addr, ":0") {
			break
		}
	}
	return port, err
}

func bindOnce(ctx context.Context, network route.Network, tcp, udp bool, addr string) (port Port, err error) {
	if tcp {
		port.Listener, err = network.Listen(ctx, "tcp", addr)
		if err != nil {
			return Port{}, err
		}
		addr = port.Listener.Addr().String()
	}
	if udp {
		port.Socket, err = network.ListenPacket(ctx, "udp", addr)
		if err != nil {
			if port.Listener != nil {
				err = errors.Join(err, port.Listener.Close())
			}
			return Port{}, err
		}
		addr = port.Socket.LocalAddr().String()
	}
	port.Addr = addr
	return port, nil
}
