package missive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const slowSize = 150_000

func slowLink(kbits int) missivetest.Link {
	return missivetest.Link{Delay: 100 * time.Millisecond, BitsPerSecond: kbits * 1000}
}

// refuseNoise garbles each proposal of Noise over TCP, so that dialers fall back on TLS.
func refuseNoise(n *missivetest.Network) {
	n.SetFilter(func(p missivetest.Packet) bool {
		if i := bytes.Index(p.Data, []byte("/noise\n")); p.TCP && i >= 0 {
			p.Data[i+1] = 'N'
		}
		return true
	})
}

// onEveryByteStream runs test with a pair that has met, over each stack that rests on byte streams.
func onEveryByteStream(t *testing.T, link missivetest.Link, test func(*pair)) {
	for _, c := range []struct {
		transport, security string
		muxer               missive.Muxer
	}{
		{"tcp", "noise", missive.Multigram},
		{"tcp", "noise", missive.Yamux},
		{"tcp", "noise", missive.Mplex},
		{"tcp", "tls", missive.Multigram},
		{"tcp", "tls", missive.Yamux},
		{"tcp", "tls", missive.Mplex},
		{"ws", "noise", missive.Multigram},
		{"ws", "noise", missive.Yamux},
	} {
		muxer := strings.Split(string(c.muxer), "/")[1]
		t.Run(fmt.Sprint(c.transport, " ", c.security, " ", muxer), func(t *testing.T) {
			simulate(t, c.transport, link, func(p *pair) {
				if c.security == "tls" {
					refuseNoise(p.net)
				}
				p.bob.Handle("/echo", echo)
				route, err := p.alice.Route(p.ctx, p.to)
				must(p, err)
				if !strings.Contains(route.String(), c.security) || !strings.Contains(route.String(), muxer) {
					p.Fatalf("the route is %v", route)
				}
				test(p)
			}, func(alice, bob *missive.Config) {
				alice.Muxers, bob.Muxers = []missive.Muxer{c.muxer}, []missive.Muxer{c.muxer}
			})
		})
	}
}

// wantNoLoss fails the test if a node loses a connection or a reservation before check is called.
func wantNoLoss(p *pair, nodes ...*missive.Node) (check func()) {
	ctx, cancel := context.WithCancel(p.ctx)
	var watchers sync.WaitGroup
	for _, n := range nodes {
		events := n.Events(ctx)
		watchers.Go(func() {
			for e := range events {
				if e.Kind == missive.Disconnected || e.Kind == missive.Unreserved {
					p.Errorf("%v: %v", e.Kind, e.Err)
				}
			}
		})
	}
	return func() {
		cancel()
		watchers.Wait()
	}
}

// carrySlowly moves a message, then a request and its reply, and then a stream's one write.
func carrySlowly(p *pair) {
	got := collect(p, p.bob, proto)
	p.send(numbered(0, slowSize))
	p.flush()
	got.wantAll(1)

	data := numbered(1, slowSize)
	reply, err := p.alice.Request(p.ctx, p.to, "/echo", data)
	if err != nil || !bytes.Equal(reply, data) {
		p.Fatalf("a reply of %d bytes, error %v", len(reply), err)
	}

	p.bob.HandleStream("/count", func(_ context.Context, s *missive.Stream) error {
		n, err := io.Copy(io.Discard, s)
		fmt.Fprint(s, n)
		return err
	})
	s, err := p.alice.OpenStream(p.ctx, p.to, "/count")
	must(p, err)
	defer s.Close()
	must(p, s.SetDeadline(time.Now().Add(10*time.Minute)))
	_, err = s.Write(data)
	must(p, errors.Join(err, s.CloseWrite()))
	if count, err := io.ReadAll(s); err != nil || string(count) != fmt.Sprint(slowSize) {
		p.Fatalf("%q bytes of the stream arrived, error %v", count, err)
	}
}

func TestASlowLinkIsNotSilence(t *testing.T) {
	for _, kbits := range []int{5, 20, 40} {
		t.Run(fmt.Sprint(kbits, " kbit"), func(t *testing.T) {
			onEveryByteStream(t, slowLink(kbits), func(p *pair) {
				defer wantNoLoss(p, p.alice, p.bob)()
				carrySlowly(p)
			})
		})
	}
}

// Each channel waits for the others far longer than the peer may be silent.
func TestChannelsShareASlowLink(t *testing.T) {
	test := func(p *pair) {
		defer wantNoLoss(p, p.alice, p.bob)()
		var sinks []*sink
		for i := range 6 {
			protocol := fmt.Sprint("/slow/", i)
			sinks = append(sinks, collect(p, p.bob, protocol))
			must(p, p.alice.Send(p.ctx, p.to, protocol, numbered(0, slowSize/2)))
		}
		p.flush()
		for _, got := range sinks {
			got.wantAll(1)
		}
	}
	onEveryByteStream(t, slowLink(20), test)
	t.Run("quic", func(t *testing.T) { simulate(t, "quic-v1", slowLink(20), test) })
}

// QUIC fills the link's queue until a round trip takes longer than the peer may be silent. A node
// that took this for a failure would dial again, and its handshakes would crowd out the data.
func TestALongQueueIsNotAFailure(t *testing.T) {
	const channels, size = 6, slowSize / 2
	for _, kbits := range []int{20, 50} {
		t.Run(fmt.Sprint(kbits, " kbit"), func(t *testing.T) {
			simulate(t, "quic-v1", slowLink(kbits), func(p *pair) {
				start := time.Now()
				_, err := p.alice.Ping(p.ctx, p.to)
				must(p, err)
				for i := range channels {
					protocol := fmt.Sprint("/slow/", i)
					collect(p, p.alice, protocol)
					must(p, p.bob.Send(p.ctx, missive.AddrOf(p.alice.ID()), protocol, numbered(0, size)))
				}
				must(p, p.bob.Flush(p.ctx))
				if share := channels * size * 8 / time.Since(start).Seconds() / float64(kbits*1000); share < 0.75 {
					p.Errorf("the download had %.2f of the link", share)
				}
			})
		})
	}
}

// With many streams taking turns on a lossy link, a long time passes between whole frames.
func TestACrowdedConnectionIsNotAFailure(t *testing.T) {
	link := missivetest.Link{Delay: rtt / 2, Loss: 0.05, BitsPerSecond: 20e6, Buffer: 10 << 10}
	simulate(t, "quic-v1", clean, func(p *pair) {
		p.bob.HandleStream(proto, echoStream)
		_, err := p.alice.Ping(p.ctx, p.to)
		must(p, err)
		defer wantNoLoss(p, p.alice, p.bob)()
		p.net.SetDefaultLink(link)
		var all sync.WaitGroup
		for n := range 128 {
			s, data := p.open(), numbered(n, 20<<10)
			all.Go(func() {
				defer s.Close()
				_, err := s.Write(data)
				err = errors.Join(err, s.CloseWrite())
				if got, readErr := io.ReadAll(s); err != nil || readErr != nil || !bytes.Equal(got, data) {
					p.Errorf("stream %d: %d bytes, %v", n, len(got), errors.Join(err, readErr))
				}
			})
		}
		all.Wait()
		p.flush()
	})
}

func TestASlowLinkToARelay(t *testing.T) {
	for _, transport := range []string{"tcp", "ws"} {
		for _, slowEnd := range []string{"dialer", "listener"} {
			t.Run(transport+" "+slowEnd, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := newPair(t, transport, &clean, func(alice, relay *missive.Config) {
						alice.NoHolePunching, relay.ServeRelay = true, &missive.RelayLimits{}
					})
					relay, host := p.bob, p.net.Host()
					slow := map[string]*missivetest.Host{"dialer": p.aliceHost, "listener": host}[slowEnd]
					p.net.SetLink(slow, p.bobHost, slowLink(20))
					p.bob = newNode(t, missive.Config{Network: host, NoHolePunching: true})
					p.bob.Handle("/echo", echo)
					must(t, p.bob.Reserve(p.ctx, p.to))
					p.to = p.bob.Addr()
					defer wantNoLoss(p, p.alice, p.bob, relay)()
					carrySlowly(p)
				})
			})
		}
	}
}

// A second connection has the first probed, whose answer waits behind the data.
func TestBothEndsDialOverASlowLink(t *testing.T) {
	simulate(t, "tcp", slowLink(20), func(p *pair) {
		atAlice, atBob := collect(p, p.alice, proto), collect(p, p.bob, proto)
		var both sync.WaitGroup
		for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
			both.Go(func() {
				if err := errors.Join(from.Send(p.ctx, over("tcp", to.Addr()), proto, numbered(0, slowSize)), from.Flush(p.ctx)); err != nil {
					p.Error(err)
				}
			})
		}
		both.Wait()
		atAlice.wantAll(1)
		atBob.wantAll(1)
	}, func(alice, _ *missive.Config) { alice.Listen = []string{"127.0.0.1:0"} })
}

func TestSilenceOnASlowLinkTimesOut(t *testing.T) {
	onEveryByteStream(t, slowLink(20), func(p *pair) {
		collect(p, p.bob, proto)
		p.send(numbered(0, slowSize))
		time.Sleep(30 * time.Second)
		p.net.Partition(p.aliceHost, p.bobHost)
		cut := time.Now()
		var both sync.WaitGroup
		for _, n := range []*missive.Node{p.alice, p.bob} {
			events := n.Events(p.ctx)
			both.Go(func() {
				var e missive.Event
				for e = range events {
					break
				}
				// The last byte came at most a quarter of the timeout before the cut.
				if took := time.Since(cut); e.Kind != missive.Disconnected || !errors.Is(e.Err, missive.ErrTimeout) || took < 15*time.Second || took > 20*time.Second {
					p.Errorf("after %v: %v, %v", took, e.Kind, e.Err)
				}
			})
		}
		both.Wait()
	})
}

// With no channel open, yamux alone can notice.
func TestSilenceWithNoChannelTimesOut(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Minute)
		p.net.Partition(p.aliceHost, p.bobHost)
		ctx, cancel := context.WithTimeout(p.ctx, 20*time.Second)
		defer cancel()
		for e := range p.alice.Events(ctx) {
			if errors.Is(e.Err, missive.ErrTimeout) {
				return
			}
		}
		p.Error("no timeout was reported")
	}, func(alice, bob *missive.Config) {
		alice.Muxers, bob.Muxers = []missive.Muxer{missive.Yamux}, []missive.Muxer{missive.Yamux}
	})
}
