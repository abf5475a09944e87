package noise_test

// The cookie packet of docs/wire.md, by hand, against a node in each role.

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/transporttest"
	"github.com/missive/missive/missivetest"
)

type plainSocket struct {
	net.PacketConn
	t    *testing.T
	peer net.Addr
}

func newPlainSocket(t *testing.T, network *missivetest.Network) *plainSocket {
	host := network.Host()
	conn, err := host.ListenPacket(t.Context(), "udp4", net.JoinHostPort(host.IP().String(), "0"))
	transporttest.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &plainSocket{PacketConn: conn, t: t}
}

func (s *plainSocket) send(parts ...[]byte) {
	_, err := s.WriteTo(slices.Concat(parts...), s.peer)
	transporttest.Must(s.t, err)
}

func (s *plainSocket) receive() []byte {
	buf := make([]byte, 2048)
	s.SetReadDeadline(time.Now().Add(10 * time.Millisecond)) // too soon for a repeat
	n, from, err := s.ReadFrom(buf)
	transporttest.Must(s.t, err)
	s.peer = from
	return buf[:n]
}

func TestWireCookieFromABusyListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		bob := network.Host().Node(t, missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0/noise"}, Limits: missive.Limits{Handshakes: 4}})
		s, key := newPlainSocket(t, network), make([]byte, 32)
		s.peer, _ = manet.ToNetAddr(bob.Addr().Multiaddrs()[0][:2])
		rand.Read(key)
		hello := func(id string, cookie []byte) []byte {
			s.send([]byte("\x01\x01"+id), cookie, []byte("\x00\x20"), key, make([]byte, 1140))
			return s.receive()
		}
		want := func(got []byte, prefix string) {
			t.Helper()
			if !bytes.HasPrefix(got, []byte(prefix)) {
				t.Fatalf("got % x\nwant % x", got, prefix)
			}
		}
		none := make([]byte, 16)
		want(hello("dialer 1", none), "\x04dialer 1\x00\x01") // which makes it busy

		reply := hello("dialer 2", none)
		want(reply, "\x03dialer 2")
		if len(reply) != 25 {
			t.Fatalf("a cookie packet of %d bytes", len(reply))
		}
		want(hello("dialer 2", []byte("not the cookie!!")), "\x03dialer 2")
		want(hello("dialer 2", reply[9:]), "\x04dialer 2\x00\x01")
	})
}

func TestWireCookieToADialer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: time.Millisecond})
		alice, bob, s := network.Host().Node(t, missive.Config{}), network.Host().Node(t, missive.Config{}), newPlainSocket(t, network)
		at, err := manet.FromNetAddr(s.LocalAddr())
		transporttest.Must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go alice.Connect(ctx, missive.AddrOf(bob.ID(), at))

		first := s.receive()
		id, key := first[2:10], first[28:60]
		hello := func(cookie string) []byte {
			return slices.Concat([]byte("\x01\x01"), id, []byte(cookie), []byte("\x00\x20"), key, make([]byte, 1140))
		}
		s.send([]byte{3}, id, []byte("a 16-byte cookie"))
		if second := s.receive(); !bytes.Equal(first, hello(string(make([]byte, 16)))) || !bytes.Equal(second, hello("a 16-byte cookie")) {
			t.Errorf("the hellos began % x\nand % x", first[:64], second[:64])
		}
	})
}
