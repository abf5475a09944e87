package missive_test

import (
	"context"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/congestion"
	"github.com/missive/missive/missivetest"
)

func TestTheProbeTimeoutKeepsDoubling(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 0))
		p.flush()
		time.Sleep(time.Minute) // the search for the MTU is over
		var mu sync.Mutex
		var sent []time.Time
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			again := len(sent) > 0 && sent[len(sent)-1].Equal(time.Now())
			if packet.From.Addr() == p.aliceHost.IP() && !again {
				sent = append(sent, time.Now())
			}
			return false
		})
		p.send(numbered(1, 0))
		time.Sleep(14 * time.Second)
		p.net.SetFilter(nil)
		mu.Lock()
		defer mu.Unlock()
		if len(sent) < 7 {
			p.Fatalf("only %d probes", len(sent)-1)
		}
		for i := 2; i < len(sent); i++ {
			if gap, before := sent[i].Sub(sent[i-1]), sent[i-1].Sub(sent[i-2]); gap != 2*before {
				p.Errorf("probe %d waited %v, after %v", i, gap, before)
			}
		}
		s.wantAll(2)
	}, func(alice, bob *missive.Config) {
		alice.Limits.PeerTimeout, bob.Limits.PeerTimeout = time.Hour, time.Hour
	})
}

func TestAnOutageThatEndsJustBeforeTheTimeoutIsSurvived(t *testing.T) {
	const timeout = 20 * time.Second
	for outage := 8 * time.Second; outage < timeout; outage += time.Second {
		simulate(t, "udp", clean, func(p *pair) {
			s := collect(p, p.bob, proto)
			p.send(numbered(0, 0))
			p.flush()
			p.net.Partition(p.aliceHost, p.bobHost)
			p.send(numbered(1, 0))
			time.Sleep(outage)
			p.net.Heal(p.aliceHost, p.bobHost)
			healed := time.Now()
			p.flush()
			s.wantAll(2)
			if took := time.Since(healed); took > timeout/4+time.Second {
				p.Errorf("%v to recover from an outage of %v", took, outage)
			}
		}, func(alice, bob *missive.Config) { alice.Limits.PeerTimeout, bob.Limits.PeerTimeout = timeout, timeout })
	}
}

// A recorder is the default controller, at a rate of the test's choosing.
type recorder struct {
	congestion.Controller
	rate      float64
	blackouts *atomic.Int32
}

func (r recorder) Rate(time.Duration) float64 { return r.rate }

func (r recorder) Update(f congestion.Feedback) {
	if f.Blackout {
		r.blackouts.Add(1)
	}
	r.Controller.Update(f)
}

func (r recorder) install(alice, _ *missive.Config) {
	alice.Congestion = func() congestion.Controller { return recorder{congestion.New(), r.rate, r.blackouts} }
}

func TestAControllerNeedNotPace(t *testing.T) {
	simulate(t, "udp", broadband, func(p *pair) {
		if share := p.transfer(100); share < 0.5 {
			p.Errorf("%.2f of the link", share)
		}
	}, recorder{rate: math.Inf(1), blackouts: new(atomic.Int32)}.install)
}

func TestAControllerIsToldOfABlackoutOnAnyPath(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, 400 * time.Millisecond} {
		r := recorder{rate: 1e9, blackouts: new(atomic.Int32)}
		simulate(t, "udp", missivetest.Link{Delay: delay}, func(p *pair) {
			p.transfer(1)
			p.net.Partition(p.aliceHost, p.bobHost)
			p.send(numbered(1, 0))
			time.Sleep(16 * time.Second)
			if n := r.blackouts.Load(); n != 1 {
				p.Errorf("%d blackouts at %v each way", n, delay)
			}
		}, r.install)
	}
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(b []byte) (int, error) {
	c.Add(int64(len(b)))
	return len(b), nil
}

// A receiver sizes its window by the least round trip, which must not be the old route's.
func TestTheFlowControlWindowGrowsWithANewRoute(t *testing.T) {
	near := missivetest.Link{Delay: time.Millisecond, BitsPerSecond: 50e6}
	far := missivetest.Link{Delay: 100 * time.Millisecond, BitsPerSecond: 50e6}
	simulate(t, "udp", near, func(p *pair) {
		var received byteCounter
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := io.Copy(&received, s)
			return err
		})
		s, err := p.alice.OpenStream(p.ctx, p.to, proto)
		must(p, err)
		defer p.aliceHost.Kill() // or closing would wait for all that was written
		go func() {
			for chunk := make([]byte, 64<<10); ; {
				if _, err := s.Write(chunk); err != nil {
					return
				}
			}
		}()
		time.Sleep(2 * time.Second)
		p.net.SetLink(p.aliceHost, p.bobHost, far)
		time.Sleep(25 * time.Second)
		received.Store(0)
		time.Sleep(5 * time.Second)
		// The window that it had, 512 KiB, would give 0.42.
		share := float64(received.Load()) * 8 / 5 / float64(far.BitsPerSecond)
		p.Logf("%.2f of the link", share)
		if share < 0.75 {
			p.Errorf("%+v", p.conn())
		}
	})
}
