package pace_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/examples/internal/pace"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

func Example() {
	layers := []route.Layer{pace.Layer{PerRoundTrip: 10}}
	bob, err := missive.New(missive.Config{Listen: []string{"/ip4/127.0.0.1/udp/0"}, Layers: layers})
	if err != nil {
		log.Fatal(err)
	}
	alice, err := missive.New(missive.Config{Layers: layers})
	if err != nil {
		log.Fatal(err)
	}
	bob.Handle("/frames/1", func(context.Context, *missive.Message) error { return nil })

	ctx := context.Background()
	err = alice.Send(ctx, bob.Addr(), "/frames/1", []byte("frame"), missive.Require(pace.Paced))
	fmt.Println(alice.Route(ctx, bob.Addr(), missive.Require(pace.Paced)))
	fmt.Println(err, alice.Close(), bob.Close())
	// Output:
	// udp > noise > path > multiselect > multigram > retransmit > order > credit > pack > pace <nil>
	// <nil> <nil> <nil>
}

const (
	rtt          = 40 * time.Millisecond
	perRoundTrip = 10
	interval     = rtt / perRoundTrip
)

// A pair is two connected nodes in virtual time, and when each message reached the second.
type pair struct {
	*testing.T
	network    *missivetest.Network
	alice, bob *missive.Node
	mu         sync.Mutex
	arrivals   []time.Time
}

func onBoth(t *testing.T, test func(*pair)) {
	for _, listen := range []string{"/ip4/127.0.0.1/udp/0", "/ip4/127.0.0.1/tcp/0"} {
		t.Run(strings.Split(listen, "/")[3], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				layers := []route.Layer{pace.Layer{PerRoundTrip: perRoundTrip}}
				p := &pair{T: t, network: missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})}
				p.alice = p.network.Host().Node(t, missive.Config{Layers: layers})
				p.bob = p.network.Host().Node(t, missive.Config{Listen: []string{listen}, Layers: layers})
				p.bob.Handle("/p", func(context.Context, *missive.Message) error {
					p.mu.Lock()
					defer p.mu.Unlock()
					p.arrivals = append(p.arrivals, time.Now())
					return nil
				})
				_, err := p.alice.OpenChannel(t.Context(), p.bob.Addr(), "/p", missive.Require(pace.Paced))
				p.must(err) // and so both ends measure the round trip
				time.Sleep(time.Second)
				test(p)
			})
		})
	}
}

func (p *pair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pair) send(count int, options ...missive.Option) {
	p.Helper()
	for range count {
		p.must(p.alice.Send(p.Context(), p.bob.Addr(), "/p", []byte("frame"), append(options, missive.Require(pace.Paced))...))
	}
}

// gaps waits for what was sent, and returns the times between its arrivals, shortest first.
func (p *pair) gaps() (gaps []time.Duration) {
	time.Sleep(time.Second)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 1; i < len(p.arrivals); i++ {
		gaps = append(gaps, p.arrivals[i].Sub(p.arrivals[i-1]))
	}
	slices.Sort(gaps)
	return gaps
}

func TestABurstIsSpreadOutAndItsSenderWaits(t *testing.T) {
	onBoth(t, func(p *pair) {
		start := time.Now()
		p.send(50)
		if took := time.Since(start); took < (50-perRoundTrip-1)*interval {
			p.Errorf("Send queued it all in %v", took)
		}
		if gaps := p.gaps(); len(gaps) != 49 || gaps[0] < interval || gaps[48] > interval*5/4 {
			p.Errorf("gaps: %v", gaps)
		}
	})
}

func TestFlushWaitsForWhatIsQueued(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.send(perRoundTrip)
		p.must(p.alice.Flush(p.Context()))
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.arrivals) != perRoundTrip {
			p.Errorf("Flush returned when %d had arrived", len(p.arrivals))
		}
	})
}

func TestAMessageThatExpiresInTheQueueIsReported(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.send(perRoundTrip, missive.Lifetime(interval*5/2))
		if err := p.alice.Flush(p.Context()); !errors.Is(err, missive.ErrExpired) {
			p.Errorf("Flush: %v", err)
		}
		if arrived := len(p.gaps()) + 1; arrived != 3 {
			p.Errorf("%d arrived, and 3 were due in their lifetime", arrived)
		}
	})
}

func TestUnreliableMessagesAreSpreadOutAfterJitter(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.network.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Jitter: 3 * interval, Seed: 1})
		p.send(30, missive.Unreliable)
		if gaps := p.gaps(); len(gaps) != 29 || gaps[0] < interval {
			p.Errorf("gaps: %v", gaps)
		}
	})
}

func TestALayerWithNoRateIsRefused(t *testing.T) {
	if _, err := (pace.Layer{}).Open(nil); err == nil {
		t.Error("it opened")
	}
}
