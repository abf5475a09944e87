package missive_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/congestion"
	"github.com/missive/missive/missivetest"
)

// broadband is 20 Mbit/s, with a buffer of one bandwidth-delay product.
var broadband = missivetest.Link{Delay: rtt / 2, BitsPerSecond: 20e6}

// transfer sends so many blocks of 32 KiB, and returns the share of broadband that they got.
func (p *pair) transfer(blocks int, options ...missive.Option) float64 {
	p.Helper()
	s, start := collect(p, p.bob, proto), time.Now()
	for n := range blocks {
		p.send(numbered(n, 32<<10), options...)
	}
	p.flush()
	s.wantAll(blocks)
	return float64(blocks) * (32 << 10) * 8 / time.Since(start).Seconds() / float64(broadband.BitsPerSecond)
}

func (p *pair) conn() missive.ConnStats {
	p.Helper()
	conns := p.alice.Stats().Conns
	if len(conns) != 1 {
		p.Fatalf("%d connections", len(conns))
	}
	return conns[0]
}

func TestGoodput(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*missivetest.Link)
		least   float64
		maxLoss float64
	}{
		"clean":          {func(*missivetest.Link) {}, 0.85, 0.02},
		"2% loss":        {func(l *missivetest.Link) { l.Loss = 0.02 }, 0.75, 0.04},
		"10% loss":       {func(l *missivetest.Link) { l.Loss = 0.1 }, 0.5, 0.14},
		"reordering":     {func(l *missivetest.Link) { l.Reorder, l.ReorderDepth = 0.15, 20 }, 0.8 * 0.9, 0.02},
		"shallow buffer": {func(l *missivetest.Link) { l.Buffer = 8000 }, 0.65, 0.06},
	} {
		t.Run(name, func(t *testing.T) {
			link := broadband
			c.change(&link)
			simulate(t, "udp", link, func(p *pair) {
				share, stats := p.transfer(300), p.conn()
				loss := float64(stats.Lost) / float64(stats.Sent)
				p.Logf("%.2f of the link, %.3f lost", share, loss)
				if share < c.least || loss > c.maxLoss || stats.MTU != 1452 {
					p.Errorf("%+v", stats)
				}
			})
		})
	}
}

type fixedWindow int

func (w fixedWindow) Window() int              { return int(w) }
func (fixedWindow) Rate(time.Duration) float64 { return 1e9 }
func (fixedWindow) Update(congestion.Feedback) {}

func TestCongestionControlIsPluggable(t *testing.T) {
	simulate(t, "udp", broadband, func(p *pair) {
		if share := p.transfer(20); share > 0.12 || p.conn().Window != 10000 {
			p.Errorf("a tenth of the bandwidth-delay product gave %.2f of the link", share)
		}
	}, func(alice, _ *missive.Config) {
		alice.Congestion = func() congestion.Controller { return fixedWindow(10000) }
	})
}

func TestSendCloseExit(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: rtt / 2, Loss: 0.05}, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 10<<20))
		must(p, p.alice.Close())
		p.aliceHost.Kill()
		s.wantAll(1)
	})
}

func TestMTU(t *testing.T) {
	narrow := broadband
	narrow.MTU = 1232
	near := func(p *pair, mtu int) {
		p.Helper()
		time.Sleep(5 * time.Second)
		if got := p.conn().MTU; got > mtu || got < mtu-16 {
			p.Errorf("the MTU is %d, and the path's %d", got, mtu)
		}
	}
	t.Run("small from the start", func(t *testing.T) {
		simulate(t, "udp", narrow, func(p *pair) { p.transfer(20); near(p, 1232) })
	})
	t.Run("shrinks, and grows again", func(t *testing.T) {
		simulate(t, "udp", broadband, func(p *pair) {
			time.AfterFunc(time.Second, func() { p.net.SetDefaultLink(narrow) })
			if share := p.transfer(300); share < 0.4 {
				p.Errorf("%.2f of the link", share)
			}
			near(p, 1232)
			p.net.SetDefaultLink(broadband)
			time.Sleep(time.Minute)
			near(p, 1452)
		})
	})
	t.Run("shrinks under one message", func(t *testing.T) {
		simulate(t, "udp", broadband, func(p *pair) {
			s := collect(p, p.bob, proto)
			p.send(numbered(0, 0))
			near(p, 1452)
			p.net.SetDefaultLink(narrow)
			p.send(numbered(1, 1300))
			s.wantAll(2)
		})
	})
	t.Run("an outage is no small MTU", func(t *testing.T) {
		simulate(t, "udp", broadband, func(p *pair) {
			time.AfterFunc(time.Second, func() { p.net.Partition(p.aliceHost, p.bobHost) })
			time.AfterFunc(4*time.Second, func() {
				p.net.Heal(p.aliceHost, p.bobHost)
				for range 100 {
					time.Sleep(20 * time.Millisecond)
					if p.conn().MTU != 1452 {
						p.Error("the MTU was lowered")
						return
					}
				}
			})
			p.transfer(300)
		})
	})
}

func TestFragmentationTest(t *testing.T) {
	for _, c := range []struct {
		on   bool
		mtu  int
		want bool
	}{{false, 0, false}, {true, 0, true}, {true, 1452, false}} {
		simulate(t, "udp", missivetest.Link{Delay: rtt / 2, MTU: c.mtu}, func(p *pair) {
			must(p, p.alice.Connect(p.ctx, p.to))
			time.Sleep(time.Second)
			if stats := p.conn(); stats.Fragments != c.want || !stats.Established || stats.RTT != rtt {
				p.Errorf("%+v: %+v", c, stats)
			}
		}, func(alice, _ *missive.Config) { alice.TestFragmentation = c.on })
	}
}

func TestNATRebinding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, "udp", &broadband)
		nat := p.net.NAT(missivetest.PortRestricted)
		p.alice = newNode(t, missive.Config{Network: nat.Host()})
		must(t, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		before := p.bob.Stats().Conns[0].Route.Remote
		time.AfterFunc(time.Second, nat.Rebind)
		if share := p.transfer(200); share < 0.6 {
			t.Errorf("%.2f of the link", share)
		}
		if conns := p.bob.Stats().Conns; len(conns) != 1 || conns[0].Route.Remote.Equal(before) {
			t.Errorf("was at %v, and now: %+v", before, conns)
		}
	})
}

func TestRestart(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		for _, victim := range []string{"listener", "dialer"} {
			t.Run(transport+"/"+victim, func(t *testing.T) {
				var a, b missive.Config
				simulate(t, transport, clean, func(p *pair) {
					stuck := func(ctx context.Context, _ *missive.Message) error { <-ctx.Done(); return nil }
					survivor, dead, host, config := p.alice, p.bob, p.bobHost, b
					if victim == "dialer" {
						survivor, dead, host, config = p.bob, p.alice, p.aliceHost, a
					}
					dead.Handle("/stuck", stuck)
					to := over(transport, dead.Addr())
					must(p, p.alice.Connect(p.ctx, p.to))
					time.Sleep(time.Second)
					pending := make(chan error)
					go func() { _, err := survivor.Request(p.ctx, to, "/stuck", nil); pending <- err }()
					time.Sleep(time.Second)

					host.Kill()
					reborn := newNode(p, config)
					s, start := collect(p, reborn, proto), time.Now()
					for len(s.numbers()) == 0 {
						err := errors.Join(survivor.Send(p.ctx, to, proto, numbered(0, 0)), survivor.Flush(p.ctx))
						synctest.Wait()
						if (err == nil) != (len(s.numbers()) == 1) {
							p.Fatalf("%d arrived, and the sender was told: %v", len(s.numbers()), err)
						}
					}
					if err := <-pending; err == nil || time.Since(start) > 2*time.Second {
						p.Errorf("after %v the pending request had %v", time.Since(start), err)
					}
				}, func(alice, bob *missive.Config) {
					for _, c := range []*missive.Config{alice, bob} {
						c.Key, _, _ = crypto.GenerateEd25519Key(nil)
						c.Listen = []string{"127.0.0.1:4001"}
					}
					a, b = *alice, *bob
				})
			})
		}
	}
}

func TestTwoLiveProcessesShareAKey(t *testing.T) {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	onBoth(t, func(p *pair) {
		events := p.bob.Events(p.ctx)
		p.bob.Handle("/echo", echo)
		twins := []*missive.Node{p.alice, newNode(p, missive.Config{Key: key, Network: p.net.Host()})}
		for i := range 10 {
			p.alice = twins[i%2]
			p.ask()
			time.Sleep(time.Second)
		}
		must(p, p.bob.Close())
		connected := 0
		for e := range events {
			if e.Kind == missive.Connected {
				connected++
			}
		}
		if connected != 2 {
			p.Errorf("%d connections were made", connected)
		}
	}, func(alice, _ *missive.Config) { alice.Key = key })
}

func TestKeysChangeOverTime(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: rtt / 2, Loss: 0.05, Reorder: 0.2}, func(p *pair) {
		var epoch atomic.Int32
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			if d := packet.Data; d[0] == 8 && packet.From.Addr() == p.aliceHost.IP() {
				epoch.Store(int32(d[13])<<2 | int32(d[14])>>6)
			}
			return true
		})
		s := collect(p, p.bob, proto)
		for n := range 700 {
			p.send(numbered(n, 2000))
			time.Sleep(time.Second)
		}
		s.wantAll(700)
		if epoch.Load() != 5 {
			p.Errorf("the key changed %d times in 700 s", epoch.Load())
		}
	})
}

func TestLifetime(t *testing.T) {
	for _, size := range []int{100, 200 << 10} {
		simulate(t, "udp", broadband, func(p *pair) {
			s, life := collect(p, p.bob, proto), missive.Lifetime(time.Second)
			p.send(numbered(0, size), life)
			p.flush()
			p.net.Partition(p.aliceHost, p.bobHost)
			p.send(numbered(99, size), life)
			time.Sleep(2 * time.Second)
			var largest atomic.Int32
			p.net.SetFilter(func(packet missivetest.Packet) bool {
				if len(packet.Data) != 1452 { // an MTU probe
					largest.Store(max(largest.Load(), int32(len(packet.Data))))
				}
				return true
			})
			p.net.Heal(p.aliceHost, p.bobHost)
			wantIs(p, p.alice.Flush(p.ctx), missive.ErrExpired)
			if size == 100 && largest.Load() > 100 {
				p.Errorf("it was resent, in a packet of %d bytes", largest.Load())
			}
			p.send(numbered(1, size), missive.Lifetime(time.Minute))
			p.flush()
			s.wantAll(2)
			if p.alice.Stats().Drops["expired"] != 1 {
				p.Errorf("drops: %v", p.alice.Stats().Drops)
			}
			p.net.Partition(p.aliceHost, p.bobHost)
			_, err := p.alice.Request(p.ctx, p.to, proto, nil, life)
			wantIs(p, err, missive.ErrExpired)
		})
	}
}

func TestPriorities(t *testing.T) {
	simulate(t, "udp", broadband, func(p *pair) {
		p.bob.Handle("/echo", echo)
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		flood := func(protocol string, options ...missive.Option) *atomic.Int64 {
			got := new(atomic.Int64)
			p.bob.Handle(protocol, func(context.Context, *missive.Message) error { got.Add(1); return nil })
			go func() {
				for data := make([]byte, 4096); p.alice.Send(ctx, p.to, protocol, data, options...) == nil; {
				}
			}()
			return got
		}
		normal, background := flood("/normal"), flood("/background", missive.Background)
		time.Sleep(2 * time.Second)
		var delays []time.Duration
		for range 50 {
			delays = append(delays, p.ask(missive.Urgent))
		}
		slices.Sort(delays)
		if delays[48] > rtt*5/2 {
			p.Errorf("urgent requests took %v", delays)
		}
		urgent := flood("/urgent", missive.Urgent)
		normal.Store(0)
		background.Store(0)
		time.Sleep(3 * time.Second)
		if u, n, b := urgent.Load(), normal.Load(), background.Load(); u < 2*n || n < 2*b || b < u/30 {
			p.Errorf("shares: %d, %d, %d", u, n, b)
		}
	})
}

func TestRedundancyHidesALoss(t *testing.T) {
	for _, reliability := range [][]missive.Option{nil, {missive.Unreliable, missive.Unordered}} {
		simulate(t, "udp", clean, func(p *pair) {
			s, options := collect(p, p.bob, proto), append(slices.Clone(reliability), missive.Redundant)
			p.send(numbered(0, 0), options...)
			time.Sleep(time.Second)
			p.loseNext(500)
			start := time.Now()
			p.send(numbered(1, 500), options...)
			time.Sleep(time.Second)
			s.wantAll(2)
			if s.times[1].Sub(start) > rtt/2+2*time.Millisecond {
				p.Errorf("it took %v", s.times[1].Sub(start))
			}
		})
	}
}

func TestReplaySafe(t *testing.T) {
	for name, c := range map[string]struct {
		caller  []missive.Option
		handler []missive.HandleOption
		trips   int
	}{
		"both":         {[]missive.Option{missive.ReplaySafe}, []missive.HandleOption{missive.ReplaySafe}, 1},
		"only caller":  {[]missive.Option{missive.ReplaySafe}, nil, 2},
		"only handler": {nil, []missive.HandleOption{missive.ReplaySafe}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var config missive.Config
			simulate(t, "udp", clean, func(p *pair) {
				var ran atomic.Int32
				counted := func(ctx context.Context, m *missive.Message) error { ran.Add(1); return echo(ctx, m) }
				p.bob.Handle("/echo", counted, c.handler...)
				hangUp := func() { must(p, p.alice.Disconnect(p.bob.ID())); time.Sleep(time.Second) }
				if took := p.ask(c.caller...); took != 2*rtt {
					p.Errorf("first contact took %v", took)
				}
				hangUp()
				var tape []missivetest.Packet
				var mu sync.Mutex
				p.net.SetFilter(func(packet missivetest.Packet) bool {
					mu.Lock()
					defer mu.Unlock()
					tape = append(tape, packet)
					return true
				})
				if took := p.ask(c.caller...); took != time.Duration(c.trips)*rtt || ran.Load() != 2 {
					p.Errorf("a known peer took %v, and the handler has run %d times", took, ran.Load())
				}
				hangUp()
				p.net.SetFilter(nil)
				mu.Lock()
				for _, packet := range tape {
					p.net.Inject(packet.From, packet.To, packet.Data)
					synctest.Wait() // or the tape's hang-up may cancel the request before its handler starts
				}
				mu.Unlock()
				time.Sleep(time.Second)
				if again := ran.Load() > 2; again != (c.trips == 1) || len(p.bob.Stats().Conns) > 0 {
					p.Errorf("after a replay the handler has run %d times; connections: %v; drops: %v", ran.Load(), p.bob.Stats().Conns, p.bob.Stats().Drops)
				}

				p.bobHost.Kill() // its static key changes
				ran.Store(0)
				newNode(p, config).Handle("/echo", counted, c.handler...)
				if took := p.ask(c.caller...); took != 2*rtt || ran.Load() != 1 {
					p.Errorf("with a new static key it took %v, and ran %d times", took, ran.Load())
				}
			}, func(_, bob *missive.Config) {
				bob.Key, _, _ = crypto.GenerateEd25519Key(nil)
				bob.Listen = []string{"127.0.0.1:4001"}
				config = *bob
			})
		})
	}
}
