package missive_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

func wantIs(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("want an error that matches %q, got %v", target, err)
		}
	}
}

func TestWrongPeer(t *testing.T) {
	onBoth(t, func(p *pair) {
		start := time.Now()
		err := p.alice.Send(p.ctx, missive.AddrOf(p.alice.ID(), p.to.Multiaddrs()...), proto, nil)
		wantIs(p, err, missive.ErrWrongPeer)
		wantText(p, err, p.bob.ID().String())
		if time.Since(start) > 2*rtt {
			p.Errorf("took %v", time.Since(start))
		}
	})
}

func TestUnknownProtocol(t *testing.T) {
	onBoth(t, func(p *pair) {
		_, err := p.alice.Request(p.ctx, p.to, "/nobody", nil)
		wantIs(p, err, missive.ErrUnsupported)
		wantText(p, err, "/nobody")

		p.send(numbered(9, 0))
		err = p.alice.Flush(p.ctx)
		if doubt, ok := errors.AsType[*missive.DeliveryError](err); !ok || doubt.Peer != p.bob.ID() || doubt.Protocol != proto {
			p.Fatalf("Flush: %v", err)
		}
		wantIs(p, err, missive.ErrUnsupported)
		p.flush()
		s := collect(p, p.bob, proto)
		wantIs(p, p.alice.Send(p.ctx, p.to, proto, numbered(9, 0)), missive.ErrUnsupported)
		p.send(numbered(0, 0))
		p.flush()
		s.wantAll(1)

		p.bob.Handle(proto, nil)
		p.send(numbered(1, 0))
		wantIs(p, p.alice.Flush(p.ctx), missive.ErrUnsupported)
	})
}

func TestOversizedMessageBetweenTwoGoodOnes(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		for i, c := range []struct {
			limit   int
			options []missive.Option
		}{{missive.MaxMessageSize, nil}, {missive.MaxUnreliableSize, []missive.Option{missive.Unreliable}}} {
			p.send(numbered(2*i, 0), c.options...)
			err := p.alice.Send(p.ctx, p.to, proto, make([]byte, c.limit+1), c.options...)
			if large, ok := errors.AsType[*missive.TooLargeError](err); !ok || large.Limit != c.limit {
				p.Fatalf("got %v", err)
			}
			p.send(numbered(2*i+1, missive.MaxUnreliableSize), c.options...)
			s.wantAll(2*i + 2)
		}
	})
}

func TestDeadAddress(t *testing.T) {
	gone := newNode(t, missive.Config{Listen: []string{"127.0.0.1:0"}})
	to := gone.Addr()
	must(t, gone.Close())
	alice := newNode(t, missive.Config{Limits: missive.Limits{HandshakeTimeout: time.Second}})
	err := alice.Send(t.Context(), to, proto, nil)
	wantIs(t, err, syscall.ECONNREFUSED)
	if dial, ok := errors.AsType[*missive.DialError](err); !ok || len(dial.Attempts) != 2 {
		t.Fatalf("got %v", err)
	}
	wantIs(t, alice.Send(t.Context(), missive.AddrOf(to.ID()), proto, nil), missive.ErrNoAddress)
	wantText(t, alice.Send(t.Context(), missive.Addr{}, proto, nil), "no peer")
}

func TestSilentAddress(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.net.Partition(p.aliceHost, p.bobHost)
		ctx, cancel := context.WithTimeout(p.ctx, time.Second)
		defer cancel()
		wantIs(p, p.alice.Send(ctx, p.to, proto, nil), context.DeadlineExceeded)
		wantIs(p, p.alice.Send(p.ctx, p.to, proto, nil), missive.ErrTimeout)
		time.AfterFunc(time.Second, func() { _ = p.alice.Close() })
		wantIs(p, p.alice.Send(p.ctx, p.to, proto, nil), missive.ErrClosed)
	})
}

func TestClosedNode(t *testing.T) {
	onBoth(t, func(p *pair) {
		collect(p, p.bob, proto)
		p.send(numbered(0, 0))
		must(p, p.alice.Close())
		must(p, p.alice.Close())
		_, requestErr := p.alice.Request(p.ctx, p.to, proto, nil)
		_, streamErr := p.alice.OpenStream(p.ctx, p.to, proto)
		for _, err := range []error{p.alice.Send(p.ctx, p.to, proto, nil), requestErr, streamErr, p.alice.Flush(p.ctx)} {
			wantIs(p, err, missive.ErrClosed)
		}
	})
}

func TestFailingHandlers(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle("/fail", func(_ context.Context, m *missive.Message) error { return errors.New(string(m.Data())) })
		p.bob.Handle("/panic", func(context.Context, *missive.Message) error { panic("the secret") })
		p.bob.Handle("/echo", echo)
		_, err := p.alice.Request(p.ctx, p.to, "/fail", []byte("no\x1b[2Jway"))
		if remote, ok := errors.AsType[*missive.RemoteError](err); !ok || remote.Message != "no\x1b[2Jway" || strings.Contains(err.Error(), "\x1b") {
			p.Fatalf("got %q", err)
		}
		must(p, p.alice.Send(p.ctx, p.to, "/panic", nil))
		_, err = p.alice.Request(p.ctx, p.to, "/panic", nil)
		wantIs(p, err, missive.ErrPanicked)
		if strings.Contains(err.Error(), "secret") {
			p.Errorf("the panic's text left the node: %v", err)
		}
		p.ask()
		if p.bob.Stats().Drops["handler_failed"] != 3 {
			p.Errorf("drops: %v", p.bob.Stats().Drops)
		}
	})
}

func TestReplyWorksOnce(t *testing.T) {
	onBoth(t, func(p *pair) {
		errs := make(chan error, 2)
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			if len(m.Data()) > 0 {
				_ = m.Reply([]byte("first"))
				errs <- m.Reply([]byte("second"))
			}
			return nil
		})
		if reply, err := p.alice.Request(p.ctx, p.to, proto, []byte("x")); err != nil || string(reply) != "first" {
			p.Fatalf("got %q, %v", reply, err)
		}
		if reply, err := p.alice.Request(p.ctx, p.to, proto, nil); err != nil || len(reply) != 0 {
			p.Fatalf("got %q, %v", reply, err)
		}
		p.send([]byte("x"))
		wantIs(p, <-errs, missive.ErrNoReply)
		wantIs(p, <-errs, missive.ErrNoReply)
	})
}

func TestCancellingReachesTheHandler(t *testing.T) {
	onBoth(t, func(p *pair) {
		ended := make(chan struct{})
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			<-ctx.Done()
			ended <- struct{}{}
			return nil
		})
		for range 2 { // with the handshake, and after it
			ctx, cancel := context.WithTimeout(p.ctx, time.Second)
			_, err := p.alice.Request(ctx, p.to, proto, nil)
			cancel()
			wantIs(p, err, context.DeadlineExceeded)
			start := time.Now()
			<-ended
			if time.Since(start) > rtt {
				p.Errorf("took %v", time.Since(start))
			}
		}
	})
}

func TestRequestStartsAfterEarlierSends(t *testing.T) {
	onBoth(t, func(p *pair) {
		var running, done atomic.Int32
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			if len(m.Data()) == 0 {
				return m.Reply([]byte{byte(done.Load())})
			}
			if running.Add(1) > 1 {
				p.Error("two one-way handlers ran at once")
			}
			time.Sleep(time.Second)
			running.Add(-1)
			done.Add(1)
			return nil
		})
		for range 5 {
			p.send([]byte("x"))
		}
		if reply, err := p.alice.Request(p.ctx, p.to, proto, nil); err != nil || reply[0] != 5 {
			p.Fatalf("got %v, %v", reply, err)
		}
	})
}

func TestRequestsInFlightAreLimited(t *testing.T) {
	onBoth(t, func(p *pair) {
		var running, most atomic.Int32
		p.bob.Handle("/echo", func(ctx context.Context, m *missive.Message) error {
			now := running.Add(1)
			defer running.Add(-1)
			for old := most.Load(); now > old && !most.CompareAndSwap(old, now); old = most.Load() {
			}
			time.Sleep(time.Second)
			return echo(ctx, m)
		})
		var all sync.WaitGroup
		for range 30 {
			all.Go(func() { p.ask() })
		}
		all.Wait()
		if most.Load() != 8 {
			p.Errorf("%d ran at once", most.Load())
		}
	}, func(_, bob *missive.Config) { bob.Limits.Requests = 8 })
}

func TestHandlersMayCallTheNode(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Events(p.ctx) // never read
		pushed := collect(p, p.alice, "/push")
		p.alice.Handle("/echo", echo)
		done := make(chan error)
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			back := missive.AddrOf(m.Peer())
			_, err := p.bob.Request(ctx, back, "/echo", nil)
			done <- errors.Join(err, p.bob.Send(ctx, back, "/push", numbered(0, 0)), p.bob.Flush(ctx), p.bob.Close())
			return nil
		})
		p.send(nil)
		must(p, <-done)
		pushed.wantAll(1)
	})
}

func TestCloseDeliversAndLetsHandlersFinish(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			time.Sleep(10 * time.Millisecond)
			return errors.Join(ctx.Err(), s.handle(ctx, m))
		})
		for n := range 100 {
			p.send(numbered(n, 100))
		}
		must(p, p.alice.Close())
		must(p, p.bob.Close())
		if got := s.numbers(); !slices.Equal(got, upTo(100)) || len(p.bob.Stats().Drops) > 1 {
			p.Fatalf("got %v; drops %v", got, p.bob.Stats().Drops)
		}
	})
}

func TestCloseReportsWhatItAbandons(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
			<-ctx.Done()
			return nil
		})
		p.send(nil)
		p.send(nil)
		p.flush()
		p.net.Partition(p.aliceHost, p.bobHost)
		p.send(nil)
		start := time.Now()
		if _, ok := errors.AsType[*missive.DeliveryError](p.alice.Close()); !ok || time.Since(start) > 6*time.Second {
			p.Errorf("no doubt was reported, or not within the limit: %v", time.Since(start))
		}
		wantText(p, p.bob.Close(), "messages from "+p.alice.ID().String()+" were received and not handled")
	})
}

func TestOrderHoldsAcrossConnections(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			time.Sleep(100 * time.Millisecond)
			return s.handle(ctx, m)
		})
		for n := range 50 {
			p.send(numbered(n, 0))
			if n%10 == 9 {
				must(p, p.alice.Disconnect(p.bob.ID()))
			}
		}
		s.wantAll(50)
	})
}

func TestDoubtIsReportedOnce(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 0))
		p.flush()
		p.net.Partition(p.aliceHost, p.bobHost)
		p.send(numbered(1, 0))
		wantIs(p, p.alice.Flush(p.ctx), missive.ErrTimeout)
		p.flush()
		time.Sleep(time.Minute)
		p.net.Heal(p.aliceHost, p.bobHost)
		wantIs(p, p.alice.Send(p.ctx, p.to, proto, numbered(99, 0)), missive.ErrTimeout)
		p.to = missive.AddrOf(p.bob.ID()) // it has been learned
		p.send(numbered(1, 0))
		p.flush()
		s.wantAll(2)
	})
}

func TestIdleConnectionsCloseAndComeBack(t *testing.T) {
	onBoth(t, func(p *pair) {
		events := p.bob.Events(p.ctx)
		s := collect(p, p.bob, proto)
		for n := range 3 {
			p.send(numbered(n, 0))
			time.Sleep(time.Minute)
			if len(p.alice.Stats().Conns) != 1 {
				p.Fatal("heartbeats did not keep the connection")
			}
			time.Sleep(4 * time.Minute)
			if len(p.alice.Stats().Conns)+len(p.bob.Stats().Conns) != 0 {
				p.Fatal("still connected")
			}
		}
		s.wantAll(3)
		must(p, p.bob.Close())
		var kinds []string
		for e := range events {
			if e.Peer == p.alice.ID() && (e.Kind == missive.Connected || e.Kind == missive.Disconnected) {
				kinds = append(kinds, e.Kind.String())
			}
		}
		if !slices.Equal(kinds, slices.Repeat([]string{"connected", "disconnected"}, 3)) {
			p.Errorf("events: %v", kinds)
		}
	})
}

func TestDialOnlyNodeStaysReachable(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.alice, proto)
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(10 * time.Minute)
		must(p, p.bob.Send(p.ctx, missive.AddrOf(p.alice.ID()), proto, numbered(0, 0)))
		s.wantAll(1)
	})
}

func TestBothDialAtOnce(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		for round := range 100 {
			link := clean
			link.Seed, link.Jitter, link.Loss = uint64(round), rtt, 0.05*float64(round%2)
			simulate(t, transport, link, func(p *pair) {
				var all sync.WaitGroup
				for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
					s := collect(p, to, proto)
					all.Go(func() {
						for n := range 10 {
							must(p, from.Send(p.ctx, over(transport, to.Addr()), proto, numbered(n, 0)))
							time.Sleep(rtt / 2)
						}
						must(p, from.Flush(p.ctx))
						s.wantAll(10)
					})
				}
				all.Wait()
				time.Sleep(10 * time.Second)
				if a, b := p.alice.Stats().Conns, p.bob.Stats().Conns; len(a) != 1 || len(b) != 1 {
					p.Errorf("%s, round %d: %d and %d connections", transport, round, len(a), len(b))
				}
			}, func(alice, _ *missive.Config) { alice.Listen = []string{"127.0.0.1:0"} })
		}
	}
}

func TestHandlersGetOnlyWhatTheyDemand(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, echo)
		p.bob.Handle("/strict", echo, missive.Require(message.Reliable|message.Ordered))
		_, err := p.alice.Request(p.ctx, p.to, proto, nil, missive.Without(message.CongestionControl))
		wantIs(p, err, missive.ErrGuarantees)
		_, err = p.alice.Request(p.ctx, p.to, "/strict", nil, missive.Unordered)
		wantText(p, err, "demands ordered")
		_, err = p.alice.Request(p.ctx, p.to, proto, nil, missive.Require(teleported))
		wantText(p, err, "need teleported")
	})
}

var teleported = message.NewProperty("teleported")

func TestAdmission(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, func(context.Context, *missive.Message) error { panic("reached") })
		_, err := p.alice.Request(p.ctx, p.to, proto, nil)
		wantIs(p, err, missive.ErrNotAdmitted)
		if status, ok := errors.AsType[*missive.StatusError](err); !ok || status.Status != "ERR_I_DONT_LIKE_YOU" || !strings.Contains(status.Message, "allow list") {
			p.Fatalf("got %v", err)
		}
		p.send(nil)
		wantIs(p, p.alice.Flush(p.ctx), missive.ErrNotAdmitted)
		if p.bob.Stats().Drops["handler_failed"] > 0 {
			p.Error("the handler ran")
		}
	}, func(_, bob *missive.Config) { bob.Admit = missive.AllowOnly(peer.ID("somebody else")) })
}

func TestMessageContext(t *testing.T) {
	count := message.NewKey[int]("count")
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			c := m.Context()
			want := message.Reliable | message.FlowControl | message.CongestionControl | message.Encrypted
			if c.Provided() != want || m.Peer() != p.alice.ID() || m.Protocol() != proto || c.MTU() != missive.MaxMessageSize ||
				c.Source()[0].Value() != p.aliceHost.IP().String() || c.Destination()[0].Value() != p.bobHost.IP().String() {
				p.Errorf("%v from %v to %v", c.Provided(), c.Source(), c.Destination())
			}
			n, _ := count.Get(c)
			count.Set(c.Parent(), n+1)
			return m.Reply([]byte{byte(n), byte(c.Conn().Context().MTU() / 100)})
		})
		for n, mtu := range []byte{12, 14} {
			if reply, err := p.alice.Request(p.ctx, p.to, proto, nil, missive.Unordered); err != nil || int(reply[0]) != n || reply[1] != mtu {
				p.Fatalf("got %v, %v", reply, err)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestEveryKeyType(t *testing.T) {
	for _, kind := range crypto.KeyTypes {
		key, _, err := crypto.GenerateKeyPair(kind, 2048)
		must(t, err)
		onBoth(t, func(p *pair) {
			p.bob.Handle("/echo", echo, missive.ReplaySafe)
			p.ask()
			must(p, p.alice.Disconnect(p.bob.ID()))
			p.ask(missive.ReplaySafe)
		}, func(alice, bob *missive.Config) { alice.Key, bob.Key = key, key })
	}
}

func TestIPv6AndNames(t *testing.T) {
	hosts := map[string]string{"127.0.0.1:0": "/dns4/localhost", "localhost:0": "/dns/localhost"}
	if l, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		must(t, l.Close())
		hosts["[::1]:0"] = "/ip6/::1"
	}
	for listen, host := range hosts {
		bob := newNode(t, missive.Config{Listen: []string{listen}})
		bob.Handle("/echo", echo)
		for _, addr := range bob.Addr().Multiaddrs() {
			to := missive.AddrOf(bob.ID(), slices.Concat(ma.StringCast(host), addr[1:]))
			if _, err := newNode(t, missive.Config{}).Request(t.Context(), to, "/echo", nil); err != nil {
				t.Errorf("%v: %v", to, err)
			}
		}
	}
}

func TestWildcardListenerIsExpanded(t *testing.T) {
	addr := newNode(t, missive.Config{Listen: []string{":0"}}).Addr().String()
	if strings.Contains(addr, "/0.0.0.0/") || strings.Contains(addr, "/::/") || !strings.Contains(addr, "/ip4/127.0.0.1/udp/") {
		t.Error(addr)
	}
}

func TestBadListenAddresses(t *testing.T) {
	taken := newNode(t, missive.Config{Listen: []string{"127.0.0.1:0"}}).Addr().Multiaddrs()[0]
	for addr, cause := range map[string]string{
		"4001": "host:port", "127.0.0.1:http": "port must be", "/ip4/127.0.0.1": "no transport", "/ip4/x/tcp/1": "ip4", taken.String(): "in use",
	} {
		_, err := missive.Listen(addr)
		wantText(t, err, cause)
	}
}

func TestChannel(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		for round := range 10 { // more than the limit
			c, err := p.alice.OpenChannel(p.ctx, p.to, proto)
			must(p, err)
			must(p, c.Send(p.ctx, numbered(2*round, 0)))
			_, err = c.Request(p.ctx, numbered(2*round+1, 0))
			must(p, errors.Join(err, c.Flush(p.ctx), c.Close()))
			wantIs(p, c.Send(p.ctx, nil), missive.ErrClosed)
		}
		s.wantAll(20)
		c, err := p.alice.OpenChannel(p.ctx, p.to, proto)
		must(p, err)
		time.Sleep(time.Second)
		must(p, p.bob.Close())
		time.Sleep(time.Second)
		synctest.Wait()
		wantIs(p, c.Send(p.ctx, nil), missive.ErrPeerClosed)
	}, func(alice, bob *missive.Config) { alice.Limits.Channels, bob.Limits.Channels = 3, 3 })
}

func TestParseAddr(t *testing.T) {
	const id = "12D3KooWBtg3aaRMjxwedh83aGiUkwSxDwUZkzuJcfaqUmo7R3pq"
	const udp, tcp = "/ip4/192.0.2.1/udp/1/noise/p2p/" + id, "/ip6/::1/tcp/2/p2p/" + id
	for text, want := range map[string]string{
		udp + "," + tcp: udp + "," + tcp,
		"\ufeff \"" + udp + ", " + tcp + "/\"\r\n": udp + "," + tcp,
		udp + "\r\n" + udp:                         udp,
		id:                                         "/p2p/" + id,
		"bafzaajaiaejcahwr5d5ofrfbis4l5d6uwr57hu5tjodrypfm6yaq6dsc2r2pzyt6": "/p2p/" + id,
		"/unix/tmp/a.sock/p2p/" + id:                                        "/unix/tmp/a.sock/p2p/" + id,
	} {
		if a, err := missive.ParseAddr(text); err != nil || a.String() != want {
			t.Errorf("%q: got %v, %v", text, a, err)
		}
	}
	for text, cause := range map[string]string{
		"": "empty", "192.0.2.1:4001": "names no peer", "/ip4/192.0.2.1/tcp/1": "names no peer", udp[:len(udp)-3]: "peer id",
		"/ip4/300.0.0.1/tcp/1/p2p/" + id: "ip4", udp + ",/p2p/16Uiu2HAmLhLvBoYaoZfaMUKuibM6ac163GwKY74c5kiSLg5KvLpY": "one peer",
	} {
		_, err := missive.ParseAddr(text)
		wantText(t, err, cause)
	}
}

func TestTheNodesOwnStreamsAreNotTheUsersLosses(t *testing.T) {
	onBoth(t, func(p *pair) {
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		p.net.Partition(p.aliceHost, p.bobHost)
		if _, err := p.alice.Ping(p.ctx, p.to); err == nil {
			p.Fatal("a ping crossed a partition")
		}
		time.Sleep(time.Minute)
		must(p, errors.Join(p.alice.Flush(p.ctx), p.alice.Close()))
	})
}
