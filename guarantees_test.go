package missive_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

// combinations calls test with every set of the four guarantees that can be given up.
func combinations(t *testing.T, test func(t *testing.T, waived message.Props)) {
	for waived := range message.CongestionControl << 1 {
		t.Run("without "+waived.String(), func(t *testing.T) { test(t, waived) })
	}
}

// checkClaims is the suite for every route: it sends messages of mixed sizes and
// holds what arrives to the properties that the route says it provides.
func checkClaims(p *pair, seed uint64, waived message.Props) {
	s := collect(p, p.bob, proto, missive.Without(message.CongestionControl))
	option := missive.Without(waived)
	r, err := p.alice.Route(p.ctx, p.to, option)
	must(p, err)
	if want := (message.CongestionControl<<1-1)&^waived | message.Encrypted; !r.Provides.Has(want) {
		p.Fatalf("%v provides %v, and not all of %v", r, r.Provides, want)
	}
	const count = 300
	random := rand.New(rand.NewPCG(seed, 0))
	for n := range count {
		p.send(numbered(n, []int{8, 60, 60, 700, 1400, 5000, 60000}[random.IntN(6+n%20/19)]), option)
		if p.net != nil && random.IntN(4) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
	}
	p.flush()
	if r.Provides.Has(message.Reliable) {
		eventually(p, func() bool { return len(s.numbers()) >= count })
	}
	if p.net != nil {
		time.Sleep(5 * time.Second) // for anything that should not come
	} else {
		eventually(p, func() bool { return len(s.numbers()) >= count/4 })
	}
	got, left := s.numbers(), count-int(p.alice.Stats().Drops["expired"]) // an unreliable one waits only a second
	once := slices.Compact(slices.Sorted(slices.Values(got)))
	switch {
	case len(once) != len(got):
		p.Errorf("%v: %d messages arrived more than once", r, len(got)-len(once))
	case r.Provides.Has(message.Reliable) && len(got) != count:
		p.Errorf("%v: %d of %d arrived", r, len(got), count)
	case r.Provides.Has(message.Ordered) && !slices.IsSorted(got):
		p.Errorf("%v: out of order: %v", r, got)
	case len(got) == 0 || len(got) < left/4:
		p.Errorf("%v: only %d arrived, of %d that left", r, len(got), left)
	}
}

func TestEveryCombinationOnBadLinks(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(transport, "/seed ", seed), func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 1))
				link := missivetest.Link{
					Seed: seed, Delay: time.Duration(1+random.IntN(50)) * time.Millisecond, Jitter: time.Duration(random.IntN(5)) * time.Millisecond,
					Loss: 0.05 * float64(seed+1), Repeat: 0.1, Reorder: 0.1, Corrupt: 0.02,
				}
				combinations(t, func(t *testing.T, waived message.Props) {
					simulate(t, transport, link, func(p *pair) { checkClaims(p, seed, waived) })
				})
			})
		}
	}
}

func TestEveryCombinationOnRealSockets(t *testing.T) {
	for _, transport := range []string{"udp", "tcp", "quic-v1", "ws"} {
		t.Run(transport, func(t *testing.T) {
			combinations(t, func(t *testing.T, waived message.Props) { checkClaims(newPair(t, transport, nil), 1, waived) })
		})
	}
}

func TestRoutesHaveOnlyTheLayersNeeded(t *testing.T) {
	const udp, tcp = "udp > noise > path > multiselect > multigram > ", "tcp > multistream > noise > multiselect > frame > receipt > multigram > "
	for _, c := range []struct {
		transport string
		options   []missive.Option
		want      string
	}{
		{"udp", nil, udp + "retransmit > order > credit > pack"},
		{"udp", []missive.Option{missive.Unordered}, udp + "retransmit > credit > pack"},
		{"udp", []missive.Option{missive.Unreliable}, udp + "order > credit > pack"},
		{"udp", []missive.Option{missive.Unreliable, missive.Unordered, missive.Without(message.FlowControl)}, udp + "pack"},
		{"udp", []missive.Option{missive.Redundant}, udp + "repeat > retransmit > order > credit > pack"},
		{"quic-v1", nil, "quic > multiselect > streams > frame > receipt > credit > pack"},
		{"quic-v1", []missive.Option{missive.Unreliable}, "quic > multiselect > streams > order > credit > pack"},
		{"tcp", nil, tcp + "credit > pack"},
		{"tcp", []missive.Option{missive.Redundant}, tcp + "credit > pack"},
	} {
		simulate(t, c.transport, clean, func(p *pair) {
			if r, err := p.alice.Route(p.ctx, p.to, c.options...); err != nil || r.String() != c.want {
				p.Errorf("got %v (%v), want %s", r, err, c.want)
			}
		})
	}
}

func TestFirstReply(t *testing.T) {
	for transport, want := range map[string]time.Duration{"udp": 2 * rtt, "tcp": 3 * rtt, "quic-v1": 2 * rtt} {
		for _, size := range []int{0, 900, 10000} {
			simulate(t, transport, clean, func(p *pair) {
				p.bob.Handle("/echo", echo)
				start := time.Now()
				_, err := p.alice.Request(p.ctx, p.to, "/echo", make([]byte, size))
				if took := time.Since(start); err != nil || took < want || took > want+rtt/2 {
					p.Errorf("%s, %d bytes: %v (%v), want %v", transport, size, took, err, want)
				}
			})
		}
	}
}

func TestBlockedUDPCostsLittle(t *testing.T) {
	simulate(t, "", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.bobHost.BlockUDP(true)
		p.to = p.bob.Addr()
		if took := p.ask(); took > 3*rtt+150*time.Millisecond {
			p.Errorf("took %v", took)
		}
	})
}

func TestUDPWinsTheRace(t *testing.T) {
	simulate(t, "", missivetest.Link{Delay: 200 * time.Millisecond}, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.to = p.bob.Addr()
		p.send(numbered(0, 0))
		time.Sleep(time.Minute)
		s.wantAll(1)
		if conns := p.bob.Stats().Conns; len(conns) != 1 || conns[0].Route.Steps[0].Name != "udp" {
			p.Errorf("connections: %+v", conns)
		}
	})
}

// loseNext drops the next datagram of about size bytes that alice sends.
func (p *pair) loseNext(size int) {
	lost := false
	p.net.SetFilter(func(packet missivetest.Packet) bool {
		hit := !lost && packet.From.Addr() == p.aliceHost.IP() && len(packet.Data) >= size && len(packet.Data) < size+100
		lost = lost || hit
		return !hit
	})
}

func TestLossHoldsUpOnlyWhatItMust(t *testing.T) {
	for name, c := range map[string]struct {
		options  []missive.Option
		protocol string // of the second message
		want     []int
	}{
		"ordered":          {nil, proto, []int{0, 1, 2}},
		"unordered":        {[]missive.Option{missive.Unordered}, proto, []int{0, 2, 1}},
		"another protocol": {nil, "/other", []int{0, 2, 1}},
		"unreliable":       {[]missive.Option{missive.Unreliable}, proto, []int{0, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "udp", clean, func(p *pair) {
				s := collect(p, p.bob, proto)
				p.bob.Handle("/other", s.handle)
				p.send(numbered(0, 0), c.options...)
				time.Sleep(time.Second)
				p.loseNext(500)
				p.send(numbered(1, 500), c.options...)
				time.Sleep(time.Millisecond)
				sent := time.Now()
				must(p, p.alice.Send(p.ctx, p.to, c.protocol, numbered(2, 0), c.options...))
				time.Sleep(time.Second)
				if got := s.numbers(); !slices.Equal(got, c.want) {
					p.Fatalf("got %v, want %v", got, c.want)
				}
				if delay := s.times[1].Sub(sent); c.want[1] == 2 && delay != rtt/2 {
					p.Errorf("the second message took %v", delay)
				}
			})
		})
	}
}

func TestSizes(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		p := newPair(t, transport, nil)
		p.bob.Handle("/echo", echo)
		for _, size := range []int{0, 1, 127, 128, 1023, 1024, 1025, 1399, 16 << 10, 64 << 10, 1 << 20, missive.MaxMessageSize} {
			data := numbered(size, size)[:size]
			if reply, err := p.alice.Request(p.ctx, p.to, "/echo", data); err != nil || !bytes.Equal(reply, data) {
				t.Fatalf("%s, %d bytes: got %d, error %v", transport, size, len(reply), err)
			}
		}
	}
}

func TestSlowReceiverSlowsItsSender(t *testing.T) {
	for _, waived := range []message.Props{0, message.Ordered, message.FlowControl} {
		onBoth(t, func(p *pair) {
			s, gate := &sink{t: p}, make(chan struct{})
			p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
				<-gate
				return s.handle(ctx, m)
			})
			p.bob.Handle("/echo", echo)
			ctx, cancel := context.WithTimeout(p.ctx, 10*time.Second)
			defer cancel()
			sent := 0
			for ; p.alice.Send(ctx, p.to, proto, numbered(sent, 4096), missive.Without(waived)) == nil; sent++ {
				if sent*4096 > 32<<20 {
					p.Fatal("the sender was never held back")
				}
			}
			if !waived.Has(message.FlowControl) && p.ask() > rtt {
				p.Error("another protocol was held up")
			}
			close(gate)
			p.flush()
			eventually(p, func() bool { return len(s.numbers()) == sent })
		})
	}
}

func TestUnreliableSenderDropsTheOldest(t *testing.T) {
	onBoth(t, func(p *pair) {
		s, gate := &sink{t: p}, make(chan struct{})
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			<-gate
			return s.handle(ctx, m)
		})
		must(p, p.alice.Connect(p.ctx, p.to))
		start := time.Now()
		const count = 5000
		for n := range count {
			p.send(numbered(n, 1000), missive.Unreliable)
		}
		if time.Since(start) > 0 {
			p.Error("Send waited")
		}
		close(gate)
		p.flush()
		time.Sleep(time.Second)
		got, dropped := s.numbers(), p.alice.Stats().Drops["queue_full"]
		if dropped == 0 || len(got)+int(dropped) != count || got[len(got)-1] != count-1 {
			p.Errorf("%d arrived, the last being %d, and %d were counted as dropped", len(got), got[len(got)-1], dropped)
		}
	})
}

func TestConcurrentRequestsGetTheirOwnReplies(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		p := newPair(t, transport, nil)
		p.bob.Handle("/echo", echo)
		var all sync.WaitGroup
		for g := range 64 {
			all.Go(func() {
				for i := range 50 {
					data := numbered(g*1000+i, g*50)
					if reply, err := p.alice.Request(p.ctx, p.to, "/echo", data); err != nil || !bytes.Equal(reply, data) {
						t.Errorf("%s: wrong reply, error %v", transport, err)
						return
					}
				}
			})
		}
		all.Wait()
		if conns := p.bob.Stats().Conns; len(conns) != 1 {
			t.Errorf("%s: %d connections", transport, len(conns))
		}
	}
}
