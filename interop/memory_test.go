package interop_test

import (
	"context"
	"io"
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

// stallAfter serves a protocol that reads so much of each stream, and then waits for stop.
func (w *world) stallAfter(n int64) (stop func()) {
	ctx, stop := context.WithCancel(w.ctx)
	w.node.HandleStream("/stall", func(handler context.Context, s *missive.Stream) error {
		_, err := io.CopyN(io.Discard, s, n)
		select {
		case <-ctx.Done():
		case <-handler.Done():
		}
		return err
	})
	return stop
}

func TestYamuxWindowsGrowWithinTheNodesBuffer(t *testing.T) {
	simulate(t, onTCP, smallNode, func(w *world) {
		const read = 3 << 20
		for range 2 { // the second time, the growth has been given back
			stop, waiting := w.stallAfter(read), 0
			for range 3 {
				waiting += must(w.fill(w.anotherHost())) - read
			}
			if grown := waiting - 3*256<<10; grown <= 0 || grown > 1<<20 || len(w.node.Stats().Conns)%3 != 0 {
				w.Errorf("%d bytes wait, and %d connections are open", waiting, len(w.node.Stats().Conns))
			}
			stop()
			time.Sleep(15 * time.Second)
		}
	})
}

func TestUnreadYamuxStreamsCountAgainstTheNodesBuffer(t *testing.T) {
	simulate(t, onTCP, smallNode, func(w *world) {
		defer w.stallAfter(0)()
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
