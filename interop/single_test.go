package interop_test

// A stream on a connection of its own, between two Missive nodes.

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// onSingle runs test over TCP and QUIC. Open opens a stream that the given function serves.
func onSingle(t *testing.T, test func(t *testing.T, open func(missive.Offer, func(*missive.Stream)) *missive.Stream)) {
	for name, listen := range map[string]string{"tcp": onTCP, "quic": onQUIC} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
				alice, bob := network.Host().Node(t, missive.Config{}), network.Host().Node(t, missive.Config{Listen: []string{listen}})
				test(t, func(offer missive.Offer, serve func(*missive.Stream)) *missive.Stream {
					offer.Protocol = "/single"
					bob.HandleStream(offer.Protocol, func(_ context.Context, s *missive.Stream) error { serve(s); return nil })
					return must(alice.OpenSingleStream(t.Context(), bob.Addr(), offer))
				})
			})
		})
	}
}

func TestClosingASingleStreamLosesNothing(t *testing.T) {
	data := random(700 << 10)
	onSingle(t, func(t *testing.T, open func(missive.Offer, func(*missive.Stream)) *missive.Stream) {
		// The handler leaves the request unread, and the reader is slow.
		s := open(missive.Offer{}, func(s *missive.Stream) { s.Write(data) })
		must(s.Write([]byte("unread")))
		check(t, s.CloseWrite())
		time.Sleep(5 * time.Second)
		if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, data) {
			t.Errorf("a download of %d bytes: %v", len(got), err)
		}
		check(t, s.Close())

		// The handler ends its direction first.
		uploads := make(chan []byte, 1)
		s = open(missive.Offer{}, func(s *missive.Stream) { s.CloseWrite(); got, _ := io.ReadAll(s); uploads <- got })
		must(s.Write(data))
		check(t, s.CloseWrite())
		must(io.ReadAll(s))
		check(t, s.Close())
		if got := <-uploads; !bytes.Equal(got, data) {
			t.Errorf("an upload of %d bytes", len(got))
		}
	})
}

func TestASingleStreamOneWay(t *testing.T) {
	onSingle(t, func(t *testing.T, open func(missive.Offer, func(*missive.Stream)) *missive.Stream) {
		received := make(chan error, 1)
		open(missive.Offer{Payload: []byte("news"), OneWay: true}, func(s *missive.Stream) {
			s.SetDeadline(time.Now().Add(time.Second))
			got, err := io.ReadAll(s)
			received <- err
			if string(got) != "news" {
				t.Errorf("received %q", got)
			}
		})
		check(t, <-received)
	})
}

func TestASingleStreamEndsCallsAsOthersDo(t *testing.T) {
	echo := func(s *missive.Stream) { io.Copy(s, s) }
	onSingle(t, func(t *testing.T, open func(missive.Offer, func(*missive.Stream)) *missive.Stream) {
		buf := make([]byte, 1)
		read := func(s *missive.Stream) error { _, err := s.Read(buf); return err }
		write := func(s *missive.Stream, n int) error { _, err := s.Write(make([]byte, n)); return err }

		s := open(missive.Offer{Payload: []byte("x")}, echo)
		s.SetReadDeadline(time.Now().Add(rtt / 10)) // before the answer
		wantError(t, read(s), os.ErrDeadlineExceeded)
		s.SetReadDeadline(time.Now().Add(time.Second))
		check(t, read(s))
		wantError(t, read(s), os.ErrDeadlineExceeded)
		check(t, s.Reset())
		wantError(t, read(s), missive.ErrReset)
		wantError(t, write(s, 1), missive.ErrReset)

		for _, after := range []time.Duration{rtt / 10, time.Second} {
			s, start := open(missive.Offer{}, echo), time.Now()
			time.AfterFunc(after, func() { s.Close() })
			wantError(t, read(s), net.ErrClosed)
			if time.Since(start) != after {
				t.Errorf("a Read outlived Close by %v", time.Since(start)-after)
			}
			wantError(t, write(s, 1), net.ErrClosed)
		}

		s, start := open(missive.Offer{}, func(*missive.Stream) {}), time.Now()
		if write(s, 64<<20) == nil || time.Since(start) > 10*time.Second {
			t.Errorf("a peer that had closed took writes for %v", time.Since(start))
		}
	})
}
