package missive_test

import (
	"crypto/rand"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"
)

// A forger is a socket that never proves its address. It counts bytes both ways.
type forger struct {
	*net.UDPConn
	sent  int
	drawn atomic.Int64
}

func TestFloodOnRealSockets(t *testing.T) {
	const (
		sockets, packets = 64, 10000
		burst            = 32 // fits in the smallest usual socket buffer
		heapCap          = 8 << 20
	)
	p := newPair(t, "udp", nil)
	p.bob.Handle("/echo", echo)
	listener, err := manet.ToNetAddr(p.to.Multiaddrs()[0][:2])
	must(t, err)

	var readers sync.WaitGroup
	defer readers.Wait()
	forgers := make([]*forger, sockets)
	for i := range forgers {
		conn, err := net.DialUDP("udp", nil, listener.(*net.UDPAddr))
		must(t, err)
		defer conn.Close()
		f := &forger{UDPConn: conn}
		forgers[i] = f
		buffer := make([]byte, 2048)
		readers.Go(func() {
			for n, err := f.Read(buffer); err == nil; n, err = f.Read(buffer) {
				f.drawn.Add(int64(n))
			}
		})
	}

	before, peak := heap(), 0
	honest := make(chan error, 1)
	for i := range packets {
		// Each socket sends one kind, so that none pays for what another kind draws.
		f, packet := forgers[i%sockets], forgedHello()
		if kind := i % sockets; kind >= sockets/2 {
			packet = packet[:[]int{1, 17, 33, 1 + i%1200}[kind%4]]
			rand.Read(packet)
			packet[0] = byte(i / sockets % 11)
		}
		n, err := f.Write(packet)
		must(t, err)
		f.sent += n
		if i%burst == 0 {
			time.Sleep(500 * time.Microsecond)
		}
		if i%(packets/5) == packets/5-1 {
			peak = max(peak, heap()-before)
		}
		if i == packets/2 {
			go func() {
				_, err := p.alice.Request(p.ctx, p.to, "/echo", nil)
				honest <- err
			}()
		}
	}
	must(t, <-honest)
	time.Sleep(time.Second) // for what the listener might send again

	worst := 0.0
	for _, f := range forgers {
		worst = max(worst, float64(f.drawn.Load())/float64(f.sent))
	}
	drops := p.bob.Stats().Drops
	t.Logf("the heap grew by %d KiB at most; the most that an address drew is %.2f times what it sent; drops: %v", peak>>10, worst, drops)
	if peak > heapCap || worst > 3 {
		t.Error("over the limit")
	}
	if worst == 0 || drops["unproven_address"] == 0 || drops["malformed"] == 0 {
		t.Error("the flood did not put the listener under load")
	}
}
