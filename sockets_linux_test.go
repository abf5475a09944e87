package missive_test

// What nodes do with the kernel's UDP sockets, as far as loopback can show it.

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sys/unix"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// wrapped is the operating system's network, with each UDP socket changed.
type wrapped struct {
	route.Network
	change func(*net.UDPConn) net.PacketConn
}

func wrapSockets(change func(*net.UDPConn) net.PacketConn) route.Network {
	return wrapped{osnet.Or(nil), change}
}

func (w wrapped) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	conn, err := w.Network.ListenPacket(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return w.change(conn.(*net.UDPConn)), nil
}

// A firewalled socket receives only from one address.
type firewalled struct {
	net.PacketConn
	allowed netip.Addr
	dropped *atomic.Int64
}

func (f firewalled) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		n, from, err := f.PacketConn.ReadFrom(b)
		if err != nil || from.(*net.UDPAddr).AddrPort().Addr() == f.allowed {
			return n, from, err
		}
		f.dropped.Add(1)
	}
}

func TestAWildcardListenerIsDialledAtItsSecondAddress(t *testing.T) {
	const native, quic = "/udp/%d/noise", "/udp/%d/quic-v1"
	for name, c := range map[string]struct {
		listen []string
		dial   string
	}{
		"UDP":                   {[]string{native}, native},
		"QUIC":                  {[]string{quic}, quic},
		"UDP on a shared port":  {[]string{native, quic}, native},
		"QUIC on a shared port": {[]string{native, quic}, quic},
	} {
		t.Run(name, func(t *testing.T) {
			free, err := net.ListenUDP("udp4", nil)
			must(t, err)
			port := free.LocalAddr().(*net.UDPAddr).Port
			must(t, free.Close())
			second := fmt.Sprintf("/ip4/127.0.0.2"+c.dial, port)
			// With so few handshakes allowed, a UDP dialer is first sent a cookie, outside any connection.
			config := missive.Config{Announce: []string{second}, Limits: missive.Limits{Handshakes: 2}}
			for _, listen := range c.listen {
				config.Listen = append(config.Listen, fmt.Sprintf("/ip4/0.0.0.0"+listen, port))
			}
			bob := newNode(t, config)
			bob.Handle("/echo", echo)
			var dropped atomic.Int64
			alice := newNode(t, missive.Config{Network: wrapSockets(func(conn *net.UDPConn) net.PacketConn {
				return firewalled{conn, netip.MustParseAddr("127.0.0.2"), &dropped}
			})})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			data := numbered(0, 200_000)
			reply, err := alice.Request(ctx, missive.AddrOf(bob.ID(), ma.StringCast(second)), "/echo", data)
			if err != nil || !bytes.Equal(reply, data) || dropped.Load() > 0 {
				t.Errorf("%d datagrams came from another address; a reply of %d bytes, error %v", dropped.Load(), len(reply), err)
			}
		})
	}
}

// A capped socket is one under a small net.core.rmem_max.
type capped struct {
	*net.UDPConn
	limit int
}

func (c capped) SetReadBuffer(size int) error { return c.UDPConn.SetReadBuffer(min(size, c.limit)) }

func TestACappedReceiveBufferIsWarnedOfOnce(t *testing.T) {
	runtime.LockOSThread() // never unlocked, so the thread ends with the test
	var none [2]unix.CapUserData
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))

	network := wrapSockets(func(conn *net.UDPConn) net.PacketConn { return capped{conn, 100_000} })
	for name, config := range map[string]missive.Config{
		"built in":   {Network: network},
		"configured": {Transports: []route.Transport{udp.New(udp.Config{Network: network})}},
	} {
		var logged strings.Builder
		config.Logger = slog.New(slog.NewTextHandler(&logged, nil))
		config.Listen = []string{"127.0.0.1:0", "127.0.0.2:0"}
		must(t, newNode(t, config).Close())
		if text := logged.String(); strings.Count(text, "WARN") != 1 || !strings.Contains(text, "bytes=100000") || !strings.Contains(text, "rmem_max") {
			t.Errorf("%s: the log has %q", name, text)
		}
	}

	// Scripts take the first line of the command's standard error for its address.
	var standard strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&standard)
	n, err := missive.New(missive.Config{Network: network, Listen: []string{"127.0.0.1:0"}})
	must(t, err)
	must(t, n.Close())
	if standard.Len() > 0 {
		t.Errorf("with no logger it printed %q", &standard)
	}
}
