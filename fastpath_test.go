package missive_test

// What a path does once it is fast, or carries a steady flow: runs, jumbo packets, large windows
// and lazy acknowledgements.

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

const gigabit = 1_000_000_000

// A chunkMeter is the largest chunk that a layer of Bob's has seen, below pack.
type chunkMeter struct{ largest atomic.Int64 }

func (c *chunkMeter) install(alice, bob *missive.Config) {
	alice.Layers = hookLayers(hookLayer{}, hookLayer{})
	bob.Layers = hookLayers(hookLayer{}, hookLayer{up: func(m *message.Message) {
		c.largest.Store(max(c.largest.Load(), int64(m.Len())))
	}})
}

// sawRuns reports whether a chunk of several packets has come since the last call.
func (c *chunkMeter) sawRuns() bool { return c.largest.Swap(0) > 10_000 }

func TestRunsComeAndGoWithThePath(t *testing.T) {
	fast := missivetest.Link{Delay: time.Millisecond, BitsPerSecond: gigabit, Buffer: 4 << 20, Seed: 1}
	for name, c := range map[string]struct {
		change func(*missivetest.Link)
		mayRun bool
	}{
		"it repeats":      {func(l *missivetest.Link) { l.Repeat = 0.05 }, true},
		"it loses":        {func(l *missivetest.Link) { l.Loss, l.Corrupt = 0.02, 0.01 }, false},
		"it loses bursts": {func(l *missivetest.Link) { l.Loss, l.LossBurst = 0.05, 6 }, false},
		"it reorders":     {func(l *missivetest.Link) { l.Reorder, l.ReorderDepth = 0.05, 200 }, true},
		"it slows":        {func(l *missivetest.Link) { l.BitsPerSecond = gigabit / 10 }, false},
		"its MTU shrinks": {func(l *missivetest.Link) { l.MTU, l.BitsPerSecond = 1250, gigabit/10 }, false},
	} {
		t.Run(name, func(t *testing.T) {
			var chunks chunkMeter
			simulate(t, "udp", fast, func(p *pair) {
				got, sent := collect(t, p.bob, proto), 0
				send := func(count int) {
					for range count {
						p.send(numbered(sent, []int{100, 3000, 16_000, 60_000}[sent%4]), throughHooks)
						sent++
					}
				}
				send(400)
				if !chunks.sawRuns() {
					t.Fatal("no runs on a fast, clean path")
				}
				changed := fast
				c.change(&changed)
				p.net.SetDefaultLink(changed)
				send(200)
				p.flush()
				chunks.sawRuns()
				send(40)
				p.flush()
				got.wantAll(sent)
				if chunks.sawRuns() && !c.mayRun {
					t.Error("runs go on")
				}
			}, chunks.install)
		})
	}
}

func TestRunsInFlightOutliveTheirPath(t *testing.T) {
	fast := missivetest.Link{Delay: time.Millisecond, BitsPerSecond: gigabit, Buffer: 4 << 20}
	for name, c := range map[string]struct {
		change func(*pair)
		endsOn string
	}{
		"the sender moves":  {func(p *pair) { p.aliceHost.Move(nil) }, "udp"},
		"it moves unawares": {func(p *pair) { p.aliceHost.HideChanges(true); p.aliceHost.Move(p.net.NAT(missivetest.PortRestricted)) }, "udp"},
		"only TCP is left":  {func(p *pair) { p.bobHost.BlockUDP(true) }, "tcp"},
		"only QUIC is left": {func(p *pair) {
			p.net.SetFilter(func(packet missivetest.Packet) bool { return packet.To.Port() != 4001 && packet.From.Port() != 4001 })
		}, "quic"},
	} {
		t.Run(name, func(t *testing.T) {
			var chunks chunkMeter
			among(t, fast, slices.Compact([]string{"udp", c.endsOn}), func(p *pair) {
				got := collect(t, p.bob, proto)
				for n := range 300 {
					if n == 200 {
						if !chunks.sawRuns() {
							t.Fatal("no runs on a fast, clean path")
						}
						c.change(p)
					}
					p.send(numbered(n, 60_000), throughHooks)
				}
				p.flush()
				got.wantAll(300)
				if path := pathOf(p.alice, p.bob); path.Transport != c.endsOn {
					t.Errorf("the path is %+v", path)
				}
			}, chunks.install)
		})
	}
}

// The second copy has no receipt, and no layer that would cut it up.
func TestRedundantMessagesTravelInRuns(t *testing.T) {
	var chunks chunkMeter
	simulate(t, "udp", missivetest.Link{Delay: time.Millisecond, BitsPerSecond: gigabit, Buffer: 4 << 20}, func(p *pair) {
		got := collect(t, p.bob, proto)
		for n := range 150 {
			p.send(numbered(n, 60_000), throughHooks, missive.Redundant)
		}
		p.flush()
		got.wantAll(150)
		if runs, drops := chunks.sawRuns(), p.alice.Stats().Drops; !runs || drops["too_large"] > 0 {
			t.Errorf("runs: %v; drops: %v", runs, drops)
		}
	}, chunks.install)
}

func TestUnreliableMessagesAndConnectionLayersGetNoRuns(t *testing.T) {
	fast := missivetest.Link{Delay: time.Millisecond, BitsPerSecond: gigabit, Buffer: 4 << 20}
	var chunks chunkMeter
	load := func(p *pair) {
		collect(t, p.bob, proto)
		for n := range 150 {
			p.send(numbered(n, 60_000), throughHooks)
		}
		p.flush()
	}
	simulate(t, "udp", fast, func(p *pair) {
		load(p)
		if !chunks.sawRuns() {
			t.Fatal("no runs on a fast, clean path")
		}
		p.send(numbered(0, 60_000), throughHooks, missive.Unreliable)
		time.Sleep(time.Second)
		if largest := chunks.largest.Load(); largest == 0 || largest > 1452 {
			t.Errorf("an unreliable chunk of %d bytes", largest)
		}
	}, chunks.install)
	simulate(t, "udp", fast, func(p *pair) {
		load(p)
		if chunks.sawRuns() {
			t.Error("runs went through a connection layer")
		}
	}, chunks.install, func(_, bob *missive.Config) { bob.Layers = append(bob.Layers, hookLayer{depth: 750}) })
}

func TestABusyConnectionUsesTheInterfacesMTU(t *testing.T) {
	held := func(c *missive.Config) { c.Transports = []route.Transport{udp.New(udp.Config{MTU: 1452})} }
	wrapped := func(c *missive.Config) {
		c.Transports = []route.Transport{struct{ route.Transport }{udp.New(udp.Config{})}}
	}
	for name, c := range map[string]struct {
		adjust func(alice, bob *missive.Config)
		jumbo  bool
	}{
		"by default":                       {func(_, _ *missive.Config) {}, true},
		"on a port shared with QUIC":       {func(alice, _ *missive.Config) { alice.Listen = sharedLoopbackPort(t) }, true},
		"unless the sender is held":        {func(alice, _ *missive.Config) { held(alice) }, false},
		"or the receiver":                  {func(_, bob *missive.Config) { held(bob) }, false},
		"or the sender's UDP is wrapped":   {func(alice, _ *missive.Config) { wrapped(alice) }, false},
		"or the receiver's UDP is wrapped": {func(_, bob *missive.Config) { wrapped(bob) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, "udp", nil, c.adjust)
			got, sent := collect(t, p.bob, proto), 0
			isJumbo := func() bool {
				p.send(numbered(sent, 100_000))
				sent++
				p.flush()
				return p.alice.Stats().Conns[0].MTU > 8000
			}
			if c.jumbo {
				eventually(t, isJumbo)
			}
			for range 50 {
				if isJumbo() != c.jumbo {
					t.Fatalf("an MTU of %d", p.alice.Stats().Conns[0].MTU)
				}
			}
			got.wantAll(sent)
		})
	}
}

// pour writes to a stream without pause, and returns what counts the bytes that have been read.
func (p *pair) pour(protocol string) *atomic.Int64 {
	read := new(atomic.Int64)
	p.bob.HandleStream(protocol, func(_ context.Context, s *missive.Stream) error {
		for buffer := make([]byte, 64<<10); ; {
			n, err := s.Read(buffer)
			read.Add(int64(n))
			if err != nil {
				return nil
			}
		}
	})
	s, err := p.alice.OpenStream(p.ctx, p.to, protocol)
	must(p, err)
	p.Cleanup(func() { _ = s.Reset() })
	go func() { _, _ = io.CopyBuffer(s, anything{}, make([]byte, 256<<10)) }()
	return read
}

type anything struct{}

func (anything) Read(b []byte) (int, error) { return len(b), nil }

func TestWindowsGrowToALongFastPath(t *testing.T) {
	megabits := func(read *atomic.Int64, d time.Duration) float64 {
		before := read.Load()
		time.Sleep(d)
		return float64(read.Load()-before) * 8 / d.Seconds() / 1e6
	}
	simulate(t, "udp", missivetest.Link{Delay: 50 * time.Millisecond, BitsPerSecond: gigabit}, func(p *pair) {
		first := p.pour("/first")
		time.Sleep(2 * time.Second)
		if rate := megabits(first, time.Second); rate < 800 {
			t.Errorf("one stream gets %.0f Mbit/s", rate)
		}
		second := p.pour("/second")
		time.Sleep(1500 * time.Millisecond)
		if rate := megabits(second, 500*time.Millisecond); rate < 200 {
			t.Errorf("the first stream's window leaves a second %.0f Mbit/s", rate)
		}
	})
}

func TestASteadyUnreliableFlowIsAcknowledgedLazily(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, 20 * time.Millisecond, 60 * time.Millisecond} {
		simulate(t, "udp", missivetest.Link{Delay: delay}, func(p *pair) {
			const count = 600
			got := collect(t, p.bob, proto)
			p.bob.Handle("/echo", echo)
			for n := range count {
				p.send(numbered(n, 200), missive.Unreliable)
				time.Sleep(time.Second / 60)
			}
			if took := p.ask(); took != 2*delay {
				t.Errorf("a request in the flow took %v", took)
			}
			p.send(numbered(count, 200), missive.Unreliable)
			time.Sleep(time.Second)
			got.wantAll(count + 1)
			conn, answers := p.alice.Stats().Conns[0], p.net.Traffic(p.bobHost, p.aliceHost).Sent
			t.Logf("a round trip of %v: %d packets back", 2*delay, answers)
			if answers > count/2 || conn.Lost > 0 || (conn.RTT-2*delay).Abs() > time.Millisecond {
				t.Errorf("%d packets came back, %d count as lost, and a round trip of %v is taken for %v", answers, conn.Lost, 2*delay, conn.RTT)
			}
		})
	}
}

// The client only receives, so nothing but its acknowledgements and probes shows the server a change.
func TestALazyFlowFollowsItsClient(t *testing.T) {
	for name, change := range map[string]func(*pair){
		"to a new address": func(p *pair) { p.aliceHost.HideChanges(true); p.aliceHost.Move(p.net.NAT(missivetest.PortRestricted)) },
		"to TCP":           func(p *pair) { p.bobHost.BlockUDP(true) },
	} {
		t.Run(name, func(t *testing.T) {
			among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
				const count = 6 * 60
				got := collect(t, p.alice, proto)
				p.ask()
				for n := range count {
					if n == count/2 {
						change(p)
					}
					must(t, p.bob.Send(p.ctx, missive.AddrOf(p.alice.ID()), proto, numbered(n, 200), missive.Unreliable))
					time.Sleep(time.Second / 60)
				}
				time.Sleep(rtt)
				missed := count - len(got.numbers())
				t.Logf("%d ticks were missed", missed)
				if missed > 60 {
					t.Error("that is over a second's worth")
				}
			})
		})
	}
}

// Here every acknowledgement leaves with a message, and so late.
func TestFlowsBothWaysKeepTrackOfTheRoundTrip(t *testing.T) {
	for _, phase := range []time.Duration{0, 4 * time.Millisecond, 12 * time.Millisecond} {
		simulate(t, "udp", clean, func(p *pair) {
			collect(t, p.bob, proto)
			collect(t, p.alice, proto)
			for n := range 7 * 60 {
				if n == 5*60 {
					p.net.SetDefaultLink(missivetest.Link{Delay: 5 * rtt / 2})
				}
				p.send(numbered(n, 200), missive.Unreliable)
				time.Sleep(phase)
				if n > 60 {
					must(t, p.bob.Send(p.ctx, missive.AddrOf(p.alice.ID()), proto, numbered(n, 200), missive.Unreliable))
				}
				time.Sleep(time.Second/60 - phase)
			}
			for _, n := range []*missive.Node{p.alice, p.bob} {
				if got := n.Stats().Conns[0].RTT; (got - 5*rtt).Abs() > rtt/4 {
					t.Errorf("2 s after the round trip became %v, it is taken for %v", 5*rtt, got)
				}
			}
		})
	}
}

// They would otherwise each be invited to send 512 KiB at once.
func TestManySendersOnALANGetSmallWindows(t *testing.T) {
	const senders, size = 40, 8 << 10
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: 100 * time.Microsecond})
		bob := network.Host().Node(t, missive.Config{Listen: []string{"/ip4/0.0.0.0/udp/1"}})
		var stalled atomic.Bool
		var handled atomic.Int64
		release := make(chan struct{})
		defer close(release)
		bob.Handle(proto, func(context.Context, *missive.Message) error {
			if stalled.Load() {
				<-release
			}
			handled.Add(size)
			return nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var accepted atomic.Int64
		for range senders {
			alice := network.Host().Node(t, missive.Config{})
			go func() {
				for data := make([]byte, size); alice.Send(ctx, bob.Addr(), proto, data) == nil; {
					accepted.Add(size)
					time.Sleep(5 * time.Millisecond)
				}
			}()
		}
		time.Sleep(time.Second)
		stalled.Store(true)
		time.Sleep(time.Second)
		const sendQueue = 256 << 10
		if each := (accepted.Load()-handled.Load())/senders - sendQueue; each > 256<<10 {
			t.Errorf("the senders' windows average %d bytes", each)
		}
	})
}
