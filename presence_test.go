package missive_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A story is what a node's Presence has told.
type story struct {
	mu     sync.Mutex
	events []missive.Event
}

func follow(ctx context.Context, n *missive.Node) *story {
	s, events := new(story), n.Presence(ctx)
	go func() {
		for e := range events {
			s.mu.Lock()
			s.events = append(s.events, e)
			s.mu.Unlock()
		}
	}()
	return s
}

// want returns the last event's error.
func (s *story) want(t testing.TB, kinds string) error {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	var err error
	for _, e := range s.events {
		got, err = append(got, e.Kind.String()), e.Err
	}
	if strings.Join(got, " ") != kinds {
		t.Fatalf("want %q, got %v", kinds, s.events)
	}
	return err
}

func (p *pair) ping(n *missive.Node) {
	p.Helper()
	_, err := n.Ping(p.ctx, p.to)
	must(p, err)
}

func TestAPlayerWhoCrashesAndRejoinsNeverLeaves(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		seen, scores := follow(p.ctx, p.bob), missive.NewRoster[int](p.bob, nil, nil)
		p.ping(p.alice)
		scores.Update(p.alice.ID(), func(score *int) { *score = 7 })
		p.aliceHost.Kill()
		again := p.aliceHost.Node(p, missive.Config{Key: p.alice.Key()})
		p.ping(again)
		time.Sleep(time.Minute)
		_ = seen.want(p, "joined")
		if score, here := scores.Get(again.ID()); !here || score != 7 || len(p.bob.Peers()) != 1 {
			p.Fatalf("score %d, with peers %v", score, p.bob.Peers())
		}
		must(p, again.Close())
		time.Sleep(time.Second)
		wantIs(p, seen.want(p, "joined left"), missive.ErrPeerClosed)
		if _, here := scores.Get(again.ID()); here || scores.Update(again.ID(), func(*int) {}) || len(p.bob.Peers()) > 0 {
			p.Error("the peer is still here")
		}
	})
}

func TestAPeerWhoMovesStays(t *testing.T) {
	simulate(t, "", clean, func(p *pair) {
		p.to = p.bob.Addr()
		p.bob.Handle("/echo", echo)
		p.ask()
		seen := follow(p.ctx, p.bob) // it is told of those who are here
		p.bobHost.BlockUDP(true)
		p.ask()
		p.awaitPath("tcp")
		_ = seen.want(p, "joined")
	})
}

func TestAPeerLeavesAfterItsLastMessages(t *testing.T) {
	onBoth(t, func(p *pair) {
		saved := make(chan int, 1)
		counts := missive.NewRoster(p.bob, func(missive.Visitor) int { return 100 }, func(_ peer.ID, count int) { saved <- count })
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error {
			time.Sleep(100 * time.Millisecond)
			counts.Update(m.Peer(), func(count *int) { *count++ })
			return nil
		})
		for range 10 {
			p.send(nil)
		}
		must(p, p.alice.Close())
		if count := <-saved; count != 110 {
			p.Errorf("it left with %d", count)
		}
	})
}

func TestAStuckHandlerDoesNotKeepAPeer(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		seen := follow(p.ctx, p.bob)
		_, resume := stall(p, p.bob)
		defer resume()
		p.send(numbered(0, 8))
		must(p, p.alice.Close())
		time.Sleep(6 * time.Second)
		_ = seen.want(p, "joined left")
	})
}

func TestAClosingNodeSeesEverybodyLeave(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		seen, saved := follow(p.ctx, p.bob), false
		p.ping(p.alice)
		missive.NewRoster(p.bob, nil, func(peer.ID, int) {
			time.Sleep(time.Second)
			saved = true
		})
		must(p, p.bob.Close())
		wantIs(p, seen.want(p, "joined left"), missive.ErrClosed)
		if !saved {
			p.Error("Close did not wait for the roster")
		}
	})
}

func TestASlowFollowerStillKnowsWhoIsHere(t *testing.T) {
	simulate(t, "tcp", missivetest.Link{Delay: time.Millisecond}, func(p *pair) {
		ctx, cancel := context.WithTimeout(p.ctx, 10*time.Minute)
		defer cancel()
		events := p.bob.Presence(ctx)
		for range 700 {
			p.ping(p.alice)
			must(p, p.alice.Disconnect(p.bob.ID()))
			time.Sleep(10 * time.Millisecond)
		}
		p.ping(p.alice)
		here, count := false, 0
		time.AfterFunc(time.Second, cancel)
		for e := range events {
			if here == (e.Kind == missive.Joined) {
				p.Fatalf("event %d is %v", count, e.Kind)
			}
			here = !here
			count++
		}
		if skipped := p.dropped("event_queue"); !here || count > 1030 || count+2*skipped != 1401 {
			p.Errorf("%d events, and %d visits left out", count, skipped)
		}
	})
}

func (p *pair) stay(n *missive.Node) <-chan error {
	result := make(chan error, 1)
	go func() { result <- n.StayConnected(p.ctx, p.to) }()
	return result
}

func TestAClientWhoOnlyReceivesComesBack(t *testing.T) {
	for _, how := range []string{"closed", "killed"} {
		t.Run(how, func(t *testing.T) {
			onEach(t, clean, func(p *pair) {
				s, seen := collect(p, p.alice, proto), follow(p.ctx, p.alice)
				result := p.stay(p.alice)
				time.Sleep(time.Second)
				if how == "closed" {
					must(p, p.bob.Close())
				}
				p.bobHost.Kill()
				time.Sleep(time.Minute)
				bob := p.bobHost.Node(p, missive.Config{Key: p.bob.Key(), Listen: []string{p.to.Multiaddrs()[0].String()}})
				time.Sleep(15 * time.Second)
				if missed := bob.SendAll([]peer.ID{p.alice.ID()}, proto, numbered(0, 8)); missed != nil {
					p.Fatal(missed)
				}
				s.wantAll(1)
				_ = seen.want(p, "joined left joined")
				must(p, p.alice.Close())
				wantIs(p, <-result, missive.ErrClosed)
			})
		})
	}
}

func TestAClientStaysThoughIdleBehindANAT(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		client := p.net.NAT(missivetest.Symmetric).Host().Node(p, missive.Config{}) // it listens, so it would hang up
		s, seen := collect(p, client, proto), follow(p.ctx, p.bob)
		ctx, cancel := context.WithTimeout(p.ctx, 20*time.Minute)
		defer cancel()
		time.AfterFunc(19*time.Minute, func() { p.bob.SendAll(p.bob.Peers(), proto, numbered(0, 8)) })
		wantIs(p, client.StayConnected(ctx, p.to), context.DeadlineExceeded)
		s.wantAll(1)
		_ = seen.want(p, "joined")
		time.Sleep(5 * time.Minute)
		_ = seen.want(p, "joined left")
	})
}

func TestStayConnectedBacksOff(t *testing.T) {
	var dials []time.Time
	simulate(t, "udp", clean, func(p *pair) {
		events := p.bob.Presence(p.ctx)
		p.stay(p.alice)
		for e := range events { // a server that hangs up at once
			if e.Kind == missive.Joined && len(dials) < 12 {
				dials = append(dials, time.Now())
				must(p, p.bob.Disconnect(e.Peer))
			} else if e.Kind == missive.Joined {
				break
			}
		}
		if first, last := dials[1].Sub(dials[0]), dials[11].Sub(dials[10]); first > 300*time.Millisecond || last < 5*time.Second || last > 11*time.Second {
			p.Errorf("the first pause was %v, and the last %v", first, last)
		}
	})
}

func TestStayConnectedGivesUpWhenItIsOfNoUse(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		wantIs(p, <-p.stay(p.alice), missive.ErrNotAdmitted)
		wantIs(p, p.alice.StayConnected(p.ctx, missive.AddrOf(p.alice.ID(), p.to.Multiaddrs()...)), missive.ErrWrongPeer)
		wantIs(p, p.bob.StayConnected(p.ctx, missive.AddrOf(p.alice.ID())), missive.ErrNoAddress)
		wantText(p, p.bob.StayConnected(p.ctx, missive.Addr{}), "names no peer")
	}, func(_, bob *missive.Config) { bob.Admit = missive.AllowOnly() })
}

func wantKick(t testing.TB, err error, reason string) {
	t.Helper()
	if kick, ok := errors.AsType[*missive.KickError](err); !ok || kick.Reason != reason || !errors.Is(err, missive.ErrPeerClosed) {
		t.Fatalf("want a kick for %q, got %v", reason, err)
	}
}

func TestAKickedPeerIsToldWhy(t *testing.T) {
	for seed := range uint64(4) {
		onEach(t, missivetest.Link{Delay: rtt / 2, Loss: 0.05 * float64(seed), Seed: seed}, func(p *pair) {
			atBob, atAlice := follow(p.ctx, p.bob), follow(p.ctx, p.alice)
			p.bob.Handle("/wait", func(ctx context.Context, m *missive.Message) error {
				time.Sleep(time.Second)
				_ = instantly(p, func() error { return p.bob.Kick(m.Peer(), "cheating") })
				if ctx.Err() == nil || len(p.bob.Peers()) > 0 {
					p.Error("the peer is still served")
				}
				return nil
			})
			result := p.stay(p.alice)
			_, err := p.alice.Request(p.ctx, p.to, "/wait", nil)
			wantKick(p, err, "cheating")
			wantKick(p, <-result, "cheating")
			wantKick(p, atAlice.want(p, "joined left"), "cheating")
			wantText(p, atBob.want(p, "joined left"), "kicked: cheating")
			p.ping(p.alice) // a kick is no ban
		})
	}
}

func TestAStoppedPeerIsKickedAtOnceAndToldLater(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		collect(p, p.alice, proto)
		seen, result := follow(p.ctx, p.bob), p.stay(p.alice)
		time.Sleep(time.Second)
		p.net.Partition(p.aliceHost, p.bobHost)
		for n := 0; p.bob.SendAll(p.bob.Peers(), proto, numbered(n, 1000)) == nil; n++ {
			time.Sleep(time.Millisecond)
		}
		err := instantly(p, func() error { return p.bob.Kick(p.alice.ID(), "too slow") })
		if _, ok := errors.AsType[*missive.DeliveryError](err); !ok {
			p.Errorf("Kick reported %v", err)
		}
		_ = seen.want(p, "joined left")
		time.Sleep(5 * time.Second)
		p.net.Heal(p.aliceHost, p.bobHost)
		wantKick(p, <-result, "too slow")
	})
}

func TestAKickOutlivesTheClose(t *testing.T) {
	onEach(t, clean, func(p *pair) {
		result := p.stay(p.alice)
		time.Sleep(time.Second)
		reason := "\x1b[2J" + strings.Repeat("é", 5000)
		must(p, errors.Join(p.bob.Kick(p.alice.ID(), reason), p.bob.Close()))
		err := <-result
		wantKick(p, err, reason[:256])
		if text := fmt.Sprint(err); slices.Contains([]byte(text), 0x1b) {
			p.Errorf("the reason is not text: %q", text)
		}
	})
}

func TestADeadPeerLeavesTimeForTheRoster(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		saved := false
		missive.NewRoster(p.bob, nil, func(peer.ID, int) {
			time.Sleep(100 * time.Millisecond)
			saved = true
		})
		missive.NewRoster(p.bob, nil, func(peer.ID, int) { <-p.ctx.Done() })
		p.ping(p.alice)
		p.aliceHost.Kill()
		p.bob.SendAll(p.bob.Peers(), proto, nil)
		wantText(p, p.bob.Close(), "still running for 1 peers")
		if !saved {
			p.Error("Close did not wait for the roster")
		}
	})
}

func TestASingleStreamIsPresentAndCanBeKicked(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		seen, roster := follow(p.ctx, p.bob), missive.NewRoster[int](p.bob, nil, nil)
		p.bob.HandleStream(proto, func(ctx context.Context, s *missive.Stream) error {
			if _, here := roster.Get(s.Peer()); !here || len(p.bob.Peers()) > 0 {
				p.Errorf("in the roster: %v, with peers %v", here, p.bob.Peers())
			}
			<-ctx.Done()
			return nil
		})
		s, err := p.alice.OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: proto})
		must(p, err)
		defer s.Close()
		time.Sleep(time.Second)
		must(p, p.bob.Kick(p.alice.ID(), "bye"))
		_ = seen.want(p, "joined left")
		_, err = s.Read(make([]byte, 1))
		wantIs(p, err, missive.ErrReset)
	})
}

func TestAKickedPeersStreamsAreNotAccepted(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		l := p.bob.Listener(proto)
		_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: proto, Payload: []byte("whole"), OneWay: true}})
		must(p, err)
		time.Sleep(time.Second)
		must(p, p.bob.Kick(p.alice.ID(), "bye"))
		time.Sleep(time.Second)
		time.AfterFunc(time.Second, func() { l.Close() })
		if _, err := l.Accept(); err == nil {
			p.Error("it was accepted")
		}
	})
}
