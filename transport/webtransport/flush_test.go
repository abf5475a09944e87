package webtransport_test

// What a node relies on towards a libp2p peer, which acknowledges nothing itself.

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

// muxers is a receiver that passes on each connection's muxer.
type muxers chan route.Muxer

func (muxers) Receive(...*message.Message) {}

func (m muxers) Notify(e route.Event) {
	if muxer, _ := route.MuxerKey.Get(e.Context); e.Kind == route.Opened {
		m <- muxer
	}
}

func (l *lab) connect() (dialer, listener route.Muxer, dialerHost *missivetest.Host) {
	dialerHost = l.network.Host()
	ours, theirs := make(muxers, 1), make(muxers, 1)
	a := alone(2, dialerHost)
	b := alone(1, l.host)
	l.Cleanup(func() {
		a.Close()
		b.Close()
	})
	bound := must(b.Listen(ma.StringCast("/ip4/"+l.host.IP().String()+"/udp/4002/quic-v1/webtransport"), theirs))
	must(a.Dial(l.Context(), bound, ours))
	return <-ours, <-theirs, dialerHost
}

func flush(ctx context.Context, f any, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return f.(route.Flusher).Flush(ctx)
}

func TestFlushWaitsForEveryByte(t *testing.T) {
	inLab(t, missivetest.Link{Loss: 0.05, Reorder: 0.05, Seed: 3}, func(l *lab) {
		dialer, listener, dialerHost := l.connect()
		for _, ends := range [][2]route.Muxer{{dialer, listener}, {listener, dialer}} {
			opened := must(ends[0].OpenStream(l.Context()))
			must(opened.Write([]byte{0}))
			accepted := must(ends[1].AcceptStream())
			for i, s := range []route.Stream{opened, accepted} {
				must(s.Write(make([]byte, 100_000)))
				check(l, flush(l.Context(), s, time.Minute))

				l.network.Partition(l.host, dialerHost)
				must(s.Write([]byte{1}))
				wantError(l, flush(l.Context(), s, time.Second), context.DeadlineExceeded)
				wantError(l, flush(l.Context(), ends[i], time.Second), context.DeadlineExceeded)
				l.network.Heal(l.host, dialerHost)
				check(l, s.CloseWrite())
				check(l, flush(l.Context(), ends[i], time.Minute))
			}
			if data, err := io.ReadAll(accepted); len(data) != 100_002 || err != nil {
				l.Fatalf("read %d bytes: %v", len(data), err)
			}
		}
	})
}

func TestAResetShowsInEveryCall(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		dialer, listener, _ := l.connect()
		s := must(dialer.OpenStream(l.Context()))
		go s.Write(make([]byte, 1<<20)) // more than a window
		check(l, must(listener.AcceptStream()).Reset())
		wantError(l, flush(l.Context(), s, time.Second), route.ErrReset)
		wantError(l, context.Cause(s.(route.ResetWatcher).ResetContext()), route.ErrReset)
		_, err := s.Read(make([]byte, 1))
		wantError(l, err, route.ErrReset)

		if took := must(dialer.Ping(l.Context())); took < 2*oneWay {
			l.Errorf("a ping took %v", took)
		}
		check(l, listener.(route.ErrorCloser).CloseWithError(route.ErrLimit))
		_, err = dialer.AcceptStream()
		wantError(l, err, route.ErrPeerClosed)
		wantError(l, err, route.ErrLimit)
	})
}

func TestUnreadBytesAreMetered(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		const limit = 50_000
		dialer, listener, _ := l.connect()
		var total atomic.Int64
		listener.(route.MeteredMuxer).Meter(func(change, unread int) error {
			total.Add(int64(change))
			if change > 0 && unread > limit {
				return route.ErrLimit
			}
			return nil
		})
		wantUnread := func(want int64) {
			l.Helper()
			time.Sleep(time.Second)
			if got := total.Load(); got != want {
				l.Fatalf("%d bytes are counted, and %d unread", got, want)
			}
		}
		s := must(dialer.OpenStream(l.Context()))
		must(s.Write([]byte{0}))
		accepted := must(listener.AcceptStream())
		must(s.Write(make([]byte, 30_000)))
		wantUnread(30_001)
		must(io.ReadFull(accepted, make([]byte, 10_000)))
		wantUnread(20_001)
		s.Write(make([]byte, limit))
		wantUnread(0)
		_, err := s.Read(make([]byte, 1))
		wantError(l, err, route.ErrReset)
	})
}
