package typed_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/typed"
)

func TestPlainStructsTakeWeakerOptions(t *testing.T) {
	for name, option := range map[string]missive.Option{
		"unreliable": missive.Unreliable, "latest": missive.Latest, "unordered": missive.Unordered, "lifetime": missive.Lifetime(time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			codec := spy{typed.Gob, new(list[[]byte])}
			simulate(t, typed.Config{Codec: codec, Options: []missive.Option{option}}, func(p *pair) {
				got := collect[reordered](p.server, "m") // another version of the type
				echo[base](p.server, "r")
				reply, err := typed.RegisterRequest[base, base](p.client, "r").Request(p.Context(), p.to, &base{"a", 7})
				if err != nil || reply.Count != 7 {
					p.Fatalf("reply %v, error %v", reply, err)
				}
				before := len(codec.descriptions.all())
				p.net.SetDefaultLink(missivetest.Link{Delay: 10 * time.Millisecond, Loss: 0.3, Seed: 3})
				m := typed.Register[base](p.client, "m")
				for i := range int64(100) {
					must(p, m.Send(p.Context(), p.to, &base{"a", i}))
					time.Sleep(20 * time.Millisecond)
				}
				letArrive()
				if len(got.all()) < 50 || slices.ContainsFunc(got.all(), func(v *reordered) bool { return v.Name != "a" }) || len(p.errors.all()) > 0 {
					p.Errorf("%d of 100 arrived, with errors %v", len(got.all()), p.errors.all())
				}
				if compiled := len(codec.descriptions.all()) - before; compiled != 1 {
					p.Errorf("the description was compiled %d times", compiled)
				}
			})
		})
	}
}

func TestLatestReplacesOnlyItsOwnType(t *testing.T) {
	simulate(t, typed.Config{Options: []missive.Option{missive.Latest}}, func(p *pair) {
		var positions list[int64]
		typed.Register[base](p.server, "position").Handle(func(_ context.Context, _ peer.ID, b *base) error {
			positions.add(b.Count)
			time.Sleep(100 * time.Millisecond)
			return nil
		})
		scores := collect[base](p.server, "score")
		position, score := typed.Register[base](p.client, "position"), typed.Register[base](p.client, "score")
		for i := range int64(100) {
			if i == 50 {
				must(p, score.Send(p.Context(), p.to, &base{Count: 3}))
			}
			must(p, position.Send(p.Context(), p.to, &base{Count: i}))
			time.Sleep(5 * time.Millisecond)
		}
		letArrive()
		if got := positions.all(); len(got) > 7 || got[len(got)-1] != 99 || len(scores.all()) != 1 {
			p.Errorf("positions %v, and %d scores", got, len(scores.all()))
		}
	})
}

func TestNoWaitDoesNotWaitForTheDial(t *testing.T) {
	simulate(t, typed.Config{Options: []missive.Option{missive.NoWait}}, func(p *pair) {
		got, m, start := collect[base](p.server, "m"), typed.Register[base](p.client, "m"), time.Now()
		if err := m.Send(p.Context(), p.to, &base{Count: 1}); !errors.Is(err, missive.ErrWouldBlock) || time.Since(start) > 0 {
			p.Fatalf("%v after %v", err, time.Since(start))
		}
		letArrive()
		must(p, m.Send(p.Context(), p.to, &base{Count: 2}))
		letArrive()
		if all := got.all(); len(all) != 1 || all[0].Count != 2 {
			p.Errorf("got %v", all)
		}
	})
}
