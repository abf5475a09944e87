package interop_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"github.com/missive/missive"
)

var smallNode = setup{config: missive.Config{Limits: missive.Limits{NodeBuffer: 3 << 20}}}

func (w *world) anotherHost() host.Host {
	h := w.newHost(w.net.Host())
	check(w, h.Connect(w.ctx, infoOf(w.node)))
	return h
}

// fill writes to a new stream until that stalls, and returns how much it took.
func (w *world) fill(h host.Host) (int, error) {
	s, err := h.NewStream(w.ctx, w.node.ID(), "/stall")
	if err != nil {
		return 0, err
	}
	s.SetWriteDeadline(time.Now().Add(8 * time.Second))
	n, _ := s.Write(make([]byte, 16<<20))
	return n, nil
}

// stall serves a protocol whose streams stay open until stop. Only the caller reads them.
func (w *world) stall() (accepted <-chan *missive.Stream, stop func()) {
	ctx, stop := context.WithCancel(w.ctx)
	streams := make(chan *missive.Stream, 32)
	w.node.HandleStream("/stall", func(handler context.Context, s *missive.Stream) error {
		streams <- s
		select {
		case <-ctx.Done():
		case <-handler.Done():
		}
		return nil
	})
	return streams, stop
}

// grownWindow reads a new stream from h fast, so that its window grows, then slowly, and
// returns the most that the writer got ahead. One look would not do: yamux gives credit
// half a window at a time, so what waits at any one moment may be next to nothing.
func (w *world) grownWindow(h host.Host, accepted <-chan *missive.Stream) (most int64) {
	out := must(h.NewStream(w.ctx, w.node.ID(), "/stall"))
	var written atomic.Int64
	go func() {
		for piece := make([]byte, 16<<10); ; {
			n, err := out.Write(piece)
			written.Add(int64(n))
			if err != nil {
				return
			}
		}
	}()
	in := <-accepted
	read := must(io.CopyN(io.Discard, in, 3<<20))
	for range 64 {
		time.Sleep(time.Second)
		most = max(most, written.Load()-read)
		read += must(io.CopyN(io.Discard, in, 32<<10))
	}
	return most
}

func TestYamuxWindowsGrowWithinTheNodesBuffer(t *testing.T) {
	simulate(t, onTCP, smallNode, func(w *world) {
		const first, allowed = 256 << 10, 1 << 20
		for round := 1; round <= 2; round++ { // the second time, the growth has been given back
			accepted, stop := w.stall()
			var windows [3]int64
			for i := range windows {
				windows[i] = w.grownWindow(w.anotherHost(), accepted)
			}
			if grown := windows[0] + windows[1] + windows[2] - 3*first; windows[0] < first*3/2 || grown > allowed {
				w.Errorf("round %d: the windows are %d bytes", round, windows)
			}
			if open := len(w.node.Stats().Conns); open != 3*round {
				w.Errorf("round %d: %d connections are open", round, open)
			}
			stop()
			time.Sleep(15 * time.Second)
		}
	})
}

func TestUnreadYamuxStreamsCountAgainstTheNodesBuffer(t *testing.T) {
	simulate(t, onTCP, smallNode, func(w *world) {
		_, stop := w.stall()
		defer stop()
		events, modest, greedy := w.node.Events(w.ctx), w.anotherHost(), w.anotherHost()
		for range 4 {
			must(w.fill(modest))
		}
		for range 9 { // the thirteenth window is one too many
			must(w.fill(greedy))
		}
		if conns := w.node.Stats().Conns; len(conns) != 1 || conns[0].Peer != modest.ID() {
			w.Fatalf("the node kept %+v", conns)
		}
		for e := range events {
			if e.Kind == missive.Disconnected {
				wantError(w, e.Err, missive.ErrLimit)
				break
			}
		}
		for range 4 { // its share is free again
			must(w.fill(modest))
		}
		must(ask(w.ctx, modest, w.node.ID(), "/echo", random(200<<10)))
	})
}
