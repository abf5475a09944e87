package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/test/netns"
)

// A flow is one connection that sends as fast as it can.
type flow struct {
	conn     net.Conn
	received atomic.Int64 // bytes that the receiving program has read
	ended    chan error   // why each end stopped
}

// connect returns a flow that has yet to start. Kind is "Missive", or the name of one
// of the kernel's controllers for TCP.
func (l *link) connect(kind string) *flow {
	f := &flow{ended: make(chan error, 2)}
	if kind == "Missive" {
		f.conn = l.connectMissive(f.receive)
	} else {
		f.conn = l.connectTCP(strings.ToLower(kind), f.receive)
	}
	return f
}

// send and receive run until the connection closes.
func (f *flow) send() {
	buf := make([]byte, 32<<10)
	for {
		if _, err := f.conn.Write(buf); err != nil {
			f.ended <- err
			return
		}
	}
}

func (f *flow) receive(r io.Reader) {
	buf := make([]byte, 32<<10)
	for {
		n, err := r.Read(buf)
		f.received.Add(int64(n))
		if err != nil {
			f.ended <- err
			return
		}
	}
}

func (l *link) connectTCP(controller string, receive func(io.Reader)) net.Conn {
	listener := netns.Open(l.receiver, func() (net.Listener, error) { return net.Listen("tcp", receiverIP+":0") })
	// Set before connecting: a socket that begins as BBR stays paced under any controller.
	dialer := net.Dialer{Timeout: 10 * time.Second, Control: func(_, _ string, c syscall.RawConn) (err error) {
		c.Control(func(fd uintptr) {
			err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, controller)
		})
		if err != nil {
			return fmt.Errorf("choose the kernel's %s: %w", controller, err)
		}
		return nil
	}}
	conn := netns.Open(l.sender, func() (net.Conn, error) { return dialer.Dial("tcp", listener.Addr().String()) })
	conn.(*net.TCPConn).SetLinger(0) // an orphan would keep sending, and keep its namespace
	go receive(netns.Open(l.receiver, listener.Accept))
	return conn
}

func (l *link) connectMissive(receive func(io.Reader)) net.Conn {
	const protocol = "/bulk"
	from, to := l.node(l.sender, senderIP), l.node(l.receiver, receiverIP)
	to.HandleStream(protocol, func(_ context.Context, s *missive.Stream) error {
		receive(s)
		return nil
	})
	ctx, cancel := context.WithTimeout(l.t.Context(), 10*time.Second)
	defer cancel()
	stream, err := from.OpenStream(ctx, to.Addr(), protocol)
	if err == nil {
		_, err = stream.Accepted(ctx)
	}
	if err != nil {
		l.t.Fatal(err)
	}
	return stream
}

// node returns a node that listens on UDP alone. It does not wait for its backlog at Close.
func (l *link) node(ns *netns.Namespace, ip string) *missive.Node {
	node, err := missive.New(missive.Config{
		Listen:  []string{"/ip4/" + ip + "/udp/0"},
		Network: network{ns},
		Limits:  missive.Limits{CloseTimeout: time.Millisecond},
	})
	if err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() { node.Close() })
	return node
}

// network gives a node the system's own sockets, offloads and all, in a namespace.
type network struct{ ns *netns.Namespace }

func (n network) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	return netns.Inside(n.ns, func() (net.PacketConn, error) { return new(net.ListenConfig).ListenPacket(ctx, network, address) })
}

func (network) Listen(context.Context, string, string) (net.Listener, error) {
	return nil, errOnlyUDP
}

func (network) DialContext(context.Context, string, string) (net.Conn, error) {
	return nil, errOnlyUDP
}

var errOnlyUDP = errors.New("the flow must use UDP")
