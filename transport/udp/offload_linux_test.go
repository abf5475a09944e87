package udp_test

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// watched counts offloaded sends, and can fail them as some interfaces do.
type watched struct {
	route.Network
	*net.UDPConn
	broken    bool
	offloaded int
}

func (w *watched) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	conn, err := w.Network.ListenPacket(ctx, network, address)
	w.UDPConn, _ = conn.(*net.UDPConn)
	return w, err
}

func (w *watched) WriteMsgUDPAddrPort(b, oob []byte, addr netip.AddrPort) (int, int, error) {
	if len(oob) > 0 {
		w.offloaded++
		if w.broken {
			return 0, 0, syscall.EIO
		}
	}
	return w.UDPConn.WriteMsgUDPAddrPort(b, oob, addr)
}

func TestOffloadLosesNothing(t *testing.T) {
	for broken, wantCalls := range map[bool]int{false: 3, true: 1} {
		network := &watched{Network: osnet.Or(nil), broken: broken}
		transport := udp.New(udp.Config{Network: network})
		r := transporttest.Record(t, transport)
		self, err := transport.Listen(ma.StringCast("/ip4/127.0.0.1/udp/0"), r)
		must(t, err)
		data := make([]byte, 10500)
		for i := range data {
			data[i] = byte(i / 1000)
		}
		for range 3 {
			var batch []*message.Message
			for i := 0; i < len(data); i += 1000 {
				batch = append(batch, to(self, data[i:min(i+1000, len(data))]))
			}
			must(t, transport.Send(batch...))
			for _, sent := range batch {
				if got := <-r.Messages; !bytes.Equal(got.Data(), sent.Data()) {
					t.Fatalf("broken %v: datagram %d arrived changed", broken, sent.Data()[0])
				}
			}
		}
		if network.offloaded != wantCalls && network.offloaded != 0 { // 0: the kernel has no offload
			t.Errorf("broken %v: %d offloaded sends", broken, network.offloaded)
		}
	}
}
