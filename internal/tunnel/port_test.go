package tunnel

import (
	"context"
	"net"
	"syscall"
	"testing"

	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/route"
)

// A crowdedNetwork finds the first UDP ports that it is asked for taken.
type crowdedNetwork struct {
	route.Network
	taken int
}

func (n *crowdedNetwork) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	n.taken--
	if n.taken >= 0 {
		return nil, syscall.EADDRINUSE
	}
	return n.Network.ListenPacket(ctx, network, address)
}

func TestAChosenLocalPortIsFreeForBoth(t *testing.T) {
	port, err := Bind(t.Context(), &crowdedNetwork{osnet.Or(nil), 2}, true, true, "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer port.Listener.Close()
	defer port.Socket.Close()
	if port.Listener.Addr().String() != port.Addr || port.Socket.LocalAddr().String() != port.Addr {
		t.Errorf("%s is TCP %v and UDP %v", port.Addr, port.Listener.Addr(), port.Socket.LocalAddr())
	}
}
