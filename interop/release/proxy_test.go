package main

import (
	"bufio"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

func hostPort(t *testing.T, addr string) string {
	_, text, err := manet.DialArgs(ma.StringCast(addr)[:2])
	check(t, err)
	return text
}

// through returns addr with the port of a proxy.
func through(addr string, proxy net.Addr) string {
	_, port, _ := net.SplitHostPort(proxy.String())
	parts := strings.Split(addr, "/") // "", "ip4", the host, the transport, the port, ...
	parts[4] = port
	return strings.Join(parts, "/")
}

// refuseNoise returns an address for a TCP listener at which Noise is refused, as by a
// listener that has only TLS. That is the one way to have two nodes use TLS.
func refuseNoise(t *testing.T, addr string) string {
	const header, noise, refusal = "\x13/multistream/1.0.0\n", "\x07/noise\n", "\x03na\n"
	behind := hostPort(t, addr)
	return through(addr, serveTCP(t, func(dialer *net.TCPConn) {
		in := bufio.NewReader(dialer)
		if opening, _ := in.Peek(len(header + noise)); string(opening) == header+noise {
			io.WriteString(dialer, header+refusal)
			io.Copy(io.Discard, in)
			return
		}
		listener, err := net.Dial("tcp", behind)
		if err != nil {
			return
		}
		defer listener.Close()
		sent := make(chan struct{})
		go func() {
			defer close(sent)
			io.Copy(listener, in)
			listener.(*net.TCPConn).CloseWrite()
		}()
		io.Copy(dialer, listener)
		dialer.CloseWrite()
		<-sent
	}))
}

// serveTCP serves a loopback port until the test ends.
func serveTCP(t *testing.T, serve func(*net.TCPConn)) net.Addr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr()
}

// serveUDP serves a loopback port, one datagram at a time, until the test ends.
func serveUDP(t *testing.T, serve func(socket *net.UDPConn, from *net.UDPAddr, datagram []byte)) net.Addr {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	socket.SetReadBuffer(4 << 20)
	go func() {
		buffer := make([]byte, 64<<10)
		for {
			n, from, err := socket.ReadFromUDP(buffer)
			if err != nil {
				return
			}
			serve(socket, from, buffer[:n])
		}
	}()
	return socket.LocalAddr()
}

// filterUDP returns an address for a UDP listener, with one dialer, that lets through
// only the datagrams that pass.
func filterUDP(t *testing.T, addr string, pass func(fromListener bool) bool) string {
	listener, err := net.ResolveUDPAddr("udp", hostPort(t, addr))
	check(t, err)
	var dialer *net.UDPAddr
	return through(addr, serveUDP(t, func(socket *net.UDPConn, from *net.UDPAddr, datagram []byte) {
		to := dialer
		if from.Port != listener.Port {
			dialer, to = from, listener
		}
		if pass(to != listener) {
			socket.WriteToUDP(datagram, to)
		}
	}))
}

// loseSome drops one datagram in 200, so that acks have gaps and frames are resent.
func loseSome(t *testing.T, addr string) string {
	random := rand.New(rand.NewPCG(1, 2))
	return filterUDP(t, addr, func(bool) bool { return random.IntN(200) != 0 })
}
