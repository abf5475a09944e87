package missive_test

// Faults of paths that meet each other, or a handshake. The random test finds such cases.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

// The move gives them a new channel, which has other layers.
func TestRedundantMessagesKeepTheirOrderOnMovingToUDP(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		var running, handled atomic.Int32
		p.bob.Handle(proto, func(context.Context, *missive.Message) error {
			if running.Add(1) > 1 {
				t.Error("a message has overtaken the one before")
			}
			time.Sleep(10 * time.Second)
			running.Add(-1)
			handled.Add(1)
			return nil
		})
		p.bobHost.BlockUDP(true)
		p.send(nil, missive.Redundant)
		p.bobHost.BlockUDP(false)
		p.awaitPath("udp")
		p.send(nil, missive.Redundant)
		time.Sleep(21 * time.Second)
		if handled.Load() != 2 {
			t.Errorf("%d were handled", handled.Load())
		}
	})
}

// A circuit is dialled on the session to the relay, which only then turns out to be lost.
func TestARelaysRestartIsNotTakenForThePeers(t *testing.T) {
	behindNATs(t, missive.RelayLimits{}, func(n *natted) {
		n.ask()
		time.Sleep(15 * time.Second) // the first circuit is closed
		n.wantPath("udp", "direct")
		n.relayHost.Kill()
		n.blocked.Store(true)
		answered := make(chan error)
		go func() {
			_, err := n.alice.Request(n.ctx, n.to, "/echo", nil)
			answered <- err
		}()
		time.Sleep(2 * time.Second)
		newNode(n, n.config)
		must(n, <-answered)
	})
}

// The dialer learns the session's id from the response, which is held up.
func TestAListenerDialsBackBeforeItsResponseHasArrived(t *testing.T) {
	among(t, clean, []string{"quic"}, func(p *pair) {
		start := time.Now()
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			return packet.From.Addr() != p.bobHost.IP() || time.Since(start) < rtt || time.Since(start) > 5*time.Second
		})
		p.ask()
	}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn["tcp"]} })
}

func TestDialsThatCrossOutlastAnOutage(t *testing.T) {
	for transport := range listenOn {
		t.Run(transport, func(t *testing.T) {
			for cutAt := rtt / 4; cutAt < 5*rtt; cutAt += rtt / 2 {
				among(t, clean, []string{transport}, func(p *pair) {
					p.alice.Handle("/echo", echo)
					var callers sync.WaitGroup
					for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
						callers.Go(func() {
							if _, err := from.Request(p.ctx, to.Addr(), "/echo", nil); err != nil {
								t.Errorf("cut at %v: %v", cutAt, err)
							}
						})
					}
					time.Sleep(cutAt)
					p.net.Partition(p.aliceHost, p.bobHost)
					time.Sleep(3 * time.Second)
					p.net.Heal(p.aliceHost, p.bobHost)
					callers.Wait()
				}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn[transport]} })
			}
		})
	}
}

// One of the two sessions is retired, and the next request of its lane takes the other.
func TestARunningRequestOutlastsItsChannelsSuccessor(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		among(t, clean, []string{transport}, func(p *pair) {
			var callers sync.WaitGroup
			for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
				to.Handle(proto, func(ctx context.Context, _ *missive.Message) error {
					time.Sleep(2 * time.Second)
					return ctx.Err()
				})
				for i := range 5 {
					callers.Go(func() {
						time.Sleep(time.Duration(i) * 200 * time.Millisecond)
						if _, err := from.Request(p.ctx, to.Addr(), proto, nil); err != nil {
							t.Errorf("over %s, request %d: %v", transport, i, err)
						}
					})
				}
			}
			callers.Wait()
			time.Sleep(time.Second)
			if conns := p.alice.Stats().Conns; len(conns) != 1 {
				t.Errorf("over %s, the retired session has not ended: %+v", transport, conns)
			}
		}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn[transport]} })
	}
}

// The first path dies in its handshake. The session begins on the second, whose response is
// overtaken by that of a third.
func TestTheResponseThatBeginsASessionMayComeLast(t *testing.T) {
	var admitted atomic.Int32
	var onAdmit func(n int32)
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		start := time.Now()
		p.net.SetFilter(func(missivetest.Packet) bool { return time.Since(start) < rtt })
		// Only what is sent meanwhile is slow.
		onAdmit = func(n int32) {
			if n == 1 {
				p.net.SetOneWayLink(p.bobHost, p.aliceHost, missivetest.Link{Delay: 4 * time.Second})
				time.AfterFunc(time.Millisecond, func() { p.net.SetOneWayLink(p.bobHost, p.aliceHost, clean) })
			}
		}
		alices, bobs, err := p.bindingsAfter(15 * time.Second)
		must(p, err)
		if admitted.Load() < 2 || !slices.Equal(bobs, alices) {
			t.Errorf("after %d requests alice's binding is %x, and bob's %x", admitted.Load(), alices, bobs)
		}
	}, func(_, bob *missive.Config) {
		bob.Admit = func(peer.ID) error {
			onAdmit(admitted.Add(1))
			return nil
		}
	})
}

// It could otherwise give two sessions one channel binding.
func TestAListenerCannotChooseTheSessionsBinding(t *testing.T) {
	simulate(t, "", clean, func(p *pair) {
		to, accept := p.scriptListens()
		failed := make(chan error)
		go func() {
			_, err := p.alice.Request(p.ctx, to, proto, nil)
			failed <- err
		}()
		first := accept()
		readMessage(first, new(pb.ConnectionRequest))
		first.conn.Close()
		second := accept()
		request := readMessage(second, new(pb.ConnectionRequest))
		second.write(delimited(encoded(&pb.ConnectionResponse{
			Status: pb.ConnectionResponse_OK.Enum(), Muxer: request.GetSupportedMuxers()[0], Features: request.Features,
			Instance: request.BeginsAt, Session: request.Resumes, BeganOn: make([]byte, 32),
		})))
		if err := <-failed; !errors.Is(err, route.ErrMalformed) || !strings.Contains(err.Error(), "cannot have begun") {
			t.Errorf("got %v", err)
		}
	})
}

// It still takes the overflow of the new one.
func TestTheFormerPathMayDieJustAfterAMove(t *testing.T) {
	eachWay(t, func(t *testing.T, writer func(*pair) *missive.Node) {
		among(t, missivetest.Link{Delay: rtt / 2, BitsPerSecond: 20e6}, []string{"tcp", "udp"}, func(p *pair) {
			p.bobHost.BlockUDP(true)
			f := p.startFlow(writer(p))
			time.Sleep(2 * time.Second)
			p.bobHost.BlockUDP(false)
			p.awaitPath("udp")
			p.wantSilence(time.Second, f.silenceDuring(5*time.Second, func() { p.bobHost.BlockTCP(true) }))
		})
	})
}

// The spare leads to the process that has gone, and has yet to show whether it is only slow.
func TestARestartIsNoticedThoughTheSpareIsSilent(t *testing.T) {
	for asks := 100; asks < 105; asks++ { // for the restart to fall anywhere between two reviews
		among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
			for range asks {
				p.ask()
			}
			p.bobHost.Kill()
			newNode(p, missive.Config{Network: p.bobHost, Key: p.bob.Key(), Listen: []string{listenOn["udp"]}})
			start := time.Now()
			_, err := p.alice.Request(p.ctx, p.to, "/echo", make([]byte, 2000))
			wantIs(p, err, missive.ErrPeerClosed)
			if took := time.Since(start); took > 3*time.Second {
				t.Errorf("it took %v", took)
			}
		})
	}
}

// UDP has been dark for a while, and TCP works. Then TCP is reset, and is away for 9 s.
func TestAnOutageIsNotCountedFromAnOldFailure(t *testing.T) {
	for _, first := range []string{"udp", "quic"} {
		for _, after := range []time.Duration{5 * time.Second, 15 * time.Second, 18 * time.Second, 25 * time.Second} {
			t.Run(fmt.Sprint(first, after), func(t *testing.T) {
				among(t, clean, []string{first, "tcp"}, func(p *pair) {
					for range 100 {
						p.ask()
					}
					p.bobHost.BlockUDP(true)
					for start := time.Now(); time.Since(start) < after; {
						p.ask()
					}
					start := time.Now()
					p.bobHost.ResetTCP()
					time.Sleep(rtt/2 + time.Millisecond)
					p.bobHost.BlockTCP(true)
					heal := time.AfterFunc(9*time.Second, func() { p.bobHost.BlockTCP(false) })
					defer heal.Stop()
					if _, err := p.alice.Request(p.ctx, p.to, "/echo", nil); err != nil {
						t.Errorf("%v into the outage: %v", time.Since(start), err)
					}
				})
			})
		}
	}
}

// The first path dies in its handshake, and the session begins on the second. What bob sends
// there is lost for a while, so he dials back.
func TestADialBackMayOvertakeTheResponseThatBeginsASession(t *testing.T) {
	for _, lostFor := range []time.Duration{1900 * time.Millisecond, 4 * time.Second, time.Hour} {
		t.Run(fmt.Sprint(lostFor), func(t *testing.T) {
			var admitted atomic.Int32
			var onAdmit func(n int32)
			among(t, clean, []string{"udp", "quic"}, func(p *pair) {
				start := time.Now()
				var begun atomic.Int64
				p.alice.Handle("/echo", echo)
				p.net.SetFilter(func(k missivetest.Packet) bool {
					if at := time.Duration(begun.Load()); at > 0 && time.Since(start) < at+lostFor && k.From.Addr() == p.bobHost.IP() && k.To.Port() != 5001 {
						return false
					}
					return k.To.Port() != 4001 && k.From.Port() != 4001 || time.Since(start) < rtt
				})
				onAdmit = func(n int32) {
					if n == 1 {
						begun.Store(int64(time.Since(start)))
						time.AfterFunc(time.Millisecond, func() {
							if _, err := p.bob.Request(p.ctx, p.alice.Addr(), "/echo", nil); err != nil {
								t.Errorf("bob's request, at %v: %v", time.Since(start), err)
							}
						})
					}
				}
				alices, bobs, err := p.bindingsAfter(15 * time.Second)
				if err != nil || !slices.Equal(bobs, alices) {
					t.Errorf("at %v: %v; alice's binding is %x, and bob's %x", time.Since(start), err, alices, bobs)
				}
				time.Sleep(20 * time.Second)
			}, func(alice, bob *missive.Config) {
				alice.Listen = []string{"/ip4/0.0.0.0/tcp/5001"}
				bob.Admit = func(peer.ID) error {
					onAdmit(admitted.Add(1))
					return nil
				}
			})
		})
	}
}

// Handlers call back twice, at Limits.Requests, while the first requests run on a retired session.
func TestADeadlockAcrossASuccessorIsBroken(t *testing.T) {
	for _, cross := range []bool{false, true} {
		t.Run(fmt.Sprint("crossing ", cross), func(t *testing.T) {
			among(t, clean, []string{"udp"}, func(p *pair) {
				ctx, cancel := context.WithTimeout(p.ctx, 5*time.Minute)
				defer cancel()
				if !cross {
					p.ask()
				}
				start := time.Now()
				var callers sync.WaitGroup
				for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
					to.Handle("/bounce", func(ctx context.Context, _ *missive.Message) error {
						_, err := to.Request(ctx, from.Addr(), proto, []byte{0})
						return err
					})
					to.Handle(proto, func(ctx context.Context, m *missive.Message) error {
						if m.Data()[0] == 0 {
							return nil
						}
						time.Sleep(time.Second)
						_, err := to.Request(ctx, from.Addr(), "/bounce", nil)
						return err
					})
					for range 4 {
						callers.Go(func() {
							_, err := from.Request(ctx, to.Addr(), proto, []byte{1})
							if took := time.Since(start); took > 20*time.Second {
								t.Errorf("it took %v to return %v", took, err)
							}
						})
					}
				}
				callers.Wait()
			}, func(alice, bob *missive.Config) {
				alice.Listen = []string{listenOn["udp"]}
				alice.Limits.Requests, bob.Limits.Requests = 2, 2
			})
		})
	}
}
