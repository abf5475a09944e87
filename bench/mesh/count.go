package main

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// datagramHeaders is IPv4's and UDP's.
const datagramHeaders = 28

// A countedNetwork is the operating system's. TCP is counted, both ways, by its dialer.
type countedNetwork struct {
	net.ListenConfig
	bytes *atomic.Int64
}

func (n *countedNetwork) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	conn, err := n.ListenConfig.ListenPacket(ctx, network, address)
	return countedPackets{conn, n.bytes}, err
}

func (n *countedNetwork) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return countedConn{conn, n.bytes}, err
}

type countedPackets struct {
	net.PacketConn
	bytes *atomic.Int64
}

func (c countedPackets) WriteTo(b []byte, to net.Addr) (int, error) {
	c.bytes.Add(int64(len(b) + datagramHeaders))
	return c.PacketConn.WriteTo(b, to)
}

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(b []byte) (int, error) {
	c.bytes.Add(int64(len(b)))
	return c.Conn.Write(b)
}

// updates holds those that a node has had.
type updates struct{ sync.Map }

func (u *updates) add(update []byte) (isNew bool) {
	_, had := u.LoadOrStore(string(update), nil)
	return !had
}
