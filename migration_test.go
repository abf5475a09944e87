package missive_test

// How fast a UDP connection is once one end has moved to another address.

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A roamer is a network with one UDP socket, which moves from host to host. The node is not
// told, as it is not when a router's address changes.
type roamer struct {
	*missivetest.Host
	net.PacketConn // the first
	current        atomic.Pointer[net.PacketConn]
}

func (r *roamer) ListenPacket(ctx context.Context, network, address string) (_ net.PacketConn, err error) {
	r.PacketConn, err = r.Host.ListenPacket(ctx, network, address)
	r.current.Store(&r.PacketConn)
	return r, err
}

func (r *roamer) moveTo(t *testing.T, h *missivetest.Host) {
	next, err := h.ListenPacket(t.Context(), "udp4", ":0")
	must(t, err)
	must(t, (*r.current.Swap(&next)).Close())
}

func (r *roamer) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		conn := r.current.Load()
		if n, from, err := (*conn).ReadFrom(b); err == nil || conn == r.current.Load() {
			return n, from, err
		}
	}
}

func (r *roamer) WriteTo(b []byte, to net.Addr) (int, error) {
	return (*r.current.Load()).WriteTo(b, to)
}

func (r *roamer) Close() error { return (*r.current.Load()).Close() }

// A move is a transfer between a server and a client that changes links.
type move struct {
	from, to missivetest.Link
	upload   bool
}

// megabits returns how many have arrived by the end of each of the first seconds on the second
// link. The transfer comes there from the first link, or else begins there with a dial.
func (m move) megabits(t *testing.T, moves bool) (total [3]float64) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(m.from)
		serverHost, second := network.Host(), network.Host()
		network.SetLink(serverHost, second, m.to)
		socket := &roamer{Host: second}
		if moves {
			socket.Host = network.Host()
		}
		server := newNode(t, missive.Config{Network: serverHost, Listen: []string{"/ip4/127.0.0.1/udp/0"}})
		client := newNode(t, missive.Config{Network: socket})
		from, to := server, client
		if m.upload {
			from, to = client, server
		}
		var received atomic.Int64
		to.Handle(proto, func(_ context.Context, m *missive.Message) error {
			received.Add(int64(len(m.Data())))
			return nil
		})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			err := client.Connect(ctx, server.Addr())
			for err == nil && !m.upload && len(server.Stats().Conns) == 0 {
				time.Sleep(time.Millisecond)
			}
			for data := make([]byte, 4<<10); err == nil; {
				err = from.Send(ctx, missive.AddrOf(to.ID()), proto, data)
			}
			if ctx.Err() == nil {
				t.Error(err)
			}
		}()
		if moves {
			time.Sleep(2 * time.Second)
			socket.moveTo(t, second)
			received.Store(0)
		}
		for i := range total {
			time.Sleep(time.Second)
			total[i] = float64(received.Load()) * 8 / 1e6
		}
	})
	return total
}

func TestAMovedConnectionIsAsFastAsANewOne(t *testing.T) {
	near := missivetest.Link{Delay: 10 * time.Millisecond, BitsPerSecond: 20e6}
	far := missivetest.Link{Delay: 50 * time.Millisecond, BitsPerSecond: 20e6}
	narrow := far
	narrow.MTU = 1280
	for name, links := range map[string][2]missivetest.Link{
		"longer and narrower": {near, narrow},
		"longer":              {near, far},
	} {
		for _, upload := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/upload=%v", name, upload), func(t *testing.T) {
				m := move{links[0], links[1], upload}
				moved, fresh := m.megabits(t, true), m.megabits(t, false)
				t.Logf("moved %.1f, new %.1f Mbit", moved, fresh)
				// Noticing the move and validating it take up to three round trips, and the two
				// runs differ by up to one more in when slow start ends.
				lag := 4 * 2 * m.to.Delay
				for i := range moved {
					if moved[i] < fresh[i]-lag.Seconds()*float64(m.to.BitsPerSecond)/1e6 {
						t.Errorf("after %d s, %.1f Mbit against %.1f", i+1, moved[i], fresh[i])
					}
				}
			})
		}
	}
}

func TestAReceiverWhoseAddressChangesSpeaksUp(t *testing.T) {
	// At most of these moments a grant of credit is in flight, whose resending would do as well.
	for at := 1000 * time.Millisecond; at < 1150*time.Millisecond; at += 30 * time.Millisecond {
		simulate(t, "udp", broadband, func(p *pair) {
			nat := p.net.NAT(missivetest.PortRestricted)
			p.alice = newNode(p, missive.Config{Network: nat.Host()})
			must(p, p.alice.Connect(p.ctx, p.to))
			time.Sleep(time.Second)
			p.alice, p.bob, p.to = p.bob, p.alice, missive.AddrOf(p.alice.ID())
			time.AfterFunc(at, func() {
				nat.Rebind()
				time.Sleep(5 * time.Millisecond)
				nat.Rebind() // the last acknowledgement has left from a port that is gone too
			})
			start := time.Now()
			p.transfer(120)
			if took := time.Since(start); took > 3*time.Second {
				p.Errorf("with a change after %v, the download took %v", at, took)
			}
		})
	}
}
