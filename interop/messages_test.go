package interop_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

func (w *world) send(protocol, data string, options ...missive.Option) {
	w.Helper()
	check(w, w.node.Send(w.ctx, w.to, protocol, []byte(data), options...))
}

func wantDoubt(t testing.TB, err error, protocol string, cause error) {
	t.Helper()
	if doubt, ok := errors.AsType[*missive.DeliveryError](err); !ok || doubt.Protocol != protocol || !errors.Is(err, cause) {
		t.Fatalf("want a doubt about %s because %q, got %v", protocol, cause, err)
	}
}

func TestFlushMeansArrival(t *testing.T) {
	onBoth(t, setup{link: missivetest.Link{Loss: 0.05, BitsPerSecond: 20e6, Seed: 3}}, func(w *world) {
		arrived := new(log).serve(w.stock)
		var want []string
		for i := range 600 {
			want = append(want, strconv.Itoa(i)+strings.Repeat("x", i*5))
			w.send("/log", want[i])
		}
		check(w, w.node.Flush(w.ctx))
		w.nodeSocket.Kill()
		arrived.want(w, want...)
	})
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		arrived := new(log)
		serveFrames(w.stock, "/log", func(_ network.Stream, data []byte) { time.Sleep(100 * time.Millisecond); arrived.add(data) })
		for _, sample := range samples {
			w.send("/log", sample)
		}
		check(w, w.node.Close())
		arrived.want(w, samples...)
	})
}

func TestLargestMessage(t *testing.T) {
	simulate(t, onTCP, setup{}, func(w *world) {
		data := make([]byte, missive.MaxMessageSize)
		if reply, err := w.node.Request(w.ctx, w.to, "/echo", data); err != nil || len(reply) != len(data) {
			w.Fatalf("%d bytes, error %v", len(reply), err)
		}
		if reply, err := ask(w.ctx, w.stock, w.node.ID(), "/echo", data); err != nil || len(reply) != len(data) {
			w.Fatalf("%d bytes, error %v", len(reply), err)
		}
	})
}

func TestRefusalShowsAtFlushAndTheNextSend(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.send("/log", "too early")
		wantDoubt(w, w.node.Flush(w.ctx), "/log", missive.ErrUnsupported)
		arrived := new(log).serve(w.stock)
		wantDoubt(w, w.node.Send(w.ctx, w.to, "/log", []byte("not sent")), "/log", missive.ErrUnsupported)
		w.send("/log", "in time")
		check(w, w.node.Flush(w.ctx))
		arrived.want(w, "in time")
	})
}

func TestRefusedPayloadSelectsNothing(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.stock.SetStreamHandler("/launch", func(s network.Stream) { w.Error("the other handler ran"); s.Close() })
		const proposal = "/launch\n"
		_, err := w.node.Request(w.ctx, w.to, "/nobody", []byte(proposal))
		wantError(w, err, missive.ErrUnsupported)

		w.send("/nobody", "/harmless\n")
		w.send("/nobody", proposal)
		wantDoubt(w, w.node.Flush(w.ctx), "/nobody", missive.ErrUnsupported)

		s := must(w.node.OpenStream(w.ctx, w.to, "/nobody"))
		defer s.Close()
		for _, b := range frame([]byte(proposal)) {
			must(s.Write([]byte{b}))
		}
		_, err = s.Read(make([]byte, 1))
		wantError(w, err, missive.ErrUnsupported)

		// What was held back follows, once the protocol is accepted.
		if reply, err := w.node.Request(w.ctx, w.to, "/echo", []byte(proposal)); string(reply) != proposal {
			w.Fatalf("reply %q, error %v", reply, err)
		}
	})
}

func TestLostConnectionPutsOnlyTheLastInDoubt(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		arrived := new(log).serve(w.stock)
		w.send("/log", "before")
		time.Sleep(time.Second)
		check(w, w.stock.Network().ClosePeer(w.node.ID()))
		time.Sleep(time.Second)
		w.send("/log", "on a new connection")
		check(w, w.node.Flush(w.ctx))
		arrived.want(w, "before", "on a new connection")

		w.stockHost.Kill()
		start := time.Now()
		w.send("/log", "lost")
		wantDoubt(w, w.node.Flush(w.ctx), "/log", missive.ErrTimeout)
		if took := time.Since(start); took > 21*time.Second {
			w.Errorf("noticed after %v", took)
		}
		wantDoubt(w, w.node.Send(w.ctx, w.to, "/log", nil), "/log", missive.ErrTimeout)
	})
}

func TestPeerThatNeverAnswers(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.roundTrips()
		w.net.Partition(w.nodeSocket, w.stockHost)
		short, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		start := time.Now()
		_, err := w.node.Request(short, w.to, "/echo", make([]byte, 8<<20))
		wantError(w, err, context.DeadlineExceeded)
		w.send("/log", "unheard")
		wantDoubt(w, w.node.Close(), "/log", missive.ErrClosed)
		if took := time.Since(start); took > 8*time.Second {
			w.Errorf("took %v", took)
		}
	})
}

func TestHandlerThatTakesOneMessageAStream(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		arrived := new(log)
		w.stock.SetStreamHandler("/log", func(s network.Stream) {
			defer s.Close()
			arrived.add(must(readFrame(bufio.NewReader(s))))
		})
		for _, sample := range samples {
			w.send("/log", sample)
			check(w, w.node.Flush(w.ctx))
			time.Sleep(rtt)
		}
		arrived.want(w, samples...)
	})
}

func TestRequestFollowsEarlierSends(t *testing.T) {
	onBoth(t, setup{link: missivetest.Link{BitsPerSecond: 10e6}}, func(w *world) {
		var seen atomic.Int64
		serveFrames(w.stock, "/count", func(s network.Stream, data []byte) {
			if len(data) == 0 {
				s.Write(frame(fmt.Append(nil, seen.Load())))
			}
			seen.Add(1)
		})
		for range 100 {
			w.send("/count", strings.Repeat("x", 5000))
		}
		if reply, err := w.node.Request(w.ctx, w.to, "/count", nil); string(reply) != "100" {
			w.Fatalf("reply %q, error %v", reply, err)
		}
	})
}

func TestRequestsRunAtOnceWithinTheLimit(t *testing.T) {
	onBoth(t, setup{config: missive.Config{Limits: missive.Limits{Channels: 50}}}, func(w *world) {
		w.roundTrips()
		time.Sleep(time.Second)
		start := time.Now()
		var all sync.WaitGroup
		for i := range 100 {
			all.Go(func() {
				if reply, err := w.node.Request(w.ctx, w.to, "/echo", []byte{byte(i), 0}); !bytes.Equal(reply, []byte{byte(i), 0}) {
					w.Errorf("reply %v, error %v", reply, err)
				}
			})
		}
		all.Wait()
		if took := time.Since(start); took < 2*rtt || took > 3*rtt {
			w.Errorf("two rounds of 50 took %v", took)
		}
	})
}

func TestWaiversAndTheRoute(t *testing.T) {
	onBoth(t, setup{link: missivetest.Link{BitsPerSecond: 8e6}}, func(w *world) {
		all := message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.Encrypted
		if r := must(w.node.Route(w.ctx, w.to)); r.Provides != all {
			w.Errorf("%v gives %v", r, r.Provides)
		}
		if r := must(w.node.Route(w.ctx, w.to, missive.Unreliable, missive.Unordered)); r.Provides != all&^message.Reliable {
			w.Errorf("%v gives %v", r, r.Provides)
		}
		wantError(w, w.node.Send(w.ctx, w.to, "/log", nil, missive.Require(compressed)), missive.ErrGuarantees)

		arrived, start := new(log).serve(w.stock), time.Now()
		for i := range 2000 {
			w.send("/log", fmt.Sprintf("%04d%1000s", i, ""), missive.Unreliable)
		}
		if time.Since(start) > 0 {
			w.Error("an unreliable Send waited")
		}
		check(w, w.node.Flush(w.ctx))
		got, dropped := arrived.all(), int(w.node.Stats().Drops["queue_full"])
		if dropped == 0 || len(got)+dropped != 2000 || !slices.IsSorted(got) || !strings.HasPrefix(got[len(got)-1], "1999") {
			w.Errorf("%d arrived, and %d were dropped", len(got), dropped)
		}

		for range 10 {
			w.send("/log", strings.Repeat("x", 100<<10), missive.Lifetime(rtt))
		}
		wantDoubt(w, w.node.Flush(w.ctx), "/log", missive.ErrExpired)
	})
}

var compressed = message.NewProperty("compressed")

func TestChannelEndsWithItsConnection(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		arrived := new(log).serve(w.stock)
		c := must(w.node.OpenChannel(w.ctx, w.to, "/log"))
		defer c.Close()
		check(w, c.Send(w.ctx, []byte("one")))
		check(w, c.Flush(w.ctx))
		arrived.want(w, "one")
		check(w, w.stock.Network().ClosePeer(w.node.ID()))
		time.Sleep(rtt)
		wantError(w, c.Send(w.ctx, nil), missive.ErrPeerClosed)
	})
}

func TestServingAStockPeer(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		cancelled := make(chan struct{})
		w.node.Handle("/fail", func(context.Context, *missive.Message) error { return errors.New("no") })
		w.node.Handle("/panic", func(context.Context, *missive.Message) error { panic("secret") })
		w.node.Handle("/wait", func(ctx context.Context, _ *missive.Message) error { <-ctx.Done(); close(cancelled); return nil })
		w.node.Handle("/demanding", echo, missive.Require(compressed))
		w.dialNode()
		for _, name := range []protocol.ID{"/fail", "/panic"} {
			_, err := ask(w.ctx, w.stock, w.node.ID(), name, nil)
			wantError(w, err, network.ErrReset)
		}
		if _, err := ask(w.ctx, w.stock, w.node.ID(), "/demanding", nil); err == nil {
			w.Error("a handler got less than it demands")
		}

		s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/wait"))
		must(s.Write(frame(nil)))
		time.Sleep(rtt)
		s.Reset()
		select {
		case <-cancelled:
		case <-time.After(2 * rtt):
			w.Error("the reset did not reach the handler")
		}
	})
}

func TestCloseLetsHandlersFinishAndReply(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		closed := make(chan error, 1)
		w.node.Handle("/slow", func(_ context.Context, m *missive.Message) error {
			go func() { closed <- w.node.Close() }()
			time.Sleep(time.Second)
			return m.Reply(make([]byte, 500<<10))
		})
		w.dialNode()
		s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/slow"))
		defer s.Close()
		must(s.Write(frame(nil)))
		if reply, err := io.ReadAll(s); len(reply) != 3+500<<10 {
			w.Errorf("%d bytes, error %v", len(reply), err)
		}
		check(w, <-closed)
	})
}

func TestMalformedFramesHarmOnlyTheirStream(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.dialNode()
		for _, data := range []string{"\x81\x80\x80\x08", "\xff\xff\xff\xff\xff\xff", "\x05cut"} {
			s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/echo"))
			must(s.Write([]byte(data)))
			s.CloseWrite()
			_, err := io.ReadAll(s)
			wantError(w, err, network.ErrReset)
			s.Close()
		}
		if drops := w.node.Stats().Drops; drops["malformed"] != 3 {
			w.Errorf("drops: %v", drops)
		}
		must(ask(w.ctx, w.stock, w.node.ID(), "/echo", nil))
	})
}

func TestStalledStreamsAreBounded(t *testing.T) {
	simulate(t, onTCP, setup{config: missive.Config{Limits: missive.Limits{Channels: 20}}}, func(w *world) {
		w.dialNode()
		time.Sleep(time.Second)
		conn := w.stock.Network().ConnsToPeer(w.node.ID())[0]
		for i := range 30 {
			var s network.Stream
			if i < 10 { // these claim the largest message, and send none of it
				s = must(w.stock.NewStream(w.ctx, w.node.ID(), "/echo"))
				must(s.Write([]byte("\x80\x80\x80\x08")))
			} else { // and these never name a protocol
				s = must(conn.NewStream(w.ctx))
			}
			defer s.Reset()
		}
		time.Sleep(time.Second)
		if drops := w.node.Stats().Drops; drops["stream_limit"] != 10 {
			w.Errorf("drops: %v", drops)
		}
		other := w.newHost(w.net.Host())
		check(w, other.Connect(w.ctx, infoOf(w.node)))
		must(ask(w.ctx, other, w.node.ID(), "/echo", make([]byte, 1<<20)))

		time.Sleep(2 * time.Minute)
		must(ask(w.ctx, w.stock, w.node.ID(), "/echo", make([]byte, 1<<20)))
	})
}

var tunnelled = message.NewProperty("tunnelled")

// A tunnel is a layer beneath the security layer that changes no byte, so a stock peer can do without it.
type tunnel struct{ hop *route.Hop }

func (tunnel) Spec() route.Spec {
	return route.Spec{Name: "tunnel", Needs: message.MergeSplit, Provides: tunnelled, Depth: route.DepthMultistream + 100}
}

func (tunnel) Open(h *route.Hop) (route.Stage, error) { return &tunnel{h}, nil }
func (l tunnel) Up(m *message.Message) error          { return l.hop.Up(m) }
func (l tunnel) Down(m *message.Message) error        { return l.hop.Down(m) }

func TestAConnectionLayerMeetsRequirements(t *testing.T) {
	onBoth(t, setup{config: missive.Config{Layers: []route.Layer{tunnel{}}}}, func(w *world) {
		provided := w.listen == onTCP // QUIC's streams pass through no layer
		w.node.Handle("/demanding", echo, missive.Require(tunnelled))
		if r := must(w.node.Route(w.ctx, w.to)); r.Provides.Has(tunnelled) != provided {
			w.Errorf("%v gives %v", r, r.Provides)
		}
		_, ours := w.node.Request(w.ctx, w.to, "/echo", nil, missive.Require(tunnelled))
		_, theirs := ask(w.ctx, w.stock, w.node.ID(), "/demanding", nil)
		if provided {
			check(w, ours)
			check(w, theirs)
			return
		}
		wantError(w, ours, missive.ErrGuarantees)
		if theirs == nil {
			w.Error("a handler ran without what it demands")
		}
	})
}
