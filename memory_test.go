package missive_test

// The limits on memory make honest peers wait, and refuse what could never fit.

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// fromMany has so many fresh nodes call send at once, and flush.
func (p *pair) fromMany(peers int, send func(*missive.Node) error) {
	together(peers, func(int) {
		node := newNode(p, missive.Config{Network: p.net.Host()})
		if err := errors.Join(send(node), node.Flush(p.ctx)); err != nil {
			p.Error(err)
		}
	})
}

func TestLargeMessagesToASlowHandlerWaitWithinTheNodesBuffer(t *testing.T) {
	const peers = 100
	size, buffer := int64(256<<10), 16<<20
	if os.Getenv("MISSIVE_TEST_LOAD") != "" { // this takes 3 GB, mostly at the senders
		size, buffer = 16<<20, 1<<30
	}
	onBoth(t, func(p *pair) {
		g, data := new(gauge), make([]byte, size)
		p.bob.Handle(proto, g.of(after(20*time.Second)))
		p.fromMany(peers, func(n *missive.Node) error { return n.Send(p.ctx, p.to, proto, data) })
		time.Sleep(time.Minute)
		p.Logf("%d of %d KiB were handled at once", g.most.Load(), size>>10)
		if g.started.Load() != peers || g.most.Load()*size > int64(buffer/2) {
			p.Errorf("%d were handled, %d at once; drops: %v", g.started.Load(), g.most.Load(), p.bob.Stats().Drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = buffer })
}

func TestWindowsThatGrewFitWhenTheHandlerStalls(t *testing.T) {
	const peers, each = 24, 100
	simulate(t, "tcp", clean, func(p *pair) {
		var handled atomic.Int64
		data, resume := make([]byte, 16<<10), time.Now().Add(15*time.Second)
		p.bob.Handle(proto, func(context.Context, *missive.Message) error {
			if handled.Add(1) > peers*each/3 {
				time.Sleep(time.Until(resume))
			}
			return nil
		})
		p.fromMany(peers, func(n *missive.Node) (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = n.Send(p.ctx, p.to, proto, data)
			}
			return err
		})
		eventually(p, func() bool { return handled.Load() == peers*each })
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = 4 << 20 })
}

func TestARequestOfHalfThePeerBufferIsServed(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle(proto, echo)
		reply, err := p.alice.Request(p.ctx, p.to, proto, make([]byte, 16<<20))
		if err != nil || len(reply) != 16<<20 {
			p.Errorf("%d bytes, error %v", len(reply), err)
		}
	}, func(alice, bob *missive.Config) { alice.Limits.PeerBuffer, bob.Limits.PeerBuffer = 32<<20, 32<<20 })
}

func TestWhatPassesThePeerBufferIsRefusedAtOnce(t *testing.T) {
	const buffer = 512 << 10
	large := make([]byte, 2*buffer)
	for name, call := range map[string]func(*pair) (refuser *missive.Node, err error){
		"request": func(p *pair) (*missive.Node, error) {
			_, err := p.alice.Request(p.ctx, p.to, "/echo", large)
			return p.bob, err
		},
		"reply": func(p *pair) (*missive.Node, error) {
			p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error { return m.Reply(large) })
			_, err := p.alice.Request(p.ctx, p.to, proto, nil)
			return p.alice, err
		},
		"one-way": func(p *pair) (*missive.Node, error) {
			p.bob.Handle(proto, func(context.Context, *missive.Message) error {
				p.Error("a message was handled past the hole")
				return nil
			})
			p.send(large)
			if err := p.alice.Send(p.ctx, p.to, proto, nil); err != nil {
				wantDoubt(p, err, proto)
			}
			return p.bob, p.alice.Flush(p.ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(p *pair) {
				p.bob.Handle("/echo", echo)
				p.ask()
				start, ended := time.Now(), p.disconnects(p.alice)
				refuser, err := call(p)
				wantIs(p, err, missive.ErrLimit)
				if took, drops := time.Since(start), refuser.Stats().Drops; took > 2*rtt || drops["buffer_limit"] != 1 {
					p.Errorf("it took %v; drops: %v", took, drops)
				}
				p.ask()
				if ended.Load() > 0 {
					p.Error("the connection has ended")
				}
			}, func(alice, bob *missive.Config) { alice.Limits.PeerBuffer, bob.Limits.PeerBuffer = buffer, buffer })
		})
	}
}

func TestOnePeerCannotTakeTheNodesBuffer(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, untilCancelled)
		p.bob.Handle("/echo", echo)
		ctx, cancel := context.WithTimeout(p.ctx, 20*time.Second)
		defer cancel()
		data := make([]byte, 256<<10)
		go together(40, func(int) { _, _ = p.alice.Request(ctx, p.to, proto, data) })
		time.Sleep(10 * time.Second)
		_, err := newNode(p, missive.Config{Network: p.net.Host()}).Request(ctx, p.to, "/echo", data)
		must(p, err)
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = 6 << 20 })
}

func TestAMessageThatStopsComingGivesWay(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: rtt / 2, BitsPerSecond: 8e6}, func(p *pair) {
		p.bob.Handle(proto, echo)
		data := make([]byte, 1<<20)
		p.send(data)
		time.Sleep(500 * time.Millisecond)
		p.net.SetFilter(func(packet missivetest.Packet) bool { // heartbeats still pass
			return packet.From.Addr() != p.aliceHost.IP() || len(packet.Data) < 100
		})
		ctx, cancel := context.WithTimeout(p.ctx, 30*time.Second)
		defer cancel()
		_, err := newNode(p, missive.Config{Network: p.net.Host()}).Request(ctx, p.to, proto, data)
		must(p, err)
		if drops := p.bob.Stats().Drops; drops["buffer_limit"] != 1 {
			p.Errorf("drops: %v", drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer, bob.Limits.PeerTimeout = 3<<20, time.Hour })
}

// Each stream is promised a first window, so enough of them pass any limit.
func TestStalledStreamsPastThePeerBufferAreRefusedOneByOne(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.bob.HandleStream(proto, func(ctx context.Context, _ *missive.Stream) error { return untilCancelled(ctx, nil) })
		p.ask()
		var refused atomic.Uint64
		ended := p.disconnects(p.alice)
		together(30, func(int) {
			s, err := p.alice.OpenStream(p.ctx, p.to, proto)
			must(p, err)
			must(p, s.SetDeadline(time.Now().Add(5*time.Second)))
			if _, err := s.Write(make([]byte, 1<<20)); errors.Is(err, missive.ErrLimit) {
				refused.Add(1)
			}
		})
		p.ask()
		if drops := p.bob.Stats().Drops; refused.Load() == 0 || refused.Load() > 25 || drops["buffer_limit"] != refused.Load() || ended.Load() > 0 {
			p.Errorf("%d were refused, and %d connections ended; drops: %v", refused.Load(), ended.Load(), drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.PeerBuffer = 1 << 20 })
}

func TestWindowsThatGrewLongAgoFitToo(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		var resume atomic.Pointer[time.Time]
		resume.Store(new(time.Time))
		p.bob.Handle(proto, func(context.Context, *missive.Message) error {
			time.Sleep(time.Until(*resume.Load()))
			return nil
		})
		data := make([]byte, 16<<10)
		burst := func(n *missive.Node) (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				err = n.Send(p.ctx, p.to, proto, data)
			}
			return errors.Join(err, n.Flush(p.ctx))
		}
		nodes := make([]*missive.Node, 16)
		for i := range nodes {
			nodes[i] = newNode(p, missive.Config{Network: p.net.Host(), Limits: missive.Limits{IdleTimeout: time.Hour}})
			must(p, burst(nodes[i]))
			time.Sleep(21 * time.Second)
		}
		resume.Store(new(time.Now().Add(10 * time.Second)))
		together(len(nodes), func(i int) {
			if err := burst(nodes[i]); err != nil {
				p.Error(err)
			}
		})
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = 4 << 20 })
}

// Idle peers hold all the growth that is promised for good, and would hold the rest too.
func TestIdleWindowsKeepNoBusyOneSmall(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle(proto, after(0))
		data := make([]byte, 400<<10)
		burst := func(n *missive.Node) time.Duration {
			start := time.Now()
			must(p, errors.Join(n.Send(p.ctx, p.to, proto, data), n.Flush(p.ctx)))
			return time.Since(start)
		}
		for i := range 12 {
			n := newNode(p, missive.Config{Network: p.net.Host(), Limits: missive.Limits{IdleTimeout: time.Hour}})
			for range 4 {
				burst(n)
			}
			warm := burst(n)
			time.Sleep(21 * time.Second)
			if afterPause := burst(n); warm > 2*rtt || afterPause > warm+rtt*3/2 {
				p.Errorf("peer %d took %v, and %v after a pause", i, warm, afterPause)
			}
			time.Sleep(21 * time.Second)
		}
	}, func(_, bob *missive.Config) { bob.Limits.NodeBuffer = 16 << 20 })
}

func TestWhatALimitDiscardsIsNotAcknowledged(t *testing.T) {
	for seed := range uint64(40) {
		simulate(t, "udp", missivetest.Link{Delay: rtt / 2, Loss: 0.1, Seed: seed}, func(p *pair) {
			p.bob.Handle(proto, after(0))
			p.send(nil)
			p.flush()
			p.send(make([]byte, 40000)) // within the window, so that all of it is sent
			wantIs(p, p.alice.Flush(p.ctx), missive.ErrLimit)
		}, func(_, bob *missive.Config) { bob.Limits.PeerBuffer = 32 << 10 })
	}
}

func TestARequestGoesOnWhenAnotherProtocolFreesMemory(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			if len(m.Data()) == 0 {
				<-ctx.Done()
			}
			return nil
		})
		p.bob.Handle("/bulk", after(5*time.Second))
		ctx, cancel := context.WithTimeout(p.ctx, 20*time.Second)
		defer cancel()
		go p.alice.Request(ctx, p.to, proto, nil)
		data := make([]byte, 60000)
		go together(30, func(int) { _, _ = p.alice.Request(ctx, p.to, "/bulk", data) })
		time.Sleep(4 * time.Second)
		_, err := p.alice.Request(ctx, p.to, proto, []byte("x"))
		must(p, err)
		time.Sleep(time.Minute)
	}, func(_, bob *missive.Config) { bob.Limits.PeerBuffer = 4 << 20 })
}

func TestSlowLargeRepliesHoldUpNoModestOne(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		large := make([]byte, 2<<20)
		ctx, cancel := context.WithTimeout(p.ctx, 5*time.Second)
		defer cancel()
		for range 3 {
			host := p.net.Host()
			p.net.SetLink(host, p.aliceHost, missivetest.Link{Delay: rtt / 2, BitsPerSecond: 500e3})
			n := newNode(p, missive.Config{Network: host, Listen: []string{"127.0.0.1:0"}})
			n.Handle(proto, func(_ context.Context, m *missive.Message) error { return m.Reply(large) })
			go p.alice.Request(ctx, over("tcp", n.Addr()), proto, nil)
		}
		time.Sleep(3 * time.Second)
		p.bob.Handle(proto, echo)
		_, err := p.alice.Request(ctx, p.to, proto, large[:100000])
		must(p, err)
	}, func(alice, _ *missive.Config) { alice.Limits.NodeBuffer = 32 << 20 })
}
