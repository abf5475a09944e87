package demo

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
)

// A lossyNetwork hands out the operating system's sockets, but its UDP ones
// drop a share of what is written to them.
type lossyNetwork struct {
	net.ListenConfig
	net.Dialer
	loss float64

	mu     sync.Mutex
	random *rand.Rand
}

func newLossyNetwork(loss float64) *lossyNetwork {
	return &lossyNetwork{loss: loss, random: rand.New(rand.NewPCG(1, 2))}
}

func (n *lossyNetwork) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	conn, err := n.ListenConfig.ListenPacket(ctx, network, address)
	if err != nil {
		return nil, err
	}
	// Failing this, the kernel's small default adds losses of its own.
	_ = conn.(*net.UDPConn).SetReadBuffer(4 << 20)
	return lossyConn{conn, n}, nil
}

func (n *lossyNetwork) drops() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.random.Float64() < n.loss
}

type lossyConn struct {
	net.PacketConn
	network *lossyNetwork
}

func (c lossyConn) WriteTo(b []byte, to net.Addr) (int, error) {
	if c.network.drops() {
		return len(b), nil
	}
	return c.PacketConn.WriteTo(b, to)
}
