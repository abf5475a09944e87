package missive_test

// The limits on memory make honest peers wait, and refuse what could never fit.

import (
	"context"
	"errors"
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
	const peers, size, buffer = 100, 256 << 10, 16 << 20
	onBoth(t, func(p *pair) {
		g, data := new(gauge), make([]byte, size)
		p.bob.Handle(proto, g.of(after(20*time.Second)))
		p.fromMany(peers, func(n *missive.Node) error { return n.Send(p.ctx, p.to, proto, data) })
		time.Sleep(time.Minute)
		if g.started.Load() != peers || g.most.Load()*size > buffer/2 {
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
