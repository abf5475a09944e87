package missive_test

// Many dialers at once, honest and not, against the limits on handshakes.

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// crowd has n fresh nodes on network make a request of bob at once. It returns how many
// got each error, and how long the last took.
func (p *pair) crowd(n int, config missive.Config) (failures map[string]int, took time.Duration) {
	p.bob.Handle("/echo", echo)
	nodes := make([]*missive.Node, n)
	for i := range nodes {
		nodes[i] = newNode(p, config)
	}
	failures = map[string]int{}
	var mu sync.Mutex
	var all sync.WaitGroup
	start := time.Now()
	for _, node := range nodes {
		all.Go(func() {
			if _, err := node.Request(p.ctx, p.to, "/echo", nil); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[err.Error()[strings.LastIndex(err.Error(), ": ")+2:]]++
			}
		})
	}
	all.Wait()
	took = time.Since(start)
	for _, node := range nodes {
		all.Go(func() { _ = node.Close() })
	}
	all.Wait()
	return failures, took
}

// useTransport points p at bob's UDP and TCP addresses together, if transport is "both".
func (p *pair) useTransport(transport string) {
	if transport == "both" {
		p.to = p.bob.Addr()
	}
}

func TestACrowdFromOneAddressOnASlowPath(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "both"} {
		t.Run(transport, func(t *testing.T) {
			simulate(t, transport, missivetest.Link{Delay: 600 * time.Millisecond}, func(p *pair) {
				p.useTransport(transport)
				failures, took := p.crowd(400, missive.Config{Network: p.aliceHost})
				p.Logf("took %v", took)
				if len(failures) > 0 {
					p.Errorf("failures: %v; drops: %v", failures, p.bob.Stats().Drops)
				}
			})
		})
	}
}

func TestACrowdWaitsForHandshakeSlots(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "both", "ws", "quic-v1"} {
		t.Run(transport, func(t *testing.T) {
			simulate(t, transport, clean, func(p *pair) {
				p.useTransport(transport)
				failures, took := p.crowd(24, missive.Config{Network: p.aliceHost})
				if len(failures) > 0 || took > 12*rtt {
					p.Errorf("took %v; failures: %v; drops: %v", took, failures, p.bob.Stats().Drops)
				}
			}, func(_, bob *missive.Config) { bob.Limits.HandshakesPerSource = 4 })
		})
	}
}

// MISSIVE_TEST_CROWD says how many clients dial; 1000 takes some seconds.
func TestACrowdOnRealSockets(t *testing.T) {
	n, err := strconv.Atoi(os.Getenv("MISSIVE_TEST_CROWD"))
	if err != nil {
		t.Skip("set MISSIVE_TEST_CROWD to a number of clients")
	}
	for _, transport := range []string{"both", "udp", "tcp", "ws", "quic-v1"} {
		t.Run(transport, func(t *testing.T) {
			p := newPair(t, transport, nil)
			p.useTransport(transport)
			failures, took := p.crowd(n, missive.Config{})
			t.Logf("took %v; drops: %v", took, p.bob.Stats().Drops)
			if len(failures) > 0 {
				t.Errorf("failures: %v", failures)
			}
		})
	}
}

// A staller begins handshakes with bob from its own address, and finishes none.
type staller struct {
	*pair
	host *missivetest.Host
	open atomic.Int64 // TCP connections that bob has not closed
}

func (s *staller) stall(ctx context.Context, transport string) {
	port, _ := strconv.Atoi(over(transport, s.bob.Addr()).Multiaddrs()[0][1].Value())
	conn, err := s.host.DialContext(ctx, transport, netip.AddrPortFrom(s.bobHost.IP(), uint16(port)).String())
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if transport == "udp" {
		stallUDP(conn)
		return
	}
	key := make([]byte, 32)
	rand.Read(key)
	s.open.Add(1)
	defer s.open.Add(-1)
	conn.Write(slices.Concat([]byte("\x13/multistream/1.0.0\n\x07/noise\n\x00\x20"), key))
	io.Copy(io.Discard, conn)
}

// stallUDP sends a hello, and again with the cookie if it is asked for one.
func stallUDP(conn net.Conn) {
	hello, answer := forgedHello(), make([]byte, 1500)
	hello[0] = 1
	conn.Write(hello)
	if n, _ := conn.Read(answer); n == 25 {
		copy(hello[10:], answer[9:n])
		conn.Write(hello)
	}
}

// flood has each staller begin a handshake at every interval, until the test ends.
func (p *pair) flood(transport string, every time.Duration, stallers ...*staller) {
	ctx, cancel := context.WithCancel(p.ctx)
	var all sync.WaitGroup
	p.Cleanup(func() { cancel(); all.Wait() })
	all.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(every) {
			for _, s := range stallers {
				all.Go(func() { s.stall(ctx, transport) })
			}
		}
	})
}

func TestAFloodOfStalledHandshakesLocksNobodyOut(t *testing.T) {
	const slots, perSource = 8, 4
	limits := func(_, bob *missive.Config) {
		bob.Limits.Handshakes, bob.Limits.HandshakesPerSource = slots, perSource
	}
	for _, flooded := range []string{"udp", "tcp"} {
		for _, dialled := range []string{"udp", "tcp"} {
			t.Run(fmt.Sprintf("%s floods, and a slow peer dials %s", flooded, dialled), func(t *testing.T) {
				simulate(t, dialled, clean, func(p *pair) {
					p.bob.Handle("/echo", echo)
					const slow = 1200 * time.Millisecond
					p.net.SetLink(p.aliceHost, p.bobHost, missivetest.Link{Delay: slow / 2})
					stallers := []*staller{{pair: p, host: p.net.Host()}, {pair: p, host: p.net.Host()}, {pair: p, host: p.net.Host()}}
					p.flood(flooded, 30*time.Millisecond, stallers...)
					time.Sleep(11 * time.Second)
					if took := p.ask(); took > 3*slow+time.Second {
						p.Errorf("an honest peer took %v", took)
					}
					open := stallers[0].open.Load() + stallers[1].open.Load() + stallers[2].open.Load()
					if drops := p.bob.Stats().Drops; open > 18*slots+8 || drops["handshake_limit"] == 0 { // a few are on their way
						p.Errorf("%d are held; drops: %v", open, drops)
					}
				}, limits)
			})
			t.Run(fmt.Sprintf("%s has flooded from the address that dials %s", flooded, dialled), func(t *testing.T) {
				simulate(t, dialled, clean, func(p *pair) {
					p.bob.Handle("/echo", echo)
					s := &staller{pair: p, host: p.aliceHost}
					for range 100 {
						go s.stall(p.ctx, flooded)
					}
					time.Sleep(3 * rtt)
					if took := p.ask(); took > time.Second+3*rtt || s.open.Load() > 10*perSource {
						p.Errorf("an honest peer took %v, and %d are held", took, s.open.Load())
					}
				}, limits)
			})
		}
	}
}
