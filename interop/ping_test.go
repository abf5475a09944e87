package interop_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"

	"github.com/missive/missive"
)

// servePingStrictly allows two streams, as go-libp2p's default limits do, and is as slow
// to release one as a busy host. It returns how many are held.
func (w *world) servePingStrictly() *atomic.Int32 {
	held, service := new(atomic.Int32), ping.PingService{Host: w.stock}
	w.stock.SetStreamHandler(ping.ID, func(s network.Stream) {
		defer held.Add(-1)
		if held.Add(1) > 2 {
			s.ResetWithError(network.StreamResourceLimitExceeded)
			return
		}
		service.PingHandler(s)
		time.Sleep(time.Second)
	})
	return held
}

func (w *world) wantPing() {
	if took, err := w.node.Ping(w.ctx, w.to); err != nil || took < rtt || took > rtt*3/2 {
		w.Errorf("a ping took %v, error %v", took, err)
	}
}

func TestPingsStayWithinAHostsLimit(t *testing.T) {
	for name, pings := range map[string]func(*world){
		"in a row, for longer than the host keeps a stream": func(w *world) {
			for range 400 {
				w.wantPing()
			}
		},
		"at once": func(w *world) {
			start := time.Now()
			var all sync.WaitGroup
			for i := range 50 {
				all.Go(func() { time.Sleep(time.Duration(i) * time.Millisecond); w.wantPing() })
			}
			all.Wait()
			if time.Since(start) > 3*rtt {
				w.Errorf("they took %v", time.Since(start))
			}
		},
		"abandoned": func(w *world) {
			for range 20 {
				ctx, cancel := context.WithTimeout(w.ctx, rtt/3)
				_, err := w.node.Ping(ctx, w.to)
				cancel()
				wantError(w, err, context.DeadlineExceeded)
			}
			w.wantPing()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, setup{}, func(w *world) {
				held := w.servePingStrictly()
				w.roundTrips()
				pings(w)
				time.Sleep(5 * time.Second)
				if held.Load() != 0 {
					w.Errorf("%d streams are still open", held.Load())
				}
			})
		})
	}
}

func TestPingingAHostThatEchoesOnceForEachStream(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.stock.SetStreamHandler(ping.ID, func(s network.Stream) {
			defer s.Close()
			io.CopyN(s, s, ping.PingSize)
		})
		w.roundTrips()
		for range 3 {
			w.wantPing()
		}
		w.stock.SetStreamHandler(ping.ID, func(s network.Stream) { s.Reset() })
		_, err := w.node.Ping(w.ctx, w.to)
		wantError(w, err, missive.ErrReset)
	})
}
