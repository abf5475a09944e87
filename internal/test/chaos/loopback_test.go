package chaos

// On real sockets each node reaches the other side through proxies of its own, which
// have the faults. So the nodes' sockets are the operating system's, unwrapped; a node
// that has crashed stays cut off; and the next one need not get the same port.

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
)

var anyLoopbackPort = netip.MustParseAddrPort("127.0.0.1:0")

type loopback struct {
	t       *testing.T
	plan    plan
	ctx     context.Context
	cancel  context.CancelFunc
	proxies sync.WaitGroup

	mu      sync.Mutex
	cut     bool
	loss    float64
	current [2]*machine
}

// A machine is where one node runs. The network's lock guards it.
type machine struct {
	side             int
	udp, tcp         netip.AddrPort
	stopped, crashed bool
}

func newLoopback(t *testing.T, p plan) network {
	l := &loopback{t: t, plan: p, loss: p.link.Loss}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *loopback) start(side int, config missive.Config, serve func(*missive.Node, []string)) {
	m := &machine{side: side}
	var peer []string
	for _, format := range l.plan.transport.listen {
		proxy := l.proxyTCP
		if strings.HasPrefix(format, "/udp") {
			proxy = l.proxyUDP
		}
		peer = append(peer, fmt.Sprintf("/ip4/127.0.0.1"+format, proxy(m)))
		config.Listen = append(config.Listen, fmt.Sprintf("/ip4/127.0.0.1"+format, 0))
	}
	config.Announce = []string{"/memory/1"} // no transport dials it, so none gets round the proxies
	config.Network = &portSpy{machine: m}
	n, err := missive.New(config)
	if err != nil {
		l.t.Fatal(err)
	}
	serve(n, peer)
	l.locked(func() { l.current[side] = m })
}

// A portSpy hands out the operating system's sockets, and notes the ports of the first,
// which are the listeners. A node that announces another address does not tell them.
type portSpy struct {
	net.ListenConfig
	net.Dialer
	machine  *machine
	udp, tcp sync.Once
}

func (s *portSpy) ListenPacket(ctx context.Context, network, address string) (net.PacketConn, error) {
	conn, err := s.ListenConfig.ListenPacket(ctx, network, address)
	if err == nil {
		s.udp.Do(func() { s.machine.udp = conn.LocalAddr().(*net.UDPAddr).AddrPort() })
	}
	return conn, err
}

func (s *portSpy) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	listener, err := s.ListenConfig.Listen(ctx, network, address)
	if err == nil {
		s.tcp.Do(func() { s.machine.tcp = listener.Addr().(*net.TCPAddr).AddrPort() })
	}
	return listener, err
}

func (l *loopback) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *loopback) stopped(side int) { l.locked(func() { l.current[side].stopped = true }) }

func (l *loopback) crash(side int) { l.locked(func() { l.current[side].crashed = true }) }

func (l *loopback) partition(cut bool) { l.locked(func() { l.cut = cut }) }

func (l *loopback) setLoss(share float64) { l.locked(func() { l.loss = share }) }

func (l *loopback) close() {
	l.cancel()
	l.proxies.Wait()
}

// target returns the machine that listens on the other side from m, or nil.
func (l *loopback) target(m *machine) *machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	if to := l.current[1-m.side]; to != nil && !to.stopped {
		return to
	}
	return nil
}

// passes reports whether a packet between a and b gets through.
func (l *loopback) passes(a, b *machine) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.cut && !a.crashed && !b.crashed && rand.Float64() >= l.loss
}

// rebooted reports whether m has crashed, and the next node has started.
func (l *loopback) rebooted(m *machine) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return m.crashed && l.current[m.side] != m
}

// own closes c when the network closes.
func (l *loopback) own(c io.Closer) { context.AfterFunc(l.ctx, func() { c.Close() }) }

// proxyUDP returns a port whose datagrams go to from's peer, as through a NAT.
func (l *loopback) proxyUDP(from *machine) int {
	front, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(anyLoopbackPort))
	if err != nil {
		l.t.Fatal(err)
	}
	l.own(front)
	l.proxies.Go(func() {
		type flow struct {
			client netip.AddrPort
			to     *machine
		}
		backs := map[flow]*net.UDPConn{}
		receive(front, func(data []byte, client netip.AddrPort) {
			to := l.target(from)
			if to == nil || !l.passes(from, to) {
				return
			}
			if backs[flow{client, to}] == nil {
				back, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(anyLoopbackPort))
				if err != nil {
					l.t.Error(err)
					return
				}
				l.own(back)
				backs[flow{client, to}] = back
				l.proxies.Go(func() {
					receive(back, func(data []byte, _ netip.AddrPort) {
						if l.passes(to, from) && l.target(to) == from {
							front.WriteToUDPAddrPort(data, client)
						}
					})
				})
			}
			backs[flow{client, to}].WriteToUDPAddrPort(data, to.udp)
		})
	})
	return front.LocalAddr().(*net.UDPAddr).Port
}

// receive passes on datagrams until conn is closed.
func receive(conn *net.UDPConn, pass func([]byte, netip.AddrPort)) {
	conn.SetReadBuffer(1 << 20)
	buffer := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		pass(buffer[:n], from)
	}
}

// proxyTCP returns a port whose connections go to from's peer.
func (l *loopback) proxyTCP(from *machine) int {
	front, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(anyLoopbackPort))
	if err != nil {
		l.t.Fatal(err)
	}
	l.own(front)
	l.proxies.Go(func() {
		for {
			client, err := front.AcceptTCP()
			if err != nil {
				return
			}
			l.own(client)
			l.proxies.Go(func() { l.splice(client, from) })
		}
	})
	return front.Addr().(*net.TCPAddr).Port
}

func (l *loopback) splice(client *net.TCPConn, from *machine) {
	defer client.Close()
	to := l.target(from)
	if to == nil || !l.await(from, to) || l.target(from) != to {
		return
	}
	server, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(to.tcp))
	if err != nil {
		return
	}
	l.own(server)
	defer server.Close()
	var both sync.WaitGroup
	both.Go(func() { l.pump(client, server, from, to) })
	both.Go(func() { l.pump(server, client, from, to) })
	both.Wait()
}

// pump copies one direction, and its end.
func (l *loopback) pump(dst, src *net.TCPConn, a, b *machine) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := src.Read(buffer)
		if !l.await(a, b) {
			dst.Close()
			src.Close()
			return
		}
		if err != nil {
			dst.CloseWrite()
			return
		}
		if _, err := dst.Write(buffer[:n]); err != nil {
			src.CloseRead()
			return
		}
	}
}

// await resends, as TCP would, until a packet passes. It fails once either end has
// forgotten the connection.
func (l *loopback) await(a, b *machine) bool {
	for !l.passes(a, b) {
		if l.ctx.Err() != nil || l.rebooted(a) || l.rebooted(b) {
			return false
		}
		time.Sleep(5 * time.Millisecond)
	}
	return true
}
