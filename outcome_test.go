package missive_test

// Every call has one true outcome, and a loss is reported to each call that must report it.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func wantDoubt(t testing.TB, err error, protocol string) {
	t.Helper()
	if doubt, ok := errors.AsType[*missive.DeliveryError](err); !ok || doubt.Protocol != protocol {
		t.Fatalf("want a doubt about %s, got %v", protocol, err)
	}
}

func (p *pair) cut() { p.net.Partition(p.aliceHost, p.bobHost) }

func (p *pair) heal() { p.net.Heal(p.aliceHost, p.bobHost) }

// sendAndRepeat has a fresh node send message n with a deadline, and again if that fails.
// It reports whether it did.
func (p *pair) sendAndRepeat(config missive.Config, n int, deadline time.Duration) (repeated bool) {
	node := newNode(p, config)
	ctx, cancel := context.WithTimeout(p.ctx, deadline)
	defer cancel()
	repeated = node.Send(ctx, p.to, proto, numbered(n, 0)) != nil
	if repeated {
		must(p, node.Send(p.ctx, p.to, proto, numbered(n, 0)))
	}
	must(p, errors.Join(node.Flush(p.ctx), node.Close()))
	return repeated
}

func TestASendThatFailsAsTheHandshakeEndsHasSentNothing(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			p := newPair(t, transport, nil)
			s := collect(p, p.bob, proto)
			const sends = 150
			deadline, repeats := time.Millisecond, 0
			for n := range sends { // the deadline follows the handshake's length
				if p.sendAndRepeat(missive.Config{}, n, deadline) {
					repeats++
					deadline += deadline / 16
				} else {
					deadline -= deadline / 16
				}
			}
			must(p, p.bob.Close())
			if got := slices.Sorted(slices.Values(s.numbers())); !slices.Equal(got, upTo(sends)) || repeats == 0 {
				p.Errorf("%d messages were handled, of %d with %d repeats", len(got), sends, repeats)
			}
		})
	}
}

// With a choice of muxers, the first message leaves a round trip before the dial ends.
var choiceOfMuxers = []missive.Muxer{missive.Yamux, missive.Multigram}

func TestASendThatHasLeftReturnsNilByItsDeadline(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		const sends = 20
		for n := range sends {
			p.sendAndRepeat(missive.Config{Network: p.net.Host(), Muxers: choiceOfMuxers}, n, time.Duration(n)*rtt/5)
		}
		time.Sleep(time.Second)
		s.wantAll(sends)
	})
}

func TestAMessageLostWithItsDialIsInDoubt(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		collect(p, p.bob, proto)
		time.AfterFunc(2*rtt+rtt/4, p.cut)
		ctx, cancel := context.WithTimeout(p.ctx, 3*rtt)
		defer cancel()
		start := time.Now()
		must(p, p.alice.Send(ctx, p.to, proto, numbered(0, 0)))
		if took := time.Since(start); took > 3*rtt {
			p.Errorf("Send took %v", took)
		}
		wantDoubt(p, p.alice.Flush(p.ctx), proto)
		p.heal()
		wantDoubt(p, p.alice.Send(p.ctx, p.to, proto, numbered(1, 0)), proto)
	}, func(alice, _ *missive.Config) { alice.Muxers = choiceOfMuxers })
}

// lose sends a message that never arrives, and waits for its connection to time out.
func (p *pair) lose(data []byte) {
	p.cut()
	p.send(data)
	time.Sleep(time.Minute)
	p.heal()
}

func TestEachCallReportsALossOnce(t *testing.T) {
	flush := func(p *pair) error { return p.alice.Flush(p.ctx) }
	send := func(p *pair) error { return p.alice.Send(p.ctx, p.to, proto, numbered(2, 0)) }
	disconnect := func(p *pair) error { return p.alice.Disconnect(p.bob.ID()) }
	type step struct {
		call    func(*pair) error
		reports bool
	}
	for name, steps := range map[string][]step{
		"Flush, Disconnect, Send": {{flush, true}, {disconnect, false}, {send, true}},
		"Send, Disconnect, Flush": {{send, true}, {disconnect, false}, {flush, true}},
		"Disconnect, Send":        {{disconnect, true}, {send, true}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(p *pair) {
				collect(p, p.bob, proto)
				p.send(numbered(0, 0))
				p.flush()
				p.lose(numbered(1, 0))
				for _, step := range steps {
					if err := step.call(p); step.reports {
						wantDoubt(p, err, proto)
					} else {
						must(p, err)
					}
				}
				must(p, errors.Join(send(p), flush(p))) // and only once
			})
		})
	}
}

func TestDoubtsOutlastTheRoomForThem(t *testing.T) {
	simulate(t, "tcp", missivetest.Link{}, func(p *pair) {
		collect(p, p.bob, proto)
		p.send(numbered(0, 0))
		p.flush()
		p.lose(numbered(1, 0))
		// Each of these is refused, and nobody asks.
		other := newNode(p, missive.Config{Listen: []string{"127.0.0.1:0"}, Network: p.net.Host()})
		to := over("tcp", other.Addr())
		const refused = 17000
		for i := range refused {
			must(p, p.alice.Send(p.ctx, to, fmt.Sprint("/", i), nil))
			if i%500 == 0 {
				time.Sleep(time.Second)
			}
		}
		time.Sleep(time.Second)
		for i := 0; i < refused; i += 100 {
			wantDoubt(p, p.alice.Send(p.ctx, to, fmt.Sprint("/", i), nil), fmt.Sprint("/", i))
		}
		wantDoubt(p, p.alice.Send(p.ctx, p.to, proto, numbered(2, 0)), proto)
		p.send(numbered(2, 0))
		if p.alice.Flush(p.ctx, p.bob.ID()) == nil {
			p.Error("Flush returned nil")
		}
		must(p, p.alice.Flush(p.ctx, p.bob.ID()))
	})
}

func TestALateChannelDoesNotFollowItsSuccessor(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		held := make(chan missivetest.Packet, 100)
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			held <- packet
			return false
		})
		p.send(numbered(0, 0))
		time.Sleep(time.Millisecond)
		wantDoubt(p, p.alice.Disconnect(p.bob.ID()), proto)
		time.Sleep(time.Millisecond)
		p.net.SetFilter(nil)
		wantDoubt(p, p.alice.Send(p.ctx, p.to, proto, numbered(1, 0)), proto)
		p.send(numbered(1, 0))
		p.flush()
		late := <-held
		p.net.Inject(late.From, late.To, late.Data)
		time.Sleep(rtt)
		p.send(numbered(2, 0))
		p.flush()
		time.Sleep(time.Minute)
		if got := s.numbers(); !slices.Equal(got, []int{1, 2}) {
			p.Errorf("got %v", got)
		}
	}, func(alice, _ *missive.Config) { alice.Limits.CloseTimeout = rtt })
}

// The receiver cannot tell this from the above, until it has asked.
func TestASuccessorFollowsAChannelThatOnlyItsSenderGaveUp(t *testing.T) {
	for _, muxer := range []missive.Muxer{missive.Multigram, missive.Yamux, missive.Mplex} {
		muxers := []missive.Muxer{muxer}
		simulate(t, "udp", clean, func(p *pair) {
			s := collect(p, p.bob, proto)
			p.send(numbered(0, 0))
			p.flush()
			p.net.SetFilter(func(missivetest.Packet) bool { return false })
			must(p, p.alice.Disconnect(p.bob.ID()))
			p.to = over("tcp", p.bob.Addr())
			must(p, p.alice.Connect(p.ctx, p.to))
			for n := range 100 {
				p.send(numbered(1+n, 2000))
			}
			p.flush()
			s.wantAll(101)
		}, func(alice, bob *missive.Config) { alice.Muxers, bob.Muxers = muxers, muxers })
	}
}
