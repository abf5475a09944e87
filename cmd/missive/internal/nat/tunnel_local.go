package nat

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/tunnel"
	"github.com/missive/missive/route"
)

// A localPort is one port, bound for TCP, for UDP or for both.
type localPort struct {
	addr     string
	listener net.Listener
	socket   net.PacketConn
}

// bindLocal binds a host:port. A port that the system chooses for TCP may be taken
// for UDP, and then it asks for another.
func bindLocal(ctx context.Context, network route.Network, kinds kindFlags, addr string) (port localPort, err error) {
	for range 10 {
		port, err = bindOnce(ctx, network, kinds, addr)
		if err == nil || !strings.HasSuffix(addr, ":0") {
			break
		}
	}
	return port, err
}

func bindOnce(ctx context.Context, network route.Network, kinds kindFlags, addr string) (port localPort, err error) {
	if kinds.tcp() {
		port.listener, err = network.Listen(ctx, "tcp", addr)
		if err != nil {
			return localPort{}, err
		}
		addr = port.listener.Addr().String()
	}
	if kinds.udp() {
		port.socket, err = network.ListenPacket(ctx, "udp", addr)
		if err != nil {
			if port.listener != nil {
				err = errors.Join(err, port.listener.Close())
			}
			return localPort{}, err
		}
		addr = port.socket.LocalAddr().String()
	}
	port.addr = addr
	return port, nil
}

// forward binds the local port and serves it until the command ends.
func forward(cmd *cobra.Command, client *tunnel.Client, kinds kindFlags, local string, relayed error) error {
	port, err := bindLocal(cmd.Context(), osnet.Or(nil), kinds, local)
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), port.addr)
	if relayed != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Staying on the relay: %s\n", terminal.Printable(relayed.Error()))
	}
	jobs, ctx := errgroup.WithContext(cmd.Context())
	if port.listener != nil {
		jobs.Go(func() error { return client.ForwardTCP(ctx, port.listener) })
	}
	if port.socket != nil {
		jobs.Go(func() error { return client.ForwardUDP(ctx, port.socket) })
	}
	return jobs.Wait()
}
