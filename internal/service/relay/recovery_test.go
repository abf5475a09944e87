package relay_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
)

var listeners = map[string]string{
	"udp": "/ip4/0.0.0.0/udp/4001/noise", "tcp": "/ip4/0.0.0.0/tcp/4001", "quic": "/ip4/0.0.0.0/udp/4001/quic-v1",
}

func (w *world) relayAt(listen ...string) *missive.Node {
	return w.node(missive.Config{ServeRelay: &missive.RelayLimits{}, Listen: listen})
}

func (w *world) restart(r *missive.Node, listen string) *missive.Node {
	return w.hosts[r].Node(w, missive.Config{Key: r.Key(), ServeRelay: &missive.RelayLimits{}, Listen: []string{listen}})
}

// wantReserved checks that n announces an address through a relay within a time, and can be reached there.
func (w *world) wantReserved(n *missive.Node, within time.Duration) {
	w.Helper()
	start := time.Now()
	for len(w.circuits(n).Multiaddrs()) == 0 && time.Since(start) < time.Hour {
		time.Sleep(10 * time.Millisecond)
	}
	took := time.Since(start)
	w.Logf("reserved after %v", took)
	if took > within {
		w.Errorf("that is over %v", within)
	}
	w.must(w.echo(w.node(missive.Config{}), w.circuits(n), nil))
}

func TestAReservationComesBackWithItsRelay(t *testing.T) {
	for transport, listen := range listeners {
		for _, away := range []time.Duration{2 * time.Second, 4200 * time.Millisecond, 8 * time.Second} {
			t.Run(fmt.Sprint(transport, " ", away), func(t *testing.T) {
				simulate(t, func(w *world) {
					r := w.relayAt(listen)
					bob := w.behind(r)
					w.must(r.Close())
					time.Sleep(away)
					w.restart(r, listen)
					w.wantReserved(bob, 1300*time.Millisecond) // a second, and the dial's round trips
				})
			})
		}
	}
}

func TestTheFirstRetryIsAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.relay(missive.RelayLimits{})
		bob := w.behind(r)
		time.Sleep(time.Minute)
		w.must(r.Disconnect(bob.ID()))
		time.Sleep(30 * time.Millisecond)
		w.wantReserved(bob, 200*time.Millisecond)
	})
}

func TestAFarRelayGetsTimeToAnswer(t *testing.T) {
	simulate(t, func(w *world) {
		w.net.SetDefaultLink(missivetest.Link{Delay: 400 * time.Millisecond})
		r := w.relayAt(listeners["tcp"])
		bob := w.behind(r)
		time.Sleep(time.Minute)
		w.hosts[r].ResetTCP()
		time.Sleep(time.Millisecond)
		w.wantReserved(bob, 4*time.Second)
	})
}

func TestARelayThatHangsUpIsNotHounded(t *testing.T) {
	simulate(t, func(w *world) {
		var asked atomic.Int32
		w.behind(w.fake(func(r *missive.Node, s *missive.Stream, _ *relay.Hop) {
			asked.Add(1)
			delimited.Write(s, granted(time.Now().Add(time.Hour), nil))
			go r.Disconnect(s.Peer())
		}))
		time.Sleep(time.Minute)
		if n := asked.Load(); n < 10 || n > 120 {
			w.Errorf("it was asked %d times in a minute", n)
		}
	})
}

func TestAReservationFollowsItsHost(t *testing.T) {
	for transport, listen := range listeners {
		t.Run(transport, func(t *testing.T) {
			simulate(t, func(w *world) {
				bob := w.behind(w.relayAt(listen))
				to := w.circuits(bob)
				w.hosts[bob].Move(nil)
				time.Sleep(time.Second)
				ctx, cancel := context.WithTimeout(w.ctx, time.Second)
				defer cancel()
				_, err := w.node(missive.Config{}).Ping(ctx, to)
				w.must(err)
			})
		})
	}
}

func TestAHostThatComesBackReservesAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		bob := w.behind(w.relay(missive.RelayLimits{}))
		w.hosts[bob].SetDown(true)
		time.Sleep(10 * time.Minute)
		w.hosts[bob].SetDown(false)
		w.wantReserved(bob, 300*time.Millisecond)
	})
}

// wantThrough checks that n's addresses through a relay are all of the relay's own, and no others.
func (w *world) wantThrough(n *missive.Node, r missive.Addr) {
	w.Helper()
	want := strings.ReplaceAll(r.String(), r.ID().String(), r.ID().String()+"/p2p-circuit/p2p/"+n.ID().String())
	if got := w.circuits(n).String(); got != want {
		w.Fatalf("it announces %s, not %s", got, want)
	}
}

func TestAStaleAddressOfARelayIsReplaced(t *testing.T) {
	t.Run("by a caller", func(t *testing.T) {
		simulate(t, func(w *world) {
			r := w.relay(missive.RelayLimits{})
			bob := w.behind(r)
			other := missive.AddrOf(r.ID(), r.Addr().Multiaddrs()[1])
			w.must(bob.Reserve(w.ctx, other))
			w.wantThrough(bob, other)
		})
	})
	t.Run("when it is found elsewhere", func(t *testing.T) {
		simulate(t, func(w *world) {
			r := w.relayAt(listeners["tcp"])
			var found atomic.Pointer[missive.Node]
			bob := w.node(missive.Config{FindPeer: func(context.Context, peer.ID) ([]ma.Multiaddr, error) {
				return found.Load().Addr().Multiaddrs(), nil
			}})
			found.Store(r)
			w.must(bob.Reserve(w.ctx, r.Addr()))
			for _, listen := range []string{"/ip4/0.0.0.0/tcp/4002", listeners["tcp"]} {
				w.must(found.Load().Close())
				found.Store(w.restart(r, listen))
				time.Sleep(2 * time.Second)
				w.wantThrough(bob, found.Load().Addr())
			}
		})
	})
	t.Run("when it moves while connected", func(t *testing.T) {
		simulate(t, func(w *world) {
			r := w.relay(missive.RelayLimits{})
			bob := w.behind(r)
			w.hosts[r].Move(nil)
			time.Sleep(time.Minute)
			w.wantThrough(bob, r.Addr())
			w.wantReserved(bob, 0)
		})
	})
}
