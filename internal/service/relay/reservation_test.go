package relay_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
)

// Only the difference between the two clocks shows, so this is either end's error.
func TestAReservationHoldsWhenAClockIsWrong(t *testing.T) {
	for _, life := range []time.Duration{time.Hour, 10 * time.Minute} {
		for _, skew := range []time.Duration{2 * time.Hour, -2 * time.Hour, -time.Hour, -30 * 365 * 24 * time.Hour} {
			t.Run(fmt.Sprint(life, " off by ", skew), func(t *testing.T) {
				simulate(t, func(w *world) {
					asked := make(chan time.Time, 100)
					r := w.fake(func(_ *missive.Node, s *missive.Stream, _ *relay.Hop) {
						asked <- time.Now()
						delimited.Write(s, granted(time.Now().Add(skew+life), nil))
					})
					bob := w.behind(r)
					last := <-asked
					for range 3 {
						next := <-asked
						if gap := next.Sub(last); gap >= life || gap < time.Minute {
							w.Fatalf("it was renewed after %v", gap)
						}
						last = next
					}
					if len(w.circuits(bob).Multiaddrs()) == 0 {
						w.Error("it is not announced")
					}
				})
			})
		}
	}
}

// reserve asks once, and does not renew.
func (w *world) reserve(n, r *missive.Node) *relay.Hop {
	w.Helper()
	s, err := n.OpenStream(w.ctx, r.Addr(), wire.RelayHop)
	w.must(err)
	defer s.Close()
	answer := new(relay.Hop)
	w.must(delimited.Write(s, &relay.Hop{Type: relay.Hop_RESERVE.Enum()}))
	w.must(delimited.Read(s, answer))
	return answer
}

// The announced addresses are only listed: the relay is dialled at its listener's.
func TestAPublicRelayListsOnlyPublicAddresses(t *testing.T) {
	private := []string{"/ip4/127.0.0.1/tcp/1", "/ip4/192.168.1.2/tcp/1", "/ip6/fd00::1/tcp/1"}
	public := []string{"/ip4/1.2.3.4/tcp/1", "/dns4/relay.example.com/tcp/1"}
	for name, c := range map[string]struct{ announced, want []string }{
		"public":               {slices.Concat(private, public), public},
		"behind many private":  {slices.Concat(slices.Repeat(private, 6), public), public},
		"on a private network": {private, private},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				r := w.node(missive.Config{ServeRelay: &missive.RelayLimits{}, Listen: []string{"127.0.0.1:4001"}, Announce: c.announced})
				bob := w.node(missive.Config{})
				w.must(bob.Connect(w.ctx, missive.AddrOf(r.ID(), ma.StringCast(fmt.Sprintf("/ip4/%v/tcp/4001", w.hosts[r].IP())))))
				var got []string
				for _, raw := range w.reserve(bob, r).GetReservation().GetAddrs() {
					got = append(got, strings.TrimSuffix(ma.Cast(raw).String(), "/p2p/"+r.ID().String()))
				}
				if !slices.Equal(got, c.want) {
					w.Errorf("it lists %v", got)
				}
			})
		})
	}
}

func TestAReservationEndsWithItsConnection(t *testing.T) {
	for name, crowded := range map[string]bool{"with room": false, "with none": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				r, bob := w.relay(missive.RelayLimits{Reservations: 1}), w.node(missive.Config{})
				w.reserve(bob, r)
				w.must(bob.Disconnect(r.ID()))
				time.Sleep(time.Second)
				if crowded {
					w.behind(r)
				}
				w.must(bob.Connect(w.ctx, r.Addr()))
				w.want(w.echo(w.node(missive.Config{}), through(r, bob.ID()), nil), nil, "no reservation")
			})
		})
	}
}

// Bob has a second connection, from a source that has had its share.
func TestARefusedRenewalLeavesTheReservation(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.relay(missive.RelayLimits{ReservationsPerSource: 1})
		bob, carol := w.node(missive.Config{}), w.behind(r)
		var offered atomic.Int32
		count := func(context.Context, *missive.Stream) error { offered.Add(1); return nil }
		bob.HandleStream(wire.RelayStop, count)
		w.reserve(bob, r)
		moved := w.hosts[carol].Node(w, missive.Config{Key: bob.Key()})
		moved.HandleStream(wire.RelayStop, count)
		if status := w.reserve(moved, r).GetStatus(); status != relay.Status_RESERVATION_REFUSED {
			w.Fatalf("the renewal got %v", status)
		}
		if err := w.echo(w.node(missive.Config{}), through(r, bob.ID()), nil); offered.Load() == 0 {
			w.Errorf("no circuit was offered: %v", err)
		}
	})
}

func TestAFullRelayKeepsEveryReservation(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.relay(missive.RelayLimits{Reservations: 3})
		holders := []*missive.Node{w.behind(r), w.behind(r), w.behind(r)}
		w.want(w.node(missive.Config{}).Reserve(w.ctx, r.Addr()), missive.ErrLimit)
		time.Sleep(40 * time.Minute) // they renew while the newcomer keeps asking
		for _, bob := range holders {
			w.must(w.echo(w.node(missive.Config{}), w.circuits(bob), nil))
		}
	})
}
