package share

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// overflow is more pieces than fit on the way to a getter that has stopped writing.
const overflow = readAhead + 24

func TestSmallFilesTakeNoRoundTripEach(t *testing.T) {
	const count, roundTrip = 10_000, 100 * time.Millisecond
	files := tree{}
	for i := range count {
		files[fmt.Sprint("top/", i%100, "/", i)] = fmt.Sprintf("%100d", i)
	}
	from := files.write(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t, from: from, to: t.TempDir()}
		s.sharer, s.getter = missivetest.Pair(t, missivetest.Link{Delay: roundTrip / 2, BitsPerSecond: 100e6, MTU: 1452})
		s.reshare()
		began := time.Now()
		got := must(s.get(Options{}))
		trips := time.Since(began) / roundTrip
		t.Logf("%d round trips", trips)
		if trips > 20 || got.Files != count || got.Fetched != 100*count {
			t.Errorf("got %+v in %d round trips", got, trips)
		}
	})
}

func TestOverABadLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t, from: tree{"big": noise(1, 6*piece), "small": "1"}.write(t.TempDir()), to: t.TempDir()}
		s.sharer, s.getter = missivetest.Pair(t, missivetest.Link{
			Delay: 40 * time.Millisecond, Loss: 0.1, Repeat: 0.02, Reorder: 0.05, Corrupt: 0.02, BitsPerSecond: 5e6, MTU: 1200, Seed: 3,
		})
		s.reshare()
		s.complete(Options{}, 6*piece+1)
	})
}

// On each, a getter that gives up must be heard while the sharer is in the middle of a write.
func TestOverEachTransport(t *testing.T) {
	from := tree{"file": noise(1, overflow*piece)}.write(t.TempDir())
	for name, config := range map[string]missive.Config{
		"udp":       {Listen: []string{"/ip4/127.0.0.1/udp/0/noise"}},
		"tcp":       {Listen: []string{"/ip4/127.0.0.1/tcp/0"}},
		"yamux":     {Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Muxers: []missive.Muxer{missive.Yamux}},
		"quic":      {Listen: []string{"/ip4/127.0.0.1/udp/0/quic-v1"}},
		"websocket": {Listen: []string{"/ip4/127.0.0.1/tcp/0/ws"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scene{t: t, from: from, to: t.TempDir(), sharer: must(missive.New(config)), getter: must(missive.New(missive.Config{}))}
			defer s.sharer.Close()
			defer s.getter.Close()
			s.reshare()
			s.stopAt(piece)
			s.complete(Options{}, (overflow-1)*piece)
		})
	}
}

// onHosts returns a scene on a link that is slow enough for a transfer to be cut in the middle.
func onHosts(t *testing.T, sharer, getter *missivetest.Host) *scene {
	s := &scene{t: t, from: tree{"file": noise(1, 12*piece)}.write(t.TempDir()), to: t.TempDir()}
	s.sharer, s.getter = sharer.Node(t, missive.Config{}), getter.Node(t, missive.Config{})
	s.reshare()
	return s
}

var slowLink = missivetest.Link{Delay: 10 * time.Millisecond, BitsPerSecond: 20e6}

func TestEitherEndDies(t *testing.T) {
	for _, victim := range []string{"sharer", "getter"} {
		t.Run(victim, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := missivetest.NewNetwork(slowLink)
				hosts := map[string]*missivetest.Host{"sharer": network.Host(), "getter": network.Host()}
				s := onHosts(t, hosts["sharer"], hosts["getter"])
				got, err := s.get(once(3*piece, hosts[victim].Kill))
				wantError(t, err, ErrInterrupted, "lost the sharer")
				wantError(t, (<-s.ended).Err, ErrInterrupted, "lost the getter")

				if victim == "sharer" {
					s.sharer = network.Host().Node(t, missive.Config{})
					s.reshare()
				} else {
					s.getter = network.Host().Node(t, missive.Config{})
				}
				s.complete(Options{}, 12*piece-got.Fetched)
			})
		})
	}
}

func TestCloseCutsOffAGetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(slowLink)
		s := onHosts(t, network.Host(), network.Host())
		began := time.Now()
		_, err := s.get(once(piece, func() { s.Close() }))
		wantError(t, err, ErrInterrupted, "the sharer stopped")
		if took := time.Since(began); took > time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestGettersPastTheLimitWaitTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, tree{"file": noise(1, overflow*piece)})
		var all sync.WaitGroup
		for range maxSending {
			to := t.TempDir()
			ctx, leave := context.WithCancel(t.Context())
			all.Go(func() {
				Get(ctx, s.getter, s.ticket, to, once(0, func() {
					time.Sleep(10 * sharerSilence)
					leave()
				}))
			})
		}
		time.Sleep(time.Minute)

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		got, err := Get(ctx, s.getter, s.ticket, s.to, Options{})
		wantError(t, err, context.DeadlineExceeded, "")
		if seen := <-s.ended; got.Stage != Waiting || seen.Sent > 0 || seen.Err == nil {
			t.Errorf("got %+v and %+v", got, seen)
		}
		must(s.get(Options{}))
		wantSame(t, snapshot(s.to), snapshot(s.from))
		all.Wait()
	})
}

func TestThroughARelay(t *testing.T) {
	for name, c := range map[string]struct {
		nat    missivetest.NATKind
		limit  int64
		direct bool
	}{
		"that carries it all":           {nat: missivetest.Symmetric},
		"that is left before its limit": {nat: missivetest.PortRestricted, limit: 128 << 10, direct: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := missivetest.NewNetwork(slowLink)
				relay := network.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{Bytes: c.limit}})
				s := onHosts(t, network.NAT(c.nat).Host(), network.NAT(c.nat).Host())
				ok(s.sharer.Reserve(t.Context(), relay.Addr()))
				s.reshare()
				var path string
				s.complete(once(0, func() {
					path = must(s.getter.Route(t.Context(), missive.AddrOf(s.sharer.ID()))).Remote.String()
				}), 12*piece)
				if strings.Contains(path, "p2p-circuit") == c.direct {
					t.Errorf("the pieces began over %s", path)
				}
			})
		})
	}
}
