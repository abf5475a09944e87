package missive_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

const tick = time.Second / 60

// staleness is what a handler has seen of a flow of state.
type staleness struct {
	ages       []time.Duration // as each handling began, after the flow's first seconds
	sent, last int
	handled    int
}

func (s *staleness) worst() time.Duration { return slices.Max(s.ages) }

func (s *staleness) String() string {
	sorted := slices.Sorted(slices.Values(s.ages))
	return fmt.Sprintf("%d of %d handled, median age %v, worst %v", s.handled, s.sent, sorted[len(sorted)/2], s.worst())
}

// sendState sends size bytes at 60 Hz for 20 s, to a handler that takes handling.
func (p *pair) sendState(size int, handling time.Duration, options ...missive.Option) *staleness {
	const warmUp, length = 5 * time.Second, 20 * time.Second
	var mu sync.Mutex
	s, start := new(staleness), time.Now()
	p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
		mu.Lock()
		s.handled++
		s.last = int(binary.BigEndian.Uint32(m.Data()[8:]))
		if now := time.Since(start); now > warmUp {
			s.ages = append(s.ages, now-time.Duration(binary.BigEndian.Uint64(m.Data())))
		}
		mu.Unlock()
		time.Sleep(handling)
		return nil
	})
	data := make([]byte, size)
	for ; time.Since(start) < length; time.Sleep(tick) {
		s.sent++
		binary.BigEndian.PutUint64(data, uint64(time.Since(start)))
		binary.BigEndian.PutUint32(data[8:], uint32(s.sent))
		p.send(data, options...)
	}
	time.Sleep(time.Minute)
	mu.Lock()
	defer mu.Unlock()
	if len(s.ages) == 0 {
		p.Fatalf("nothing was handled after the first %v", warmUp)
	}
	p.Log(s)
	return s
}

func (p *pair) dropped(reason string) int {
	return int(p.alice.Stats().Drops[reason] + p.bob.Stats().Drops[reason])
}

func onEach(t *testing.T, link missivetest.Link, test func(*pair), adjust ...func(alice, bob *missive.Config)) {
	t.Helper()
	for _, transport := range []string{"udp", "tcp", "quic-v1"} {
		t.Run(transport, func(t *testing.T) { simulate(t, transport, link, test, adjust...) })
	}
}

func TestLatestIsFreshBehindASlowHandler(t *testing.T) {
	for _, size := range []int{100, 20000} {
		onEach(t, clean, func(p *pair) {
			s := p.sendState(size, 2*tick, missive.Latest)
			if s.worst() > clean.Delay+tick+2*tick || s.last != s.sent || s.handled < s.sent*45/100 {
				p.Errorf("%d bytes: %v; the last was %d", size, s, s.last)
			}
			if dropped := p.dropped("superseded"); s.handled+dropped != s.sent {
				p.Errorf("%d bytes: %v, and %d were counted as superseded", size, s, dropped)
			}
		})
	}
}

// narrowLink takes 300 kbit/s, and queues a quarter of a second of that.
var narrowLink = missivetest.Link{Delay: rtt / 2, BitsPerSecond: 300_000, Buffer: 9000}

func TestStateStaysFreshOnASlowLink(t *testing.T) {
	for name, c := range map[string]struct {
		option        missive.Option
		size          int
		limit, onQUIC time.Duration
	}{
		"unreliable":    {missive.Unreliable, 1000, 1400 * time.Millisecond, 1900 * time.Millisecond},
		"latest":        {missive.Latest, 1000, 350 * time.Millisecond, 600 * time.Millisecond},
		"latest, large": {missive.Latest, 8000, 650 * time.Millisecond, 1400 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, narrowLink, func(p *pair) {
				s, limit := p.sendState(c.size, 0, c.option), c.limit
				if strings.HasSuffix(p.Name(), "quic-v1") { // its controller keeps the link's buffer full
					limit = c.onQUIC
				}
				crossing := time.Duration(c.size*8) * time.Second / time.Duration(narrowLink.BitsPerSecond)
				// Nothing replaces the last message, so it also ages while the one before it leaves.
				worst := max(slices.Max(s.ages[:len(s.ages)-1]), s.ages[len(s.ages)-1]-crossing)
				if share := float64(s.handled) * crossing.Seconds() / 20; worst > limit || share < 0.45 {
					p.Errorf("%v, which is %.2f of the link", s, share)
				}
			})
		})
	}
}

func TestALongQueueOfOthersDoesNotThrottleState(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		time.AfterFunc(2*time.Second, func() { p.net.SetDefaultLink(missivetest.Link{Delay: 250 * time.Millisecond}) })
		if s := p.sendState(200, 0, missive.Latest); len(s.ages) < 14*60 {
			p.Error(s)
		}
	})
}

func TestALifetimeRunsOutInTheReceiversQueue(t *testing.T) {
	const lifetime = 100 * time.Millisecond
	for _, options := range [][]missive.Option{{missive.Lifetime(lifetime)}, {missive.Lifetime(lifetime), missive.Unreliable}} {
		onEach(t, clean, func(p *pair) {
			s := p.sendState(100, 33*time.Millisecond, options...)
			if dropped := p.dropped("expired"); s.worst() > clean.Delay+lifetime+5*time.Millisecond || s.handled+dropped != s.sent {
				p.Errorf("%v, and %d expired", s, dropped)
			}
		})
	}
}

func TestALifetimeCountsFromAConnectionsFirstMessages(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			defer time.Sleep(time.Second)
			return s.handle(ctx, m)
		})
		for n := range 10 {
			p.send(numbered(n, 8), missive.Lifetime(500*time.Millisecond))
		}
		time.Sleep(time.Minute)
		if got := s.numbers(); len(got) != 1 {
			p.Errorf("handled %v", got)
		}
	})
}

func TestLatestNeverGoesBack(t *testing.T) {
	link := missivetest.Link{Delay: rtt / 2, Loss: 0.1, Reorder: 0.3, Repeat: 0.1, Seed: 4}
	simulate(t, "udp", link, func(p *pair) {
		s := collect(p, p.bob, proto)
		for n := range 500 {
			p.send(numbered(n, 8+n*7), missive.Latest, missive.Unordered)
			time.Sleep(10 * time.Millisecond)
		}
		p.flush()
		if got := s.numbers(); len(got) < 50 || !slices.IsSorted(got) {
			p.Errorf("handled %v", got)
		}
	})
}

func TestLatestWaitsOneAtATimeForAStoppedLink(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 8), missive.Latest)
		time.Sleep(time.Second)
		p.net.Partition(p.aliceHost, p.bobHost)
		for n := range 2000 {
			p.send(numbered(n+1, 5000), missive.Latest)
			time.Sleep(time.Millisecond)
			if queued := p.alice.Stats().Conns[0].Queued; queued > 2*5200 { // one has begun to leave
				p.Fatalf("%d bytes are queued", queued)
			}
		}
		p.net.Heal(p.aliceHost, p.bobHost)
		time.Sleep(3 * time.Second)
		p.send(numbered(5000, 5000), missive.Latest)
		p.flush()
		time.Sleep(time.Second)
		if got := s.numbers(); len(got) > 4 || got[len(got)-1] != 5000 {
			p.Errorf("handled %v", got)
		}
	})
}

func TestWhatCannotBeLatest(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		_, err := p.alice.Request(p.ctx, p.to, proto, nil, missive.Latest)
		wantText(p, err, "a request cannot be Latest")
		_, err = p.alice.OpenStream(p.ctx, p.to, proto, missive.Latest)
		wantText(p, err, "a stream cannot give up a guarantee")
		wantText(p, p.alice.Send(p.ctx, p.to, proto, nil, missive.Latest, missive.Require(message.Reliable)), "both Latest and reliable")
		err = p.alice.Send(p.ctx, p.to, proto, make([]byte, missive.MaxUnreliableSize+1), missive.Latest)
		if _, ok := errors.AsType[*missive.TooLargeError](err); !ok || missive.Guarantees(missive.Latest).Has(message.Reliable) {
			p.Errorf("Latest is not unreliable: %v", err)
		}
	})
}
