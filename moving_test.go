package missive_test

// A conversation outlives its path. All of this runs at a round trip of 40 ms, in virtual time.

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

var busyLink = missivetest.Link{Delay: rtt / 2, BitsPerSecond: 10e6}

// A flow is a stream that is written as fast as it takes, and checked as it is read.
type flow struct {
	stop     atomic.Bool
	finished sync.WaitGroup

	mu       sync.Mutex
	lastRead time.Time
	silence  time.Duration
	read     int
}

// startFlow has alice open a stream, and the given node write on it.
func (p *pair) startFlow(writer *missive.Node) *flow { return p.startPacedFlow(writer, 8<<10, 0) }

// startPacedFlow is startFlow with writes of the given size, and a pause after each.
func (p *pair) startPacedFlow(writer *missive.Node, size int, pause time.Duration) *flow {
	f := new(flow)
	var written atomic.Int64
	write := func(s *missive.Stream) error {
		block := make([]byte, size)
		for n := uint64(0); !f.stop.Load(); {
			for i := 0; i < len(block); i, n = i+8, n+1 {
				binary.BigEndian.PutUint64(block[i:], n)
			}
			if _, err := s.Write(block); err != nil {
				return err
			}
			written.Add(int64(len(block)))
			time.Sleep(pause)
		}
		return s.CloseWrite()
	}
	read := func(s *missive.Stream) error {
		block := make([]byte, 512)
		for n := uint64(0); ; {
			if _, err := io.ReadFull(s, block); errors.Is(err, io.EOF) && int64(f.read) == written.Load() {
				return nil
			} else if err != nil {
				return err
			}
			for i := 0; i < len(block); i, n = i+8, n+1 {
				if binary.BigEndian.Uint64(block[i:]) != n {
					return fmt.Errorf("word %d is wrong", n)
				}
			}
			f.onRead(len(block))
		}
	}
	atAlice, atBob := write, read
	if writer == p.bob {
		atAlice, atBob = read, write
	}
	run := func(end func(*missive.Stream) error, s *missive.Stream) {
		defer f.finished.Done()
		if err := end(s); err != nil {
			p.Errorf("the stream: %v", err)
		}
	}
	f.finished.Add(2)
	p.bob.HandleStream("/flow", func(_ context.Context, s *missive.Stream) error {
		run(atBob, s)
		return nil
	})
	s, err := p.alice.OpenStream(p.ctx, p.to, "/flow")
	must(p, err)
	go run(atAlice, s)
	p.Cleanup(func() {
		f.end()
		s.Close()
	})
	return f
}

// end stops the writer, and waits until the reader has it all.
func (f *flow) end() {
	f.stop.Store(true)
	f.finished.Wait()
}

func (f *flow) onRead(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.lastRead.IsZero() {
		f.silence = max(f.silence, time.Since(f.lastRead))
	}
	f.lastRead = time.Now()
	f.read += n
}

// silenceDuring returns the reader's longest wait from an event until d later.
func (f *flow) silenceDuring(d time.Duration, event func()) time.Duration {
	f.mu.Lock()
	f.silence = 0
	f.mu.Unlock()
	event()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(f.silence, time.Since(f.lastRead))
}

func (p *pair) wantSilence(limit, got time.Duration) {
	p.Helper()
	p.Logf("silent for %v", got)
	if got > limit {
		p.Errorf("silent for %v, and the limit is %v", got, limit)
	}
}

// pathOf returns the path that a node uses to another.
func pathOf(from, to *missive.Node) missive.Path {
	for _, path := range from.Stats().Paths {
		if path.Peer == to.ID() && path.Reason != "" {
			return path
		}
	}
	return missive.Path{}
}

func (p *pair) awaitPath(transport string) {
	p.Helper()
	eventually(p, func() bool { return pathOf(p.alice, p.bob).Transport == transport })
}

// wantPath checks the transport that both ends use, and why.
func (p *pair) wantPath(transport, reason string) {
	p.Helper()
	for _, path := range []missive.Path{pathOf(p.alice, p.bob), pathOf(p.bob, p.alice)} {
		if path.Transport != transport || path.Reason != reason || path.State != missive.PathInUse {
			p.Errorf("want %s for the reason %q, got %+v among %+v", transport, reason, path, p.alice.Stats().Paths)
		}
	}
}

var listenOn = map[string]string{
	"udp": "/ip4/0.0.0.0/udp/4001/noise", "quic": "/ip4/0.0.0.0/udp/4002/quic-v1",
	"tcp": "/ip4/0.0.0.0/tcp/4001", "websocket": "/ip4/0.0.0.0/tcp/4002/ws",
}

// among runs test with a bob who listens on the given transports, all of which alice knows.
func among(t *testing.T, link missivetest.Link, transports []string, test func(*pair), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	listen := func(_, bob *missive.Config) {
		bob.Listen = nil
		for _, transport := range transports {
			bob.Listen = append(bob.Listen, listenOn[transport])
		}
	}
	simulate(t, "", link, func(p *pair) {
		p.to = p.bob.Addr()
		p.bob.Handle("/echo", echo)
		test(p)
	}, append(adjust, listen)...)
}

// eachWay runs test with each end as the writer.
func eachWay(t *testing.T, test func(t *testing.T, writer func(*pair) *missive.Node)) {
	t.Run("upload", func(t *testing.T) { test(t, func(p *pair) *missive.Node { return p.alice }) })
	t.Run("download", func(t *testing.T) { test(t, func(p *pair) *missive.Node { return p.bob }) })
}

// A natted pair has each end behind a NAT that can be punched, and a relay 20 ms from both.
type natted struct {
	*pair
	relay     *missive.Node
	relayHost *missivetest.Host
	config    missive.Config // the relay's
	nats      [2]*missivetest.NAT
	blocked   atomic.Bool // datagrams between the two NATs vanish
	relayed   atomic.Int64
}

func behindNATs(t *testing.T, limits missive.RelayLimits, test func(*natted)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		t.Cleanup(cancel)
		n := &natted{pair: &pair{T: t, ctx: ctx, net: missivetest.NewNetwork(busyLink)}}
		n.nats = [2]*missivetest.NAT{n.net.NAT(missivetest.PortRestricted), n.net.NAT(missivetest.PortRestricted)}
		n.aliceHost, n.bobHost, n.relayHost = n.nats[0].Host(), n.nats[1].Host(), n.net.Host()
		for _, host := range []*missivetest.Host{n.aliceHost, n.bobHost} {
			n.net.SetLink(host, n.relayHost, missivetest.Link{Delay: rtt / 4, BitsPerSecond: busyLink.BitsPerSecond})
		}
		n.net.SetFilter(func(packet missivetest.Packet) bool {
			ends := []netip.Addr{packet.From.Addr(), packet.To.Addr()}
			if packet.To.Addr() == n.relayHost.IP() {
				n.relayed.Add(int64(len(packet.Data)))
			}
			return !n.blocked.Load() || slices.Contains(ends, n.relayHost.IP())
		})
		n.config = missive.Config{Network: n.relayHost, Listen: []string{"0.0.0.0:4001"}, ServeRelay: &limits}
		n.relay = newNode(t, n.config)
		n.config.Key = n.relay.Key()
		n.bob, n.alice = newNode(t, missive.Config{Network: n.bobHost}), newNode(t, missive.Config{Network: n.aliceHost})
		n.bob.Handle("/echo", echo)
		must(t, n.bob.Reserve(ctx, n.relay.Addr()))
		n.to = n.bob.Addr()
		test(n)
	})
}

func TestAStreamMovesFromTCPToUDP(t *testing.T) {
	for name, c := range map[string]struct {
		from, to string
		muxer    missive.Muxer
		size     int
		pause    time.Duration
	}{
		"flat out":     {"tcp", "udp", missive.Multigram, 32 << 10, 0},
		"small writes": {"tcp", "udp", missive.Multigram, 1 << 10, 2 * time.Millisecond},
		"large writes": {"tcp", "udp", missive.Multigram, 32 << 10, 20 * time.Millisecond},
		"from yamux":   {"tcp", "udp", missive.Yamux, 8 << 10, 10 * time.Millisecond},
		"from ws":      {"websocket", "udp", missive.Multigram, 8 << 10, 10 * time.Millisecond},
		"to quic":      {"tcp", "quic", missive.Multigram, 8 << 10, 10 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
				among(t, missivetest.Link{Delay: rtt / 2, BitsPerSecond: 20e6}, []string{c.from, c.to}, func(p *pair) {
					p.bobHost.BlockUDP(true)
					f := p.startPacedFlow(writer(p), c.size, c.pause)
					time.Sleep(2 * time.Second)
					p.wantPath(c.from, "first")
					p.bobHost.BlockUDP(false)
					roundTrip := rtt
					if c.pause == 0 { // the link's buffer is full, and holds another 40 ms
						roundTrip = 2 * rtt
					}
					p.wantSilence(roundTrip, f.silenceDuring(time.Second, func() { p.awaitPath(c.to) }))
					p.wantPath(c.to, "datagrams")
				}, func(alice, bob *missive.Config) {
					alice.Muxers, bob.Muxers = []missive.Muxer{c.muxer}, []missive.Muxer{c.muxer}
				})
			})
		})
	}
}

func TestAStreamMovesFromTheRelayToAPunchedPath(t *testing.T) {
	eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
		behindNATs(t, missive.RelayLimits{}, func(n *natted) {
			n.blocked.Store(true)
			f := n.startPacedFlow(writer(n.pair), 8<<10, 10*time.Millisecond)
			time.Sleep(2 * time.Second)
			n.wantPath("relay", "first")
			n.blocked.Store(false)
			n.wantSilence(rtt, f.silenceDuring(time.Second, func() { n.awaitPath("udp") }))
			n.wantPath("udp", "direct")
			before := n.relayed.Load()
			time.Sleep(5 * time.Second)
			if more := n.relayed.Load() - before; more > 2000 {
				t.Errorf("%d more bytes went to the relay", more)
			}
		})
	})
}

func TestAFastRelayCarriesLittleAfterTheMove(t *testing.T) {
	behindNATs(t, missive.RelayLimits{}, func(n *natted) {
		fast := missivetest.Link{Delay: time.Millisecond, BitsPerSecond: 1e9}
		n.net.SetLink(n.aliceHost, n.relayHost, fast)
		n.net.SetLink(n.bobHost, n.relayHost, fast)
		n.ask()
		must(t, n.alice.ConnectDirect(n.ctx, n.to))
		before := n.relayed.Load()
		n.startFlow(n.alice)
		time.Sleep(time.Second)
		if more := n.relayed.Load() - before; more > 512<<10 {
			t.Errorf("%d more bytes went to the relay", more)
		}
	})
}

// The link's speed is unknown, but waiting to learn it would outlast the connection.
func TestALargeMessageLeavesAPathThatWentDarkWhileIdle(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		got := collect(p, p.bob, proto)
		p.send(numbered(0, 10))
		p.flush()
		p.aliceHost.HideChanges(true)
		p.aliceHost.Move(nil)
		time.Sleep(13 * time.Second)
		start := time.Now()
		p.send(numbered(1, 2000))
		p.flush()
		got.wantAll(2)
		if took := time.Since(start); took > 4*time.Second {
			p.Errorf("it took %v", took)
		}
	})
}

func TestAStreamLeavesAPathThatGoesDark(t *testing.T) {
	for _, c := range [][2]string{{"udp", "tcp"}, {"udp", "websocket"}, {"quic", "tcp"}} {
		for name, age := range map[string]time.Duration{"with a spare": 3 * time.Second, "before there is a spare": 600 * time.Millisecond} {
			t.Run(fmt.Sprint(c[0], " to ", c[1], " ", name), func(t *testing.T) {
				eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
					among(t, busyLink, c[:], func(p *pair) {
						f := p.startFlow(writer(p))
						time.Sleep(age)
						p.wantPath(c[0], "first")
						hasSpare := slices.ContainsFunc(p.alice.Stats().Paths, func(path missive.Path) bool { return path.State == missive.PathSpare })
						if hasSpare != (age > time.Second) {
							t.Errorf("the paths are %+v", p.alice.Stats().Paths)
						}
						p.wantSilence(time.Second, f.silenceDuring(3*time.Second, func() { p.bobHost.BlockUDP(true) }))
						p.wantPath(c[1], "failover")
					})
				})
			})
		}
	}
}

func TestAPunchedPathIsCutForAMinute(t *testing.T) {
	eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
		behindNATs(t, missive.RelayLimits{}, func(n *natted) {
			slower := missivetest.Link{Delay: rtt / 4, BitsPerSecond: 2e6} // only to spare the processor
			n.net.SetLink(n.aliceHost, n.relayHost, slower)
			slower.Delay = rtt / 2
			n.net.SetLink(n.aliceHost, n.bobHost, slower)
			f := n.startFlow(writer(n.pair))
			time.Sleep(5 * time.Second)
			n.wantPath("udp", "direct")
			n.wantSilence(time.Second, f.silenceDuring(time.Minute, func() { n.blocked.Store(true) }))
			n.wantPath("relay", "failover")
			n.blocked.Store(false)
			cured := time.Now()
			for pathOf(n.alice, n.bob).Transport != "udp" && time.Since(cured) < time.Minute {
				time.Sleep(time.Second)
			}
			t.Logf("direct again after %v", time.Since(cured))
			time.Sleep(time.Second)
			n.wantPath("udp", "direct")
		})
	})
}

func TestAStreamSurvivesAChangeOfAddress(t *testing.T) {
	for transport := range listenOn {
		for name, hidden := range map[string]bool{"noticed": false, "unnoticed": true} {
			t.Run(transport+" "+name, func(t *testing.T) {
				eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
					among(t, busyLink, []string{transport}, func(p *pair) {
						p.aliceHost.HideChanges(hidden)
						f := p.startFlow(writer(p))
						time.Sleep(2 * time.Second)
						p.wantSilence(2*time.Second, f.silenceDuring(4*time.Second, func() { p.aliceHost.Move(nil) }))
					})
				})
			})
		}
	}
}

// The dialer learns nothing of the new address, so it is the listener that dials.
func TestAStreamSurvivesAChangeOfTheListenersAddress(t *testing.T) {
	for transport := range listenOn {
		t.Run(transport, func(t *testing.T) {
			eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
				among(t, busyLink, []string{transport}, func(p *pair) {
					f := p.startFlow(writer(p))
					time.Sleep(2 * time.Second)
					p.wantSilence(2*time.Second, f.silenceDuring(4*time.Second, func() { p.bobHost.Move(nil) }))
				}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn[transport]} })
			})
		})
	}
}

func TestAStreamSurvivesTheLossOfAnInterface(t *testing.T) {
	for transport := range listenOn {
		for _, end := range []string{"dialer", "listener"} {
			t.Run(transport+" "+end, func(t *testing.T) {
				eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
					among(t, busyLink, []string{transport}, func(p *pair) {
						host := map[string]*missivetest.Host{"dialer": p.aliceHost, "listener": p.bobHost}[end]
						host.AddInterface(nil)
						time.Sleep(time.Second)
						p.to = p.bob.Addr()
						f := p.startFlow(writer(p))
						time.Sleep(2 * time.Second)
						p.wantSilence(2*time.Second, f.silenceDuring(4*time.Second, func() { host.SetDown(true) }))
					})
				})
			})
		}
	}
}

func TestAStreamSurvivesItsRelaysRestart(t *testing.T) {
	for name, stop := range map[string]func(*natted){
		"closed": func(n *natted) { _ = n.relay.Close() },
		"killed": func(n *natted) { n.relayHost.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
				behindNATs(t, missive.RelayLimits{}, func(n *natted) {
					n.blocked.Store(true)
					f := n.startFlow(writer(n.pair))
					time.Sleep(2 * time.Second)
					defer f.end()
					stop(n)
					time.Sleep(2 * time.Second)
					n.wantSilence(10*time.Second, f.silenceDuring(6*time.Second, func() { newNode(n, n.config) }))
					n.wantSilence(time.Second, f.silenceDuring(time.Second, func() {}))
				})
			})
		})
	}
}

func TestALimitedRelayIsLeftForAPunchedPath(t *testing.T) {
	eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
		behindNATs(t, missive.RelayLimits{Bytes: 128 << 10}, func(n *natted) {
			f := n.startFlow(writer(n.pair))
			n.wantSilence(2*time.Second, f.silenceDuring(5*time.Second, func() {}))
			if path := pathOf(n.alice, n.bob); path.Transport != "udp" {
				t.Errorf("%+v", path)
			}
		})
	})
}

// Every kind of traffic, through every kind of move.
func TestNothingIsLostRepeatedOrReordered(t *testing.T) {
	modes := map[string][]missive.Option{
		"/plain": nil, "/unordered": {missive.Unordered}, "/urgent": {missive.Urgent}, "/redundant": {missive.Redundant},
		"/lifetime": {missive.Lifetime(time.Minute)}, "/unreliable": {missive.Unreliable},
	}
	for _, c := range [][2]string{{"udp", "tcp"}, {"quic", "websocket"}} {
		for _, first := range c {
			t.Run(fmt.Sprint(c, " from ", first), func(t *testing.T) {
				link := missivetest.Link{Delay: rtt / 2, Loss: 0.01, Reorder: 0.02, Repeat: 0.01, Seed: 3}
				among(t, link, c[:], func(p *pair) {
					const count = 700
					p.bobHost.BlockUDP(first != c[0])
					var callers sync.WaitGroup
					each := func(do func(n int) error) {
						callers.Go(func() {
							for n := range count {
								if err := do(n); err != nil {
									t.Error(err)
									return
								}
								time.Sleep(50 * time.Millisecond)
							}
						})
					}
					size := func(n int) int { return []int{0, 900, 3000, 40_000}[n%4*(n%3/2)] }
					sinks := map[string]*sink{"/private": collect(p, p.bob, "/private"), "/requests": collect(p, p.bob, "/requests")}
					for protocol, options := range modes {
						sinks[protocol] = collect(p, p.bob, protocol)
						each(func(n int) error { return p.alice.Send(p.ctx, p.to, protocol, numbered(n, size(n)), options...) })
					}
					private, err := p.alice.OpenChannel(p.ctx, p.to, "/private")
					must(p, err)
					each(func(n int) error { return private.Send(p.ctx, numbered(n, size(n))) })
					each(func(n int) error {
						_, err := p.alice.Request(p.ctx, p.to, "/requests", numbered(n, size(n)))
						return err
					})
					events := p.alice.Events(p.ctx)
					for range 2 {
						time.Sleep(2 * time.Second)
						p.bobHost.BlockUDP(false)
						time.Sleep(9 * time.Second)
						p.bobHost.BlockUDP(true)
						time.Sleep(2 * time.Second)
						p.bobHost.ResetTCP()
						time.Sleep(time.Second)
						p.aliceHost.Move(nil)
					}
					callers.Wait()
					p.flush()
					for protocol, s := range sinks {
						switch got := s.numbers(); protocol {
						case "/unordered":
							if !slices.Equal(slices.Sorted(slices.Values(got)), upTo(count)) {
								t.Errorf("%d unordered messages arrived", len(got))
							}
						case "/unreliable":
							if !slices.IsSorted(got) || len(slices.Compact(got)) != len(s.numbers()) || len(got) < count*3/4 {
								t.Errorf("the unreliable messages were %v", got)
							}
						default:
							s.wantAll(count)
						}
					}
					must(p, p.alice.Close())
					moves := 0
					for e := range events {
						if e.Kind == missive.Connected {
							moves++
						}
					}
					if moves < 6 {
						t.Errorf("only %d moves", moves)
					}
				})
			})
		}
	}
}

func TestUDPIsTakenAfterItsFirstHelloIsLost(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		p.bobHost.BlockUDP(true)
		p.ask()
		p.bobHost.BlockUDP(false)
		p.wantPath("tcp", "first")
		time.Sleep(2 * time.Second)
		p.wantPath("udp", "datagrams")
	})
}

// dropUDPAfter lets through Noise's handshakes, and of each connection so many sealed packets.
func (p *pair) dropUDPAfter(packets int) (hellos *atomic.Int32) {
	const hello, sealed = 1, 8
	hellos = new(atomic.Int32)
	seen := map[string]int{}
	p.net.SetFilter(func(packet missivetest.Packet) bool {
		if !packet.TCP && packet.Data[0] <= hello+1 {
			hellos.Add(1)
		}
		if packet.TCP || packet.Data[0] != sealed {
			return true
		}
		id := string(packet.Data[1:9])
		seen[id]++
		return seen[id] <= packets
	})
	return hellos
}

func TestAMiddleboxPassesOnlyTheStartOfUDP(t *testing.T) {
	for _, packets := range []int{0, 1, 2, 5, 20} {
		t.Run(fmt.Sprint(packets, " packets"), func(t *testing.T) {
			among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
				hellos := p.dropUDPAfter(packets)
				got := collect(p, p.bob, proto)
				slow := 0
				for n := range 600 {
					if n == 400 { // the next session starts on TCP
						must(p, p.alice.Disconnect(p.bob.ID()))
						p.ask()
						p.wantPath("tcp", "first")
					}
					start := time.Now()
					_, err := p.alice.Request(p.ctx, p.to, proto, numbered(n, 0))
					must(p, err)
					if took := time.Since(start); took > time.Second {
						t.Errorf("request %d took %v", n, took)
					} else if took > rtt {
						slow++
					}
					time.Sleep(500 * time.Millisecond)
				}
				got.wantAll(600)
				if slow > 3 || hellos.Load() < 3 || hellos.Load() > 30 {
					t.Errorf("in five minutes, %d requests were held up, and UDP was tried %d times", slow, hellos.Load())
				}
			})
		})
	}
}

func TestAPathThatComesAndGoesIsNotFollowed(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		p.ask()
		events := p.alice.Events(p.ctx)
		for i := range 120 {
			p.bobHost.BlockUDP(i%3 == 2)
			for range 10 {
				p.ask()
				time.Sleep(100*time.Millisecond - rtt)
			}
		}
		must(p, p.alice.Close())
		moves := 0
		for e := range events {
			if e.Kind == missive.Connected {
				moves++
			}
		}
		if moves > 3 {
			t.Errorf("%d moves, while UDP failed 40 times", moves)
		}
	})
}

func TestTheLANIsPreferredToTheInternet(t *testing.T) {
	among(t, clean, []string{"udp"}, func(p *pair) {
		nat := p.net.NAT(missivetest.PortRestricted)
		p.aliceHost = nat.Host()
		p.alice = newNode(p, missive.Config{Network: p.aliceHost})
		onLAN := p.bobHost.AddInterface(nat)
		time.Sleep(time.Second)
		p.to = p.bob.Addr()
		onLAN.BlockUDP(true)
		f := p.startPacedFlow(p.alice, 1<<10, 5*time.Millisecond)
		time.Sleep(time.Second)
		p.wantPath("udp", "first")
		p.wantSilence(rtt, f.silenceDuring(5*time.Second, func() { onLAN.BlockUDP(false) }))
		p.wantPath("udp", "lan")
		p.wantSilence(time.Second, f.silenceDuring(5*time.Second, func() { onLAN.BlockUDP(true) }))
		p.wantPath("udp", "failover")
	})
}

// bindingsAfter opens a stream, and returns its binding at each end once the delay has passed.
func (p *pair) bindingsAfter(delay time.Duration) (alices, bobs []byte, err error) {
	p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
		time.Sleep(delay)
		_, err := s.Write(s.Binding())
		return err
	})
	s := p.open()
	defer s.Close()
	bobs, err = io.ReadAll(s)
	return s.Binding(), bobs, err
}

// The peer never hears of the first connection, and so knows only the second one's binding.
func TestBothEndsHaveOneBindingAfterTheFirstPathFails(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		p.dropUDPAfter(0)
		alices, bobs, err := p.bindingsAfter(0)
		must(p, err)
		if len(bobs) == 0 || !slices.Equal(bobs, alices) {
			t.Errorf("alice has %x, and bob %x", alices, bobs)
		}
	})
}

// A channel that was opened on TCP has no use for copies there, and must not miss them later.
func TestRedundancyBeginsWithDatagrams(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		got := collect(p, p.bob, proto)
		play := func(from, to int) {
			for n := from; n < to; n++ {
				p.send(numbered(n, 0), missive.Unreliable, missive.Unordered, missive.Redundant)
				time.Sleep(20 * time.Millisecond)
			}
		}
		p.bobHost.BlockUDP(true)
		play(0, 10)
		p.bobHost.BlockUDP(false)
		play(10, 200)
		got.wantAll(200)
		p.net.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Loss: 0.1, Seed: 1})
		play(200, 700)
		if lost := 700 - len(got.numbers()); lost > 20 {
			t.Errorf("%d of 500 were lost, on a link that loses a tenth", lost)
		}
	})
}

func TestDemandingDatagrams(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		got := collect(p, p.bob, proto)
		send := func(n int) error { return p.alice.Send(p.ctx, p.to, proto, numbered(n, 0), missive.Datagrams) }
		p.bobHost.BlockUDP(true)
		time.AfterFunc(500*time.Millisecond, func() { p.bobHost.BlockUDP(false) })
		must(p, send(0)) // it waits out a race that TCP has won
		p.flush()
		p.bobHost.BlockUDP(true)
		must(p, send(1))
		p.flush()
		wantIs(p, send(2), missive.ErrNoDatagrams)
		p.bobHost.BlockUDP(false)
		time.Sleep(10 * time.Second)
		must(p, send(2))
		got.wantAll(3)
	})
	among(t, clean, []string{"tcp"}, func(p *pair) {
		p.ask()
		start := time.Now()
		_, err := p.alice.Request(p.ctx, p.to, "/echo", nil, missive.Datagrams)
		wantIs(p, err, missive.ErrNoDatagrams)
		wantText(p, err, "over tcp")
		if time.Since(start) > 0 {
			t.Errorf("it took %v to say so", time.Since(start))
		}
	})
}

func TestASessionFailsWhenNoPathHasWorkedForTheTimeout(t *testing.T) {
	for name, cut := range map[string]func(*pair){
		"silence": func(p *pair) { p.net.Partition(p.aliceHost, p.bobHost) },
		"a reset": func(p *pair) {
			p.bobHost.BlockUDP(true)
			p.bobHost.ResetTCP()
			p.bobHost.BlockTCP(true)
		},
	} {
		for _, transports := range [][]string{{"tcp"}, {"udp", "tcp"}} {
			t.Run(fmt.Sprint(name, transports), func(t *testing.T) {
				among(t, clean, transports, func(p *pair) {
					for range 50 {
						p.ask()
					}
					start := time.Now()
					cut(p)
					_, err := p.alice.Request(p.ctx, p.to, "/echo", nil)
					if took := time.Since(start); !errors.Is(err, missive.ErrTimeout) || took < 19*time.Second || took > 21*time.Second {
						t.Errorf("after %v: %v", took, err)
					}
				})
			})
		}
	}
}

func TestARestartIsNoticedAndNothingIsResumed(t *testing.T) {
	for transport := range listenOn {
		t.Run(transport, func(t *testing.T) {
			among(t, clean, []string{transport}, func(p *pair) {
				p.ask()
				p.bobHost.Kill()
				failed := make(chan error)
				go func() {
					_, err := p.alice.Request(p.ctx, p.to, "/echo", nil)
					failed <- err
				}()
				time.Sleep(4 * time.Second)
				reborn, start := newNode(p, missive.Config{Network: p.bobHost, Key: p.bob.Key(), Listen: []string{listenOn[transport]}}), time.Now()
				var calls atomic.Int32
				reborn.Handle("/echo", func(ctx context.Context, m *missive.Message) error {
					calls.Add(1)
					return echo(ctx, m)
				})
				wantIs(p, <-failed, missive.ErrPeerClosed)
				p.ask()
				if took := time.Since(start); took > 3*time.Second || calls.Load() != 1 {
					t.Errorf("back after %v, with %d calls", took, calls.Load())
				}
			})
		})
	}
}

func TestASpareIsClosedWhenTrafficEnds(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		defer wantNoLoss(p, p.alice, p.bob)()
		for range 100 {
			p.ask()
		}
		for _, n := range []*missive.Node{p.alice, p.bob} {
			if stats := n.Stats(); len(stats.Paths) != 2 || len(stats.Conns) != 1 {
				t.Errorf("with traffic: %+v", stats)
			}
		}
		time.Sleep(12 * time.Second)
		if paths := p.bob.Stats().Paths; len(paths) != 1 {
			t.Errorf("without: %+v", paths)
		}
	})
}

func TestAFullListenerLetsItsPeerResume(t *testing.T) {
	among(t, clean, []string{"tcp"}, func(p *pair) {
		f := p.startPacedFlow(p.alice, 1<<10, 10*time.Millisecond)
		for range 3 {
			time.Sleep(time.Second)
			p.wantSilence(time.Second, f.silenceDuring(time.Second, p.bobHost.ResetTCP))
			_, err := newNode(p, missive.Config{Network: p.net.Host()}).Ping(p.ctx, p.to)
			wantIs(p, err, missive.ErrLimit)
		}
	}, func(_, bob *missive.Config) { bob.Limits.Conns = 1 })
}
