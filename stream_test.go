package missive_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func echoStream(_ context.Context, s *missive.Stream) error {
	_, err := io.Copy(s, s)
	return err
}

func (p *pair) open() *missive.Stream {
	p.Helper()
	s, err := p.alice.OpenStream(p.ctx, p.to, proto)
	must(p, err)
	return s
}

func TestStreamsAreNetConns(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			p := newPair(t, transport, nil)
			nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
				accepted, done := make(chan net.Conn), make(chan struct{})
				p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
					accepted <- s
					<-done
					return nil
				})
				s := p.open()
				return s, <-accepted, func() { close(done); _ = s.Close() }, nil
			})
		})
	}
}

// streamScenarios are faults that were reported against other muxers.
var streamScenarios = map[string]func(*pair){
	"open, write one byte, close": func(p *pair) {
		var got atomic.Int32
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			data, err := io.ReadAll(s)
			time.Sleep(time.Second)
			got.Add(int32(len(data)))
			return err
		})
		const count = 1500 // more than may be open at once
		for range count {
			s := p.open()
			_, err := s.Write([]byte{1})
			must(p, errors.Join(err, s.Close()))
		}
		p.flush()
		eventually(p, func() bool { return got.Load() == count })
	},
	"the server speaks first": func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := s.Write([]byte("hello"))
			return err
		})
		for _, halfClose := range []bool{false, true} {
			s := p.open()
			if halfClose {
				must(p, s.CloseWrite())
			}
			if data, err := io.ReadAll(s); err != nil || string(data) != "hello" {
				p.Fatalf("got %q, %v", data, err)
			}
			must(p, s.Close())
		}
	},
	"the reader closes": func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := io.ReadFull(s, make([]byte, 5))
			return err
		})
		s, start := p.open(), time.Now()
		var err error
		for err == nil {
			_, err = s.Write([]byte{1})
			time.Sleep(time.Millisecond)
		}
		wantIs(p, err, missive.ErrReset)
		if time.Since(start) > 5*rtt {
			p.Errorf("the writer learned after %v", time.Since(start))
		}
	},
	"two-way echoes with random resets": func(p *pair) {
		p.net.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Loss: 0.02, BitsPerSecond: 20e6, Buffer: 10 << 10})
		p.bob.HandleStream(proto, echoStream)
		var all sync.WaitGroup
		for n := range 64 {
			s, data, reset := p.open(), numbered(n, 100<<10), n%3 == 0
			if reset {
				time.AfterFunc(time.Duration(rand.New(rand.NewPCG(1, uint64(n))).IntN(500))*time.Millisecond, func() { _ = s.Reset() })
			}
			all.Go(func() {
				if _, err := s.Write(data); err == nil {
					_ = s.CloseWrite()
				}
			})
			all.Go(func() {
				if got, err := io.ReadAll(s); (err != nil || !bytes.Equal(got, data)) && (!reset || !errors.Is(err, missive.ErrReset)) {
					p.Errorf("stream %d: %d bytes, %v", n, len(got), err)
				}
				_ = s.Close()
			})
		}
		all.Wait()
		must(p, errors.Join(p.alice.Close(), p.bob.Close()))
	},
	"errors name their cause": func(p *pair) {
		_, err := io.ReadAll(p.open())
		wantIs(p, err, missive.ErrUnsupported)
		p.bob.Handle(proto, echo)
		_, err = p.open().Accepted(p.ctx)
		wantText(p, err, "takes messages")
		p.bob.HandleStream(proto, func(context.Context, *missive.Stream) error { return errors.New("out of tea") })
		_, err = io.ReadAll(p.open())
		wantText(p, err, "out of tea")
		p.bob.HandleStream(proto, echoStream)
		s := p.open()
		_, err = s.Accepted(p.ctx)
		must(p, errors.Join(err, p.bob.Disconnect(p.alice.ID())))
		_, err = io.ReadAll(s)
		if err == nil {
			p.Error("a stream that was cut short ended as if it were whole")
		}
	},
	"a wrong first guess costs no round trip": func(p *pair) {
		var ran atomic.Int32
		for _, name := range []string{"/v2", "/v1"} {
			p.bob.HandleStream(name, func(ctx context.Context, s *missive.Stream) error {
				ran.Add(1)
				return echoStream(ctx, s)
			})
		}
		offer := missive.Offer{Protocol: "/v3", Payload: []byte("3"), Alternatives: []missive.Offer{
			{Protocol: "/v2", Payload: []byte("2")}, {Protocol: "/v1", Payload: []byte("1")},
		}}
		for _, limit := range []time.Duration{3 * rtt, rtt} { // with the handshake, and after it
			start := time.Now()
			streams, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{offer})
			must(p, err)
			got := make([]byte, 1)
			_, err = io.ReadFull(streams[0], got)
			took := time.Since(start)
			if chosen, _ := streams[0].Accepted(p.ctx); err != nil || string(got) != "2" || chosen != "/v2" || took > limit {
				p.Fatalf("%s gave %q after %v: %v", chosen, got, took, err)
			}
		}
		if ran.Load() != 2 {
			p.Errorf("%d handlers ran for two offers", ran.Load())
		}
		_, err := p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: "/v4", Alternatives: []missive.Offer{offer}}})
		wantText(p, err, "alternatives of its own")
		_, err = p.alice.OpenStreams(p.ctx, p.to, []missive.Offer{{Protocol: "/v2", Payload: make([]byte, missive.MaxOfferSize)}})
		wantText(p, err, "limit is 1024")
	},
}

func TestStreamScenarios(t *testing.T) {
	for name, scenario := range streamScenarios {
		t.Run(name, func(t *testing.T) {
			onBoth(t, scenario)
			t.Run("quic", func(t *testing.T) { simulate(t, "quic-v1", clean, scenario) })
		})
	}
}

func TestCloseWriteOnAStalledSingleStreamEnds(t *testing.T) {
	for want, interrupt := range map[error]func(*missive.Stream){
		os.ErrDeadlineExceeded: func(*missive.Stream) {},
		net.ErrClosed:          func(s *missive.Stream) { s.Close() },
		missive.ErrReset:       func(s *missive.Stream) { s.Reset() },
	} {
		simulate(t, "tcp", clean, func(p *pair) {
			p.bob.HandleStream("/deaf", func(ctx context.Context, _ *missive.Stream) error { <-ctx.Done(); return nil })
			s, err := p.alice.OpenSingleStream(p.ctx, p.to, missive.Offer{Protocol: "/deaf"})
			must(p, err)
			defer s.Reset()
			s.SetWriteDeadline(time.Now().Add(5 * time.Second))
			if _, err := s.Write(make([]byte, 16<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
				p.Fatal(err)
			}
			start := time.Now()
			s.SetWriteDeadline(start.Add(2 * time.Second))
			time.AfterFunc(time.Second, func() { interrupt(s) })
			if err := s.CloseWrite(); !errors.Is(err, want) || time.Since(start) > 2*time.Second {
				p.Errorf("got %v after %v, want %v", err, time.Since(start), want)
			}
		})
	}
}
