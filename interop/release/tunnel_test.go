package main

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// tunnel returns the local address of a tunnel to target. kind is --tcp or --udp.
func tunnel(t *testing.T, connecting, serving version, kind string, target net.Addr) string {
	key := filepath.Join(t.TempDir(), "key")
	id := strings.TrimSpace(connecting.run(t, "id", "--key", key))
	server := serving.start(t, "tunnel", "serve", target.String(), kind, "--allow", id)
	return connecting.start(t, "tunnel", "connect", server.address(), kind, "--key", key).address()
}

func TestTunnelCarriesTCP(t *testing.T) {
	bothWays(t, func(t *testing.T, connecting, serving version) {
		local := tunnel(t, connecting, serving, "--tcp", serveTCP(t, func(conn *net.TCPConn) {
			io.Copy(conn, conn)
			io.WriteString(conn, trailer)
		}))
		for seed := range 2 {
			conn, err := net.Dial("tcp", local)
			check(t, err)
			defer conn.Close()
			conn.SetDeadline(time.Now().Add(waitLimit))
			data := payload(seed, 2<<20)
			go func() {
				conn.Write(data)
				conn.(*net.TCPConn).CloseWrite()
			}()
			got, err := io.ReadAll(conn)
			check(t, errors.Join(err, wantData(got, []byte(string(data)+trailer))))
		}
	})
}

// The connection comes as soon as the port is bound, and could not move from the relay later.
func TestTunnelLeavesALimitedRelay(t *testing.T) {
	bothWays(t, func(t *testing.T, connecting, serving version) {
		key := filepath.Join(t.TempDir(), "key")
		id := strings.TrimSpace(connecting.run(t, "id", "--key", key))
		relay := serving.start(t, "relay", "--addr", onUDP, "--bytes", "128KiB")
		target := serveTCP(t, func(conn *net.TCPConn) { io.Copy(conn, conn) })
		addrs := strings.Split(serving.start(t, "tunnel", "serve", target.String(), "--allow", id, "--relay", relay.address()).address(), ",")
		circuit := addrs[slices.IndexFunc(addrs, func(addr string) bool { return strings.Contains(addr, "/p2p-circuit/") })]
		conn, err := net.Dial("tcp", connecting.start(t, "tunnel", "connect", circuit, "--key", key).address())
		check(t, err)
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(waitLimit))
		data := payload(0, 1<<20)
		go func() {
			conn.Write(data)
			conn.(*net.TCPConn).CloseWrite()
		}()
		got, err := io.ReadAll(conn)
		check(t, errors.Join(err, wantData(got, data)))
	})
}

func TestTunnelCarriesUDP(t *testing.T) {
	bothWays(t, func(t *testing.T, connecting, serving version) {
		// Not a plain echo, in which a misread header could cancel out.
		local := tunnel(t, connecting, serving, "--udp", serveUDP(t, func(socket *net.UDPConn, from *net.UDPAddr, datagram []byte) {
			socket.WriteToUDP([]byte(summary(datagram)), from)
		}))
		for _, size := range []int{0, 1, 1000, 8000} { // each from a source of its own
			conn, err := net.Dial("udp", local)
			check(t, err)
			defer conn.Close()
			data := payload(0, size)
			check(t, wantData(askUntilAnswered(t, conn, data), []byte(summary(data))))
		}
	})
}

func askUntilAnswered(t *testing.T, conn net.Conn, question []byte) []byte {
	answer := make([]byte, 1500)
	for began := time.Now(); time.Since(began) < waitLimit; {
		_, err := conn.Write(question)
		check(t, err)
		conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		if n, err := conn.Read(answer); !errors.Is(err, os.ErrDeadlineExceeded) {
			check(t, err)
			return answer[:n]
		}
	}
	t.Fatalf("no answer to %d bytes", len(question))
	return nil
}
