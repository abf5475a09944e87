package missive_test

// The limits on requests and channels slow or refuse, and never deadlock.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
)

func after(d time.Duration) missive.Handler {
	return func(context.Context, *missive.Message) error {
		time.Sleep(d)
		return nil
	}
}

// A nesting is requests whose handlers ask back, twice. A request's first byte is its depth.
type nesting struct {
	callers, size int
	protocols     [3]string
	ownContext    bool
	limits        missive.Limits
	within        time.Duration
	mayRefuse     bool
}

func (c nesting) run(p *pair) {
	for _, node := range []*missive.Node{p.alice, p.bob} {
		for _, protocol := range c.protocols {
			node.Handle(protocol, func(ctx context.Context, m *missive.Message) error {
				depth := m.Data()[0] + 1
				if c.ownContext {
					ctx = p.ctx
				}
				if depth == 3 {
					return nil
				}
				next := make([]byte, len(m.Data()))
				next[0] = depth
				_, err := node.Request(ctx, missive.AddrOf(m.Peer()), c.protocols[depth], next)
				return err
			})
		}
	}
	var refused atomic.Int64
	ctx, cancel := context.WithTimeout(p.ctx, c.within)
	defer cancel()
	data := make([]byte, c.size)
	together(c.callers, func(int) {
		switch _, err := p.alice.Request(ctx, p.to, c.protocols[0], data); {
		case err == nil:
		case c.mayRefuse && errors.Is(err, missive.ErrLimit):
			refused.Add(1)
		default:
			refused.Add(-1 << 32)
		}
	})
	drops := p.bob.Stats().Drops
	if n := refused.Load(); n < 0 || c.mayRefuse && (n == 0 || drops["request_limit"]+drops["buffer_limit"] == 0) {
		p.Errorf("some got neither a reply nor a counted refusal; drops: %v", drops)
	}
}

func TestNestedRequestsDoNotDeadlock(t *testing.T) {
	one, three := [3]string{"/a", "/a", "/a"}, [3]string{"/a", "/b", "/c"}
	for name, c := range map[string]nesting{
		"three protocols":        {callers: 1100, size: 1, protocols: three, within: 3 * time.Second},
		"one protocol":           {callers: 1100, size: 1, protocols: one, within: 3 * time.Second, mayRefuse: true},
		"handlers' own contexts": {callers: 1100, size: 1, protocols: one, within: 10 * time.Second, mayRefuse: true, ownContext: true},
		"there and back":         {callers: 1100, size: 1, protocols: [3]string{"/a", "/b", "/a"}, within: 3 * time.Second, mayRefuse: true},
		"a small limit":          {callers: 20, size: 1, protocols: three, within: 3 * time.Second, limits: missive.Limits{Requests: 4}},
		"a small limit, and one protocol": {
			callers: 20, size: 1, protocols: one, within: 3 * time.Second, mayRefuse: true, limits: missive.Limits{Requests: 4},
		},
		"short of memory, on three protocols": {
			callers: 1, size: 2 << 20, protocols: three, within: 10 * time.Second, mayRefuse: true, limits: missive.Limits{PeerBuffer: 8 << 20},
		},
		"short of memory": {
			callers: 6, size: 1 << 20, protocols: one, within: 30 * time.Second, mayRefuse: true, limits: missive.Limits{PeerBuffer: 6 << 20},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, c.run, func(alice, bob *missive.Config) { alice.Limits, bob.Limits = c.limits, c.limits })
		})
	}
}

// Slow handlers at both ends look somewhat like a deadlock, and are none.
func TestRequestsWaitForSlowHandlers(t *testing.T) {
	onBoth(t, func(p *pair) {
		g := new(gauge)
		p.bob.Handle(proto, g.of(after(4*time.Second)))
		p.alice.Handle(proto, after(4*time.Second))
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		together(5000, func(i int) {
			from, to := p.alice, p.to
			if i%2 == 0 {
				from, to = p.bob, missive.AddrOf(p.alice.ID())
			}
			if _, err := from.Request(p.ctx, to, proto, nil); err != nil {
				p.Error(err)
			}
		})
		if most := g.most.Load(); most < 1000 || most > 1024 {
			p.Errorf("%d ran at once", most)
		}
	})
}

func TestRequestsWaitForHandlersThatCallBackWithNoCycle(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.alice.Handle("/slow", after(3*time.Second))
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			_, err := p.bob.Request(ctx, missive.AddrOf(m.Peer()), "/slow", nil)
			return err
		})
		together(2000, func(int) {
			if _, err := p.alice.Request(p.ctx, p.to, proto, nil); err != nil {
				p.Error(err)
			}
		})
	})
}

func TestOneProtocolCannotTakeEveryRequestSlot(t *testing.T) {
	onBoth(t, func(p *pair) {
		g := new(gauge)
		p.bob.Handle(proto, g.of(untilCancelled))
		p.bob.Handle("/echo", g.of(echo))
		go together(2000, func(int) { p.giveUp(time.Minute) })
		time.Sleep(10 * time.Second)
		if took := p.ask(); took > rtt || g.most.Load() > 1024 {
			p.Errorf("another protocol took %v, and %d ran at once", took, g.most.Load())
		}
		time.Sleep(time.Minute)
	})
}

func TestOneProtocolCannotTakeEveryChannel(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := io.Copy(io.Discard, s)
			return err
		})
		ctx, cancel := context.WithTimeout(p.ctx, 10*time.Second)
		defer cancel()
		var opened atomic.Int64
		go together(1100, func(int) {
			if _, err := p.alice.OpenStream(ctx, p.to, proto); err == nil {
				opened.Add(1)
			} else if !errors.Is(err, missive.ErrLimit) {
				p.Error(err)
			}
		})
		time.Sleep(5 * time.Second)
		for range 3 {
			if took := p.ask(); took > rtt {
				p.Errorf("another protocol took %v", took)
			}
		}
		time.Sleep(10 * time.Second)
		if opened.Load() != 1024 {
			p.Errorf("%d streams were opened", opened.Load())
		}
	})
}

func TestIdleChannelsMakeRoom(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.alice.Handle("/stay", echo) // which keeps the connection
		for i := range 3000 {
			protocol := fmt.Sprint("/", i)
			p.bob.Handle(protocol, echo)
			must(p, p.alice.Send(p.ctx, p.to, protocol, nil))
		}
		p.flush()
		time.Sleep(time.Hour / 2)
		_, err := p.alice.Ping(p.ctx, p.to)
		must(p, err)
	})
}

func TestOrderOutlastsAChannelThatMadeRoom(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		link := clean
		link.Loss, link.Jitter, link.Seed = 0.05, rtt/2, 1
		simulate(t, transport, link, func(p *pair) {
			const protocols, each = 12, 40
			sinks := make([]*sink, protocols)
			for i := range sinks {
				sinks[i] = &sink{t: p}
				p.bob.Handle(fmt.Sprint("/", i), func(ctx context.Context, m *missive.Message) error {
					time.Sleep(time.Duration(m.Data()[3]%3) * rtt)
					return sinks[i].handle(ctx, m)
				})
			}
			together(protocols, func(i int) {
				for n := range each {
					if err := p.alice.Send(p.ctx, p.to, fmt.Sprint("/", i), numbered(n, 0)); err != nil {
						p.Error(err)
					}
					time.Sleep(time.Duration(n%4) * rtt)
				}
			})
			p.flush()
			for _, s := range sinks {
				s.wantAll(each)
			}
		}, func(alice, bob *missive.Config) { alice.Limits.Channels, bob.Limits.Channels = 4, 4 })
	}
}

func TestARefusalIsReportedAfterItsChannelHasMadeRoom(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, after(time.Second))
		p.bob.Handle("/echo", echo)
		for range 5 {
			p.send(nil)
		}
		p.flush()
		time.AfterFunc(500*time.Millisecond, func() { p.bob.Handle(proto, nil) })
		p.ask()
		wantIs(p, p.alice.Flush(p.ctx), missive.ErrUnsupported)
	}, func(alice, _ *missive.Config) { alice.Limits.Channels = 1 })
}

func TestAChannelOverThePeersLimitIsRefusedAndCounted(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.bob.Handle(proto, echo)
		p.ask()
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		wantIs(p, err, missive.ErrLimit)
		if drops := p.bob.Stats().Drops; drops["stream_limit"] != 1 {
			p.Errorf("drops: %v", drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.Channels = 1 })
}

func TestNestedStreamsAreRefusedAndNotLeftWaiting(t *testing.T) {
	onBoth(t, func(p *pair) {
		open := func(ctx context.Context, from *missive.Node, to missive.Addr, depth byte) error {
			streams, err := from.OpenStreams(ctx, to, []missive.Offer{{Protocol: proto, Payload: []byte{depth}}})
			if err != nil {
				return err
			}
			defer streams[0].Close()
			_, err = io.Copy(io.Discard, streams[0])
			return err
		}
		for _, node := range []*missive.Node{p.alice, p.bob} {
			node.HandleStream(proto, func(ctx context.Context, s *missive.Stream) error {
				var depth [1]byte
				if _, err := s.Read(depth[:]); err != nil || depth[0] == 2 {
					return err
				}
				return open(ctx, node, missive.AddrOf(s.Peer()), depth[0]+1)
			})
		}
		start := time.Now()
		together(8, func(int) { _ = open(p.ctx, p.alice, p.to, 0) })
		if took := time.Since(start); took > 10*time.Second {
			p.Errorf("it took %v", took)
		}
	}, func(alice, bob *missive.Config) { alice.Limits.Channels, bob.Limits.Channels = 8, 8 })
}
