package relay_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
)

type world struct {
	*testing.T
	ctx   context.Context
	net   *missivetest.Network
	hosts map[*missive.Node]*missivetest.Host
}

func simulate(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		test(&world{t, ctx, missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond}), map[*missive.Node]*missivetest.Host{}})
	})
}

// node starts one that echoes, and stays on its relays.
func (w *world) node(config missive.Config) *missive.Node {
	host := w.net.Host()
	config.NoHolePunching = true
	n := host.Node(w, config)
	n.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
	w.hosts[n] = host
	return n
}

func (w *world) relay(limits missive.RelayLimits) *missive.Node {
	return w.node(missive.Config{ServeRelay: &limits})
}

// behind starts a node that has reserved at the relays.
func (w *world) behind(relays ...*missive.Node) *missive.Node {
	w.Helper()
	n := w.node(missive.Config{})
	for _, r := range relays {
		w.must(n.Reserve(w.ctx, r.Addr()))
	}
	return n
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// want checks that err is of a kind, unless that is nil, and holds each text.
func (w *world) want(err, kind error, texts ...string) {
	w.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || slices.ContainsFunc(texts, func(s string) bool { return !strings.Contains(err.Error(), s) }) {
		w.Fatalf("want %v with %q, got %v", kind, texts, err)
	}
}

func (w *world) echo(from *missive.Node, to missive.Addr, data []byte) error {
	reply, err := from.Request(w.ctx, to, "/echo", data)
	if err == nil && !bytes.Equal(reply, data) {
		w.Fatal("the echo differs")
	}
	return err
}

// circuits returns a node's addresses through relays, as text would carry them.
func (w *world) circuits(n *missive.Node) missive.Addr {
	w.Helper()
	all, err := missive.ParseAddr(n.Addr().String())
	w.must(err)
	return missive.AddrOf(all.ID(), slices.DeleteFunc(all.Multiaddrs(), func(a ma.Multiaddr) bool { return !netaddr.IsRelayed(a) })...)
}

func through(r *missive.Node, id peer.ID) missive.Addr {
	return missive.AddrOf(id, slices.Concat(r.Addr().Multiaddrs()[0], ma.StringCast("/p2p/"+r.ID().String()+"/p2p-circuit")))
}

func TestRelayedBothWays(t *testing.T) {
	simulate(t, func(w *world) {
		alice, bob := w.node(missive.Config{}), w.behind(w.relay(missive.RelayLimits{}))
		w.must(w.echo(alice, w.circuits(bob), bytes.Repeat([]byte("abc"), 1<<20)))
		w.must(w.echo(bob, missive.AddrOf(alice.ID()), []byte("back")))
		route, err := alice.Route(w.ctx, bob.Addr())
		w.must(err)
		if !strings.HasPrefix(route.String(), "relay > multistream > noise > ") {
			w.Errorf("the route is %v", route)
		}
		w.want(alice.ConnectDirect(w.ctx, bob.Addr()), nil, "does not punch")
	})
}

func TestCloseDeliversThroughTheRelay(t *testing.T) {
	simulate(t, func(w *world) {
		alice, bob := w.node(missive.Config{}), w.behind(w.relay(missive.RelayLimits{}))
		got := make(chan int, 100)
		bob.Handle("/note", func(_ context.Context, m *missive.Message) error { got <- len(m.Data()); return nil })
		for range cap(got) {
			w.must(alice.Send(w.ctx, w.circuits(bob), "/note", make([]byte, 10000)))
		}
		start := time.Now()
		w.must(alice.Close())
		w.must(bob.Close())
		if len(got) != cap(got) || time.Since(start) > 3*time.Second {
			w.Errorf("%d messages arrived, and closing took %v", len(got), time.Since(start))
		}
	})
}

func TestReservationsRenewThemselves(t *testing.T) {
	simulate(t, func(w *world) {
		r := w.relay(missive.RelayLimits{})
		bob := w.behind(r)
		events := bob.Events(w.ctx)
		time.Sleep(150 * time.Minute)
		w.must(w.echo(w.node(missive.Config{}), w.circuits(bob), nil))
		w.must(bob.Close())
		for e := range events {
			if e.Kind == missive.Unreserved {
				w.Errorf("the reservation lapsed: %v", e.Err)
			}
		}
	})
}

func TestReservingAgainAsksAgain(t *testing.T) {
	simulate(t, func(w *world) {
		r, bob := w.relay(missive.RelayLimits{}), w.node(missive.Config{})
		w.want(bob.Reserve(w.ctx, missive.AddrOf(r.ID())), missive.ErrNoAddress)
		time.Sleep(10 * time.Minute)
		start := time.Now()
		w.must(bob.Reserve(w.ctx, r.Addr()))
		if time.Since(start) > time.Second {
			w.Errorf("it took %v", time.Since(start))
		}
		w.must(w.echo(w.node(missive.Config{}), w.circuits(bob), nil))
	})
}

func TestAnotherRelayServesWhenOneVanishes(t *testing.T) {
	simulate(t, func(w *world) {
		first, second := w.relay(missive.RelayLimits{}), w.relay(missive.RelayLimits{})
		alice, bob := w.node(missive.Config{}), w.behind(first, second)
		to, events := w.circuits(bob), bob.Events(w.ctx)
		w.must(w.echo(alice, through(first, bob.ID()), nil))
		w.hosts[first].Kill()
		w.want(w.echo(alice, to, nil), missive.ErrTimeout, first.ID().String())
		w.must(w.echo(alice, to, nil))
		for e := range events {
			if e.Kind == missive.Unreserved {
				w.want(e.Err, missive.ErrTimeout, first.ID().String())
				break
			}
		}
		if addr := bob.Addr().String(); strings.Contains(addr, first.ID().String()) || !strings.Contains(addr, second.ID().String()) {
			w.Errorf("bob announces %s", addr)
		}

		var listen []string
		for _, addr := range first.Addr().Multiaddrs() {
			listen = append(listen, addr.String())
		}
		w.hosts[first].Node(w, missive.Config{Key: first.Key(), Listen: listen, ServeRelay: &missive.RelayLimits{}})
		time.Sleep(2 * time.Minute)
		w.must(w.echo(w.node(missive.Config{}), through(first, bob.ID()), nil))
	})
}

func TestLimitsAreReported(t *testing.T) {
	for name, c := range map[string]struct {
		limits missive.RelayLimits
		hit    func(w *world, r *missive.Node, to missive.Addr) error
		text   string
	}{
		"bytes": {missive.RelayLimits{Bytes: 50000}, func(w *world, _ *missive.Node, to missive.Addr) error {
			return w.echo(w.node(missive.Config{}), to, make([]byte, 1<<20))
		}, "50000 bytes"},
		"duration": {missive.RelayLimits{Duration: 30 * time.Second}, func(w *world, _ *missive.Node, to missive.Addr) error {
			_, err := w.node(missive.Config{}).Request(w.ctx, to, "/slow", nil)
			return err
		}, "lasts 30s"},
		"circuits": {missive.RelayLimits{CircuitsPerPeer: 1}, func(w *world, _ *missive.Node, to missive.Addr) error {
			w.must(w.echo(w.node(missive.Config{}), to, nil))
			return w.echo(w.node(missive.Config{}), to, nil)
		}, "no more circuits"},
		"reservations": {missive.RelayLimits{Reservations: 1}, func(w *world, r *missive.Node, _ missive.Addr) error {
			late := w.node(missive.Config{})
			defer late.Close() // or it would try again
			return late.Reserve(w.ctx, r.Addr())
		}, "no more reservations"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				r := w.relay(c.limits)
				bob := w.behind(r)
				bob.Handle("/slow", func(ctx context.Context, _ *missive.Message) error { <-ctx.Done(); return nil })
				w.want(c.hit(w, r, w.circuits(bob)), missive.ErrLimit, r.ID().String(), c.text)
				if r.Stats().Drops["relay_limit"] == 0 {
					w.Error("the relay did not count it")
				}
				w.must(bob.Close())
				time.Sleep(time.Second)
				w.must(w.echo(w.node(missive.Config{}), w.circuits(w.behind(r)), nil)) // the room is free again
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	simulate(t, func(w *world) {
		r, alice, plain := w.relay(missive.RelayLimits{}), w.node(missive.Config{}), w.node(missive.Config{})
		w.want(alice.Reserve(w.ctx, plain.Addr()), missive.ErrUnsupported, plain.ID().String())
		w.must(plain.Connect(w.ctx, r.Addr()))
		w.want(w.echo(w.node(missive.Config{}), through(r, plain.ID()), nil), nil, r.ID().String(), "no reservation")
		w.want(w.echo(alice, missive.AddrOf(r.ID(), ma.StringCast("/p2p-circuit")), nil), nil, "looks like")

		guarded := w.node(missive.Config{Admit: missive.AllowOnly(r.ID())})
		w.must(guarded.Reserve(w.ctx, r.Addr()))
		w.want(w.echo(alice, w.circuits(guarded), nil), missive.ErrNotAdmitted)
		w.want(alice.Reserve(w.ctx, w.circuits(guarded)), nil, "directly")

		private := w.node(missive.Config{Admit: missive.AllowOnly(), ServeRelay: &missive.RelayLimits{}})
		w.want(alice.Reserve(w.ctx, private.Addr()), missive.ErrNotAdmitted, private.ID().String())

		// A peer that bob never asked to be his relay.
		_, status := w.stop(plain, guarded.Addr(), alice.ID())
		if status == relay.Status_OK {
			w.Error("a stranger's circuit was taken")
		}
		if _, status := w.stop(plain, w.behind(r).Addr(), alice.ID()); status != relay.Status_PERMISSION_DENIED {
			w.Errorf("a stranger's circuit got %v", status)
		}
	})
}

// stop offers a circuit, as a relay does.
func (w *world) stop(from *missive.Node, to missive.Addr, claimed peer.ID) (*missive.Stream, relay.Status) {
	s, err := from.OpenStream(w.ctx, to, wire.RelayStop)
	if err != nil {
		return nil, relay.Status_CONNECTION_FAILED
	}
	var answer relay.Stop
	delimited.Write(s, &relay.Stop{Type: relay.Stop_CONNECT.Enum(), Peer: &relay.Peer{Id: []byte(claimed)}})
	delimited.Read(s, &answer)
	return s, answer.GetStatus()
}

func granted(expires time.Time, voucher []byte) *relay.Hop {
	return &relay.Hop{
		Type: relay.Hop_STATUS.Enum(), Status: relay.Status_OK.Enum(),
		Reservation: &relay.Reservation{Expire: proto.Uint64(uint64(expires.Unix())), Voucher: voucher},
	}
}

// fake starts a relay that does as it is told.
func (w *world) fake(serve func(*missive.Node, *missive.Stream, *relay.Hop)) *missive.Node {
	r := w.node(missive.Config{})
	r.HandleStream(wire.RelayHop, func(_ context.Context, s *missive.Stream) error {
		var request relay.Hop
		err := delimited.Read(s, &request)
		serve(r, s, &request)
		return err
	})
	return r
}

func TestBadRelaysAreNamed(t *testing.T) {
	for name, c := range map[string]struct {
		answer  func(*missive.Stream)
		text    string
		noDials bool // the answer is wrong only for a reservation
	}{
		"stalls":  {func(s *missive.Stream) { io.Copy(io.Discard, s) }, "in time", false},
		"garbage": {func(s *missive.Stream) { s.Write([]byte("\x03\xff\xff\xff")) }, "malformed", false},
		"huge":    {func(s *missive.Stream) { s.Write([]byte("\xff\xff\xff\x7f")) }, "malformed", false},
		"silent":  {func(*missive.Stream) {}, "missing", false},
		"empty": {func(s *missive.Stream) {
			delimited.Write(s, &relay.Hop{Type: relay.Hop_STATUS.Enum(), Status: relay.Status_OK.Enum()})
		}, "lacks the reservation", true},
		"voucher": {func(s *missive.Stream) { delimited.Write(s, granted(time.Now().Add(time.Hour), []byte("x"))) }, "voucher", true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				bad := w.fake(func(_ *missive.Node, s *missive.Stream, _ *relay.Hop) { c.answer(s) })
				alice, bob := w.node(missive.Config{}), w.behind(w.relay(missive.RelayLimits{}))
				w.want(bob.Reserve(w.ctx, bad.Addr()), nil, bad.ID().String(), c.text)
				err := w.echo(alice, through(bad, bob.ID()), nil)
				w.want(err, nil, bad.ID().String())
				if !c.noDials {
					w.want(err, nil, c.text)
				}
				both := slices.Concat(through(bad, bob.ID()).Multiaddrs(), w.circuits(bob).Multiaddrs())
				w.must(w.echo(alice, missive.AddrOf(bob.ID(), both...), nil))
			})
		})
	}
}

type tap struct {
	sync.Mutex
	seen []byte
}

func (t *tap) Write(b []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	t.seen = append(t.seen, b...)
	return len(b), nil
}

// This relay sends every circuit to bob, says that it is from itself, and listens in.
func TestARelayCanNeitherReadNorPose(t *testing.T) {
	simulate(t, func(w *world) {
		alice, bob, tapped := w.node(missive.Config{}), w.node(missive.Config{}), new(tap)
		spy := w.fake(func(r *missive.Node, near *missive.Stream, request *relay.Hop) {
			if request.GetType() == relay.Hop_RESERVE {
				delimited.Write(near, granted(time.Now().Add(time.Hour), nil))
				return
			}
			far, _ := w.stop(r, missive.AddrOf(bob.ID()), r.ID())
			defer far.Close()
			delimited.Write(near, granted(time.Now(), nil))
			go io.Copy(near, io.TeeReader(far, tapped))
			io.Copy(far, io.TeeReader(near, tapped))
		})
		w.must(bob.Reserve(w.ctx, spy.Addr()))
		bob.Handle("/who", func(_ context.Context, m *missive.Message) error { return m.Reply([]byte(m.Peer())) })

		secret := bytes.Repeat([]byte("attack at dawn"), 100)
		w.must(w.echo(alice, w.circuits(bob), secret))
		if who, err := alice.Request(w.ctx, bob.Addr(), "/who", nil); err != nil || peer.ID(who) != alice.ID() {
			w.Errorf("bob received from %s: %v", peer.ID(who), err)
		}
		w.want(w.echo(alice, through(spy, w.node(missive.Config{}).ID()), secret), missive.ErrWrongPeer, spy.ID().String())
		tapped.Lock()
		defer tapped.Unlock()
		if len(tapped.seen) < 2*len(secret) || bytes.Contains(tapped.seen, secret[:6]) || bytes.Contains(tapped.seen, []byte("/echo")) {
			w.Errorf("the relay saw %q", tapped.seen)
		}
	})
}
