package missive_test

// A listener that has as many connections as it may.

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

var everyTransport = []string{"udp", "tcp", "both", "ws", "quic-v1"}

func oneConn(_, bob *missive.Config) { bob.Limits.Conns = 1 }

func TestAFullListenerRefusesAtOnce(t *testing.T) {
	for name, limits := range map[string]missive.Limits{"Conns": {Conns: 1}, "ConnsPerSource": {ConnsPerSource: 1}} {
		for _, transport := range everyTransport {
			t.Run(name+"/"+transport, func(t *testing.T) {
				simulate(t, transport, clean, func(p *pair) {
					p.useTransport(transport)
					p.bob.Handle("/echo", echo)
					p.ask()
					late := newNode(p, missive.Config{Network: p.aliceHost})
					for call, do := range map[string]func() error{
						"Connect": func() error { return late.Connect(p.ctx, p.to) },
						"Send":    func() error { return late.Send(p.ctx, p.to, "/echo", nil) },
						"Request": func() error { _, err := late.Request(p.ctx, p.to, "/echo", nil); return err },
					} {
						start, before := time.Now(), p.bob.Stats().Drops["connection_limit"]
						err := do()
						if took := time.Since(start); !errors.Is(err, missive.ErrLimit) || took > 3*rtt || p.bob.Stats().Drops["connection_limit"] == before {
							p.Errorf("%s, after %v: %v; drops: %v", call, took, err, p.bob.Stats().Drops)
						}
					}
					must(p, p.alice.Close())
					time.Sleep(rtt)
					p.alice = late
					p.ask()
				}, func(_, bob *missive.Config) { bob.Limits = limits })
			})
		}
	}
}

func TestARefusalDoesNotWaitForABlockedTransport(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		host, start := p.net.Host(), time.Now()
		host.BlockUDP(true)
		err := newNode(p, missive.Config{Network: host}).Connect(p.ctx, p.bob.Addr())
		if took := time.Since(start); !errors.Is(err, missive.ErrLimit) || took > time.Second {
			p.Errorf("after %v: %v", took, err)
		}
	}, oneConn)
}

func TestARefusalByAnotherHostLeavesTheDialRunning(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		near, far := p.net.Host(), p.net.Host()
		p.net.SetLink(near, far, missivetest.Link{Delay: time.Second})
		carol := far.Node(p, missive.Config{})
		must(p, near.Node(p, missive.Config{}).Connect(p.ctx, missive.AddrOf(carol.ID(), slices.Concat(p.to.Multiaddrs(), carol.Addr().Multiaddrs())...)))
	}, oneConn)
}

// There is room when each handshake begins, and for only one when they end.
func TestDialersRaceForTheLastSlot(t *testing.T) {
	for _, transport := range everyTransport {
		for name, options := range map[string][]missive.Option{"plain": nil, "early": {missive.ReplaySafe}} {
			t.Run(transport+"/"+name, func(t *testing.T) {
				simulate(t, transport, clean, func(p *pair) {
					p.useTransport(transport)
					var handled, served atomic.Int64
					p.bob.Handle(proto, func(context.Context, *missive.Message) error { handled.Add(1); return nil })
					nodes := make([]*missive.Node, 5)
					for i := range nodes { // so that they know bob's static key
						nodes[i] = newNode(p, missive.Config{Network: p.net.Host()})
						must(p, errors.Join(nodes[i].Connect(p.ctx, p.to), nodes[i].Disconnect(p.bob.ID())))
						time.Sleep(time.Second)
					}
					var all sync.WaitGroup
					start := time.Now()
					for _, n := range nodes {
						all.Go(func() {
							if _, err := n.Request(p.ctx, p.to, proto, nil, options...); err == nil {
								served.Add(1)
							} else if !errors.Is(err, missive.ErrLimit) || time.Since(start) > 4*rtt {
								p.Errorf("after %v: %v", time.Since(start), err)
							}
						})
					}
					all.Wait()
					time.Sleep(2 * time.Second)
					if stats := p.bob.Stats(); served.Load() != 1 || handled.Load() != 1 || len(stats.Conns) != 1 || stats.Drops["connection_limit"] != 4 {
						p.Errorf("%d served, %d handled, %d connected; drops: %v", served.Load(), handled.Load(), len(stats.Conns), stats.Drops)
					}
				}, oneConn)
			})
		}
	}
}

// Each round trip makes the UDP and TCP attempts overlap in another way. The slot must be
// the winner's, and come free once: neither never, nor twice.
func TestRacingAttemptsTakeOneSlot(t *testing.T) {
	for _, delay := range []int{20, 70, 75, 80, 150, 600} {
		for lostHellos := range 3 {
			simulate(t, "both", missivetest.Link{Delay: time.Duration(delay) * time.Millisecond}, func(p *pair) {
				p.to = p.bob.Addr()
				p.bob.Handle("/echo", echo, missive.ReplaySafe)
				other := newNode(p, missive.Config{Network: p.net.Host()})
				var hellos atomic.Int64
				p.net.SetFilter(func(packet missivetest.Packet) bool {
					return packet.TCP || packet.Data[0] > 2 || hellos.Add(1) > int64(lostHellos)
				})
				for _, options := range [][]missive.Option{nil, nil, {missive.ReplaySafe}} {
					hellos.Store(0)
					p.ask(options...)
					time.Sleep(15 * time.Second) // the loser has gone
					wantIs(p, other.Connect(p.ctx, p.to), missive.ErrLimit)
					must(p, p.alice.Disconnect(p.bob.ID()))
					time.Sleep(2 * time.Second)
				}
			}, oneConn)
		}
	}
}

func TestRefusalsKeepNothingAndAmplifyNothing(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		victim := p.net.Host().IP()
		var answers, largest atomic.Int64
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			if packet.To.Addr() == victim {
				answers.Add(1)
				largest.Store(max(largest.Load(), int64(len(packet.Data))))
			}
			return true
		})
		const hellos = 5000
		before := heap()
		for i := range hellos {
			p.net.Inject(netip.AddrPortFrom(victim, uint16(1+i%50)), p.bobSocket(), forgedHello())
			time.Sleep(50 * time.Microsecond)
		}
		time.Sleep(rtt)
		if grown := heap() - before; grown > 256<<10 || answers.Load() != hellos || largest.Load() > 16 {
			p.Errorf("the heap grew by %d bytes; %d answers, of up to %d bytes", grown, answers.Load(), largest.Load())
		}
	}, oneConn)
}

func TestWireFullOnAByteStream(t *testing.T) {
	const refusal = "\x13/multistream/1.0.0\n\x0e/missive/full"
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		conn, err := p.aliceHost.DialContext(p.ctx, "tcp", p.bobSocket().String())
		must(p, err)
		defer conn.Close()
		if got, err := io.ReadAll(conn); err != nil || string(got) != refusal {
			p.Errorf("a full listener sent %q: %v", got, err)
		}

		listener, err := p.net.Host().Listen(p.ctx, "tcp", "127.0.0.1:0")
		must(p, err)
		defer listener.Close()
		at, err := manet.FromNetAddr(listener.Addr())
		must(p, err)
		for sent, full := range map[string]bool{refusal: true, refusal[:len(refusal)-1]: false, refusal[:len(refusal)-1] + "x": false} {
			go func() { // a byte at a time
				conn, _ := listener.Accept()
				defer conn.Close()
				for i := range sent {
					conn.Write([]byte{sent[i]})
					time.Sleep(time.Millisecond)
				}
				conn.Read(make([]byte, 1024))
			}()
			err := newNode(p, missive.Config{Network: p.aliceHost}).Connect(p.ctx, missive.AddrOf(p.bob.ID(), at))
			if !errors.Is(err, missive.ErrPeerClosed) || errors.Is(err, missive.ErrLimit) != full {
				p.Errorf("after %q: %v", sent, err)
			}
		}
	}, oneConn)
}

// The last slot is taken while a handshake with early data waits to be confirmed.
func TestALateRefusalOutlivesItsGoodbye(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		must(p, errors.Join(p.alice.Connect(p.ctx, p.to), p.alice.Disconnect(p.bob.ID())))
		time.Sleep(time.Second)
		near := p.net.Host()
		p.net.SetLink(near, p.bobHost, missivetest.Link{Delay: time.Millisecond})
		rival := newNode(p, missive.Config{Network: near})
		time.AfterFunc(rtt, func() { _ = rival.Connect(p.ctx, p.to) })
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			return packet.To.Addr() != p.aliceHost.IP() || packet.Data[0] != 8
		})
		_, err := p.alice.Request(p.ctx, p.to, "/echo", nil, missive.ReplaySafe)
		wantIs(p, err, missive.ErrLimit)
	}, oneConn)
}
