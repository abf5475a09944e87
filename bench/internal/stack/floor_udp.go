package stack

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
)

// UDPFloor is a bare datagram for each message: no encryption, no
// acknowledgement, one system call each.
type UDPFloor struct{}

func listenUDP() (*net.UDPConn, error) {
	return buffered(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

func dialUDP(addr string) (*net.UDPConn, error) {
	server, err := net.ResolveUDPAddr("udp", addr)
	if err != nil {
		return nil, err
	}
	return buffered(net.DialUDP("udp", nil, server))
}

func buffered(socket *net.UDPConn, err error) (*net.UDPConn, error) {
	if err != nil {
		return nil, err
	}
	if err := errors.Join(socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer)); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// Listen implements [Stack]. A datagram's last byte says what it is for.
func (UDPFloor) Listen(sink *Sink) (Server, error) {
	socket, err := listenUDP()
	if err != nil {
		return Server{}, err
	}
	go func() {
		buf := make([]byte, maxDatagram)
		for {
			n, from, err := socket.ReadFromUDPAddrPort(buf)
			switch {
			case err != nil:
				return
			case n == 0:
			case buf[n-1] == forRequests:
				_, _ = socket.WriteToUDPAddrPort(buf[:n-1], from) // unanswered, the request fails
			default:
				sink.Count(buf[:n-1])
			}
		}
	}()
	return Server{Addr: socket.LocalAddr().String(), Close: socket.Close}, nil
}

// NewClient implements [Stack].
func (UDPFloor) NewClient(addr string) (io.Closer, error) {
	socket, err := dialUDP(addr)
	return udpClient{socket}, err
}

type udpClient struct{ *net.UDPConn }

func (c udpClient) Messages(context.Context) (Send, error) {
	var datagram []byte
	return func(data []byte) error {
		datagram = append(append(datagram[:0], data...), forMessages)
		_, err := c.Write(datagram)
		return err
	}, nil
}

func (c udpClient) Requests(context.Context) (Request, error) {
	p := &pipeline{send: func(id, data []byte, _ bool) error {
		_, err := c.Write(slices.Concat(id, data, []byte{forRequests}))
		return err
	}}
	go func() {
		defer p.end()
		buf := make([]byte, maxDatagram)
		for {
			n, err := c.Read(buf)
			if err != nil {
				return
			}
			p.deliver(buf[:n])
		}
	}()
	return p.request, nil
}
