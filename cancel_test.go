package missive_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A gauge counts the handlers that are running.
type gauge struct{ now, most, started atomic.Int64 }

func (g *gauge) of(handler missive.Handler) missive.Handler {
	return func(ctx context.Context, m *missive.Message) error {
		g.started.Add(1)
		now := g.now.Add(1)
		defer g.now.Add(-1)
		for most := g.most.Load(); now > most && !g.most.CompareAndSwap(most, now); {
			most = g.most.Load()
		}
		return handler(ctx, m)
	}
}

func untilCancelled(ctx context.Context, _ *missive.Message) error {
	<-ctx.Done()
	return nil
}

// together runs n calls at once, and waits for them.
func together(n int, call func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { call(i) })
	}
	all.Wait()
}

// giveUp makes a request that nobody answers.
func (p *pair) giveUp(after time.Duration) {
	ctx, cancel := context.WithTimeout(p.ctx, after)
	defer cancel()
	if _, err := p.alice.Request(ctx, p.to, proto, nil); err == nil {
		p.Error("a request was answered")
	}
}

// disconnects counts a node's connections that end from now on.
func (p *pair) disconnects(n *missive.Node) *atomic.Int64 {
	ended, events := new(atomic.Int64), n.Events(p.ctx)
	go func() {
		for e := range events {
			if e.Kind == missive.Disconnected {
				ended.Add(1)
			}
		}
	}()
	return ended
}

// wantNoLeak checks that the handlers end, and that the connection has not.
func (p *pair) wantNoLeak(g *gauge, ended *atomic.Int64) {
	p.Helper()
	time.Sleep(10 * time.Second)
	if g.now.Load() != 0 || g.started.Load() == 0 {
		p.Fatalf("%d of %d handlers never ended", g.now.Load(), g.started.Load())
	}
	p.bob.Handle("/echo", echo)
	p.ask()
	if ended.Load() > 0 {
		p.Error("the connection has ended")
	}
}

func TestRequestsThatTimeOutTogetherAreAllCancelled(t *testing.T) {
	onBoth(t, func(p *pair) {
		g, ended := new(gauge), p.disconnects(p.bob)
		p.bob.Handle(proto, g.of(untilCancelled))
		together(6000, func(int) { p.giveUp(2 * time.Second) })
		p.wantNoLeak(g, ended)
	})
}

func TestMoreCancellationsThanTheControlChannelHolds(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		g, ended := new(gauge), p.disconnects(p.bob)
		p.bob.Handle(proto, g.of(untilCancelled))
		must(p, p.alice.Connect(p.ctx, p.to))
		p.giveUp(time.Second)
		p.cut()
		for range 14 {
			together(5000, func(int) { p.giveUp(10 * time.Millisecond) })
		}
		p.heal()
		p.wantNoLeak(g, ended)
	})
}

func TestNoHandlerLeaksUnderLoss(t *testing.T) {
	for name, options := range map[string][]missive.Option{"default": nil, "unordered": {missive.Unordered}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "udp", missivetest.Link{Delay: rtt / 2, Loss: 0.02, Seed: 3}, func(p *pair) {
				g, ended := new(gauge), p.disconnects(p.bob)
				p.bob.Handle(proto, g.of(func(ctx context.Context, m *missive.Message) error {
					if m.Data()[0]%4 == 0 {
						<-ctx.Done()
					}
					return nil // but often too late, so that the cancellation comes after the reply
				}))
				must(p, p.alice.Connect(p.ctx, p.to))
				together(200, func(caller int) {
					random := rand.New(rand.NewPCG(1, uint64(caller)))
					for n := range 200 {
						ctx, cancel := context.WithTimeout(p.ctx, time.Duration(10+random.IntN(41))*time.Millisecond)
						_, _ = p.alice.Request(ctx, p.to, proto, []byte{byte(n)}, options...)
						cancel()
					}
				})
				p.wantNoLeak(g, ended)
			})
		})
	}
}

func TestACancellationCannotOvertakeItsChannel(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		g, ended := new(gauge), p.disconnects(p.bob)
		p.bob.Handle(proto, g.of(untilCancelled))
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		p.cut() // for the header and the request
		time.AfterFunc(time.Millisecond, p.heal)
		p.giveUp(2 * time.Millisecond)
		p.wantNoLeak(g, ended)
	})
}

func TestRequestsThatShareAContextEndWithIt(t *testing.T) {
	onBoth(t, func(p *pair) {
		var running atomic.Int64
		p.bob.Handle("/echo", echo)
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
			return nil
		})
		p.ask()
		start := func(count int) (cancel func(), ended *atomic.Int64) {
			ctx, cancelCause := context.WithCancelCause(p.ctx)
			cause := errors.New("no longer wanted")
			ended = new(atomic.Int64)
			for range count {
				go func() {
					if _, err := p.alice.Request(ctx, p.to, proto, nil); !errors.Is(err, cause) {
						p.Errorf("a request ended with %v", err)
					}
					ended.Add(1)
				}()
			}
			time.Sleep(time.Second)
			return func() {
				cancelCause(cause)
				time.Sleep(time.Second)
			}, ended
		}
		cancelFirst, first := start(10)
		cancelSecond, second := start(20)
		cancelFirst()
		cancelThird, third := start(30)
		if first.Load() != 10 || second.Load()+third.Load() != 0 || running.Load() != 50 {
			p.Errorf("%d, %d and %d have ended, and %d are running", first.Load(), second.Load(), third.Load(), running.Load())
		}
		cancelThird()
		cancelSecond()
		if second.Load() != 20 || third.Load() != 30 || running.Load() != 0 {
			p.Errorf("%d and %d have ended, and %d are running", second.Load(), third.Load(), running.Load())
		}
	})
}
