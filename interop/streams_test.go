package interop_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func wantRead(t testing.TB, r io.Reader, want string) {
	t.Helper()
	if got, err := io.ReadAll(r); string(got) != want || err != nil {
		t.Fatalf("read %.100q, error %v; want %.100q", got, err, want)
	}
}

func TestOneByteAndClose(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		var atHost, atNode atomic.Int64
		count := func(n *atomic.Int64, s io.Reader) {
			if data, _ := io.ReadAll(s); len(data) == 1 {
				n.Add(1)
			}
		}
		w.stock.SetStreamHandler("/byte", func(s network.Stream) { count(&atHost, s); s.Close() })
		w.node.HandleStream("/byte", func(_ context.Context, s *missive.Stream) error { count(&atNode, s); return nil })
		for i := range 1000 {
			s := must(w.node.OpenStream(w.ctx, w.to, "/byte"))
			must(s.Write([]byte{byte(i)}))
			check(w, s.Close())
		}
		check(w, w.node.Flush(w.ctx))
		for i := range 1000 {
			s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/byte"))
			must(s.Write([]byte{byte(i)}))
			check(w, s.Close())
		}
		eventually(w, "1,000 each way", func() bool { return atHost.Load() == 1000 && atNode.Load() == 1000 })
	})
}

func TestServerSpeaksFirst(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.stock.SetStreamHandler("/greet", func(s network.Stream) { s.Write([]byte("hello")); s.Close() })
		w.node.HandleStream("/greet", func(_ context.Context, s *missive.Stream) error { _, err := s.Write([]byte("hello")); return err })
		w.dialNode()
		for _, halfClose := range []bool{false, true} {
			ours := must(w.node.OpenStream(w.ctx, w.to, "/greet"))
			theirs := must(w.stock.NewStream(w.ctx, w.node.ID(), "/greet"))
			if halfClose {
				check(w, ours.CloseWrite())
				check(w, theirs.CloseWrite())
			}
			wantRead(w, ours, "hello")
			wantRead(w, theirs, "hello")
			ours.Close()
			theirs.Close()
		}
		check(w, w.node.Close())
	})
}

func TestClosingStopsTheWriter(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.node.HandleStream("/five", func(_ context.Context, s *missive.Stream) error {
			_, err := io.ReadFull(s, make([]byte, 5))
			return err
		})
		w.dialNode()
		s, start := must(w.stock.NewStream(w.ctx, w.node.ID(), "/five")), time.Now()
		defer s.Close()
		for ; time.Since(start) < 3*rtt; time.Sleep(time.Millisecond) {
			if _, err := s.Write([]byte("x")); err != nil {
				return
			}
		}
		w.Error("the writer was not told")
	})
}

func TestAlternatives(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		for _, name := range []protocol.ID{"/v2", "/v1"} {
			w.stock.SetStreamHandler(name, func(s network.Stream) { io.Copy(s, s); s.Close() })
		}
		streams := must(w.node.OpenStreams(w.ctx, w.to, []missive.Offer{
			{Protocol: "/v3", Payload: []byte("three"), Alternatives: []missive.Offer{{Protocol: "/v2", Payload: []byte("two")}, {Protocol: "/v1"}}},
			{Protocol: "/v4", Alternatives: []missive.Offer{{Protocol: "/v3"}}},
		}))
		defer streams[0].Close()
		defer streams[1].Close()
		must(streams[0].Write([]byte(" and more")))
		check(w, streams[0].CloseWrite())
		if chosen := must(streams[0].Accepted(w.ctx)); chosen != "/v2" {
			w.Errorf("chose %s", chosen)
		}
		wantRead(w, streams[0], "two and more")
		_, err := streams[1].Accepted(w.ctx)
		wantError(w, err, missive.ErrUnsupported)
	})
}

func TestDeadlinesAndClose(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.stock.SetStreamHandler("/late", func(s network.Stream) {
			time.Sleep(5 * time.Second)
			n, _ := io.Copy(io.Discard, s)
			binary.Write(s, binary.BigEndian, n)
			s.Close()
		})
		s := must(w.node.OpenStream(w.ctx, w.to, "/late"))
		for _, limit := range []time.Duration{rtt / 2, 2 * rtt} { // before the protocol is accepted, and after
			s.SetReadDeadline(time.Now().Add(limit))
			_, err := s.Read(make([]byte, 1))
			wantError(w, err, os.ErrDeadlineExceeded)
		}
		s.SetDeadline(time.Now().Add(time.Second))
		written, err := s.Write(make([]byte, 4<<20))
		wantError(w, err, os.ErrDeadlineExceeded)
		s.SetDeadline(time.Time{})
		check(w, s.CloseWrite())
		wantRead(w, s, string(binary.BigEndian.AppendUint64(nil, uint64(written))))
		s.Close()

		s = must(w.node.OpenStream(w.ctx, w.to, "/late"))
		time.AfterFunc(time.Second, func() { s.Close() })
		_, err = s.Read(make([]byte, 1))
		wantError(w, err, net.ErrClosed)
	})
}

func TestEchoesWithResetsNeverHang(t *testing.T) {
	onBoth(t, setup{link: missivetest.Link{BitsPerSecond: 20e6, Buffer: 10 << 10}}, func(w *world) {
		w.stock.SetStreamHandler("/copy", func(s network.Stream) {
			if _, err := io.Copy(s, s); err != nil {
				s.Reset()
			}
			s.Close()
		})
		w.node.HandleStream("/copy", func(_ context.Context, s *missive.Stream) error { _, err := io.Copy(s, s); return err })
		w.dialNode()
		type stream interface {
			io.ReadWriteCloser
			CloseWrite() error
			Reset() error
		}
		data, chance := random(40<<10), rand.New(rand.NewPCG(1, 2))
		var all sync.WaitGroup
		for i := range 64 {
			var s stream
			if i%2 == 0 {
				s = must(w.node.OpenStream(w.ctx, w.to, "/copy"))
			} else {
				s = must(w.stock.NewStream(w.ctx, w.node.ID(), "/copy"))
			}
			reset := chance.IntN(3) == 0
			if reset {
				time.AfterFunc(time.Duration(chance.Int64N(int64(time.Second))), func() { s.Reset() })
			}
			all.Go(func() { s.Write(data); s.CloseWrite() })
			all.Go(func() {
				defer s.Close()
				if got, err := io.ReadAll(s); !reset && !bytes.Equal(got, data) {
					w.Errorf("stream %d: %d bytes, error %v", i, len(got), err)
				}
			})
		}
		all.Wait()
	})
}

func TestPerfIsOffUnlessAskedFor(t *testing.T) {
	for _, serve := range []bool{false, true} {
		simulate(t, onTCP, setup{config: missive.Config{ServePerf: serve}}, func(w *world) {
			w.dialNode()
			s, err := w.stock.NewStream(w.ctx, w.node.ID(), "/perf/1.0.0")
			if (err == nil) != serve {
				w.Fatalf("ServePerf is %v, and the error %v", serve, err)
			} else if serve {
				defer s.Close()
				must(s.Write(append(binary.BigEndian.AppendUint64(nil, 100_000), "an upload"...)))
				check(w, s.CloseWrite())
				wantRead(w, s, string(make([]byte, 100_000)))
			}
		})
	}
}
