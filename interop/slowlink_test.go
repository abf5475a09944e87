package interop_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

var slowMessage = bytes.Repeat([]byte("slow!"), 30_000)

func onSlowLinks(t *testing.T, test func(*world)) {
	for name, security := range map[string]libp2p.Option{"noise": onlyNoise, "tls": onlyTLS} {
		for _, kbits := range []int{20, 40} {
			t.Run(fmt.Sprint(name, " ", kbits, " kbit"), func(t *testing.T) {
				simulate(t, onTCP, setup{link: missivetest.Link{BitsPerSecond: kbits * 1000}, options: []libp2p.Option{security}}, test)
			})
		}
	}
}

func TestSendingToAHostOverASlowLink(t *testing.T) {
	onSlowLinks(t, func(w *world) {
		got := make(chan []byte, 1)
		serveFrames(w.stock, "/note", func(_ network.Stream, data []byte) { got <- data })
		check(w, w.node.Send(w.ctx, w.to, "/note", slowMessage))
		time.Sleep(time.Second)
		w.roundTrips() // its proposal waits behind the message
		check(w, w.node.Flush(w.ctx))
		if !bytes.Equal(<-got, slowMessage) {
			w.Error("the message differs")
		}
	})
}

func TestReceivingFromAHostOverASlowLink(t *testing.T) {
	onSlowLinks(t, func(w *world) {
		got := make(chan []byte, 1)
		w.node.Handle("/note", func(_ context.Context, m *missive.Message) error {
			got <- bytes.Clone(m.Data())
			return nil
		})
		w.dialNode()
		s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/note"))
		defer s.Close()
		must(s.Write(nil)) // the proposal
		// Go-libp2p gives up if its socket takes 10 s to take a frame, so these come as it has room.
		for piece := range slices.Chunk(frame(slowMessage), 60_000) {
			_, err := s.Write(piece)
			check(w, err)
			time.Sleep(22 * time.Second)
		}
		select {
		case data := <-got:
			if !bytes.Equal(data, slowMessage) {
				w.Error("the message differs")
			}
		case <-time.After(time.Minute):
			w.Error("the message did not arrive")
		}
	})
}

func TestAHostThatFallsSilentOnASlowLink(t *testing.T) {
	onSlowLinks(t, func(w *world) {
		serveFrames(w.stock, "/note", func(network.Stream, []byte) {})
		check(w, w.node.Send(w.ctx, w.to, "/note", slowMessage))
		time.Sleep(25 * time.Second)
		w.net.Partition(w.nodeSocket, w.stockHost)
		cut := time.Now()
		wantError(w, w.node.Flush(w.ctx), missive.ErrTimeout)
		if took := time.Since(cut); took < 15*time.Second || took > 20*time.Second {
			w.Errorf("it took %v", took)
		}
	})
}

// A second connection has the first probed, whose answer waits behind the data.
func TestBothEndsDialOverASlowLink(t *testing.T) {
	onSlowLinks(t, func(w *world) {
		serveFrames(w.stock, "/note", func(network.Stream, []byte) {})
		var dialling sync.WaitGroup
		dialling.Go(func() { w.stock.Connect(w.ctx, infoOf(w.node)) })
		defer dialling.Wait()
		check(w, w.node.Send(w.ctx, w.to, "/note", slowMessage))
		check(w, w.node.Flush(w.ctx))
	})
}
