package interop_test

// What a server has, towards stock peers.

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

func TestAGateSeesStockPeersBothWays(t *testing.T) {
	visitors := make(chan missive.Visitor, 10)
	errBanned := errors.New("banned")
	onBoth(t, setup{config: missive.Config{Gate: func(v missive.Visitor) error {
		visitors <- v
		return errBanned
	}}}, func(w *world) {
		wantError(w, w.node.Connect(w.ctx, w.to), errBanned)
		time.Sleep(time.Second)
		_ = w.stock.Connect(w.ctx, infoOf(w.node)) // it may learn of the refusal only later
		if reply, err := ask(w.ctx, w.stock, w.node.ID(), "/echo", []byte("hi")); err == nil {
			w.Errorf("it was served: %q", reply)
		}
		out, in := <-visitors, <-visitors
		if !out.Outbound || in.Outbound || in.Peer != w.stock.ID() || in.Token != "" || in.Remote[0].Value() != w.stockHost.IP().String() {
			w.Errorf("the gate saw %+v and %+v", out, in)
		}
		for len(visitors) > 0 {
			<-visitors
		}
	})
}

func TestAStockPeerJoinsAndIsKicked(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		left := make(chan peer.ID, 1)
		missive.NewRoster(w.node, nil, func(id peer.ID, _ int) { left <- id })
		gone := make(chan struct{})
		w.node.HandleStream("/watch", func(_ context.Context, s *missive.Stream) error {
			<-s.Done()
			close(gone)
			return nil
		})
		w.dialNode()
		s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/watch"))
		must(s.Write([]byte("x")))
		time.Sleep(time.Second)
		start := time.Now()
		check(w, w.node.Kick(w.stock.ID(), "bye"))
		<-gone
		if id := <-left; id != w.stock.ID() || time.Since(start) > 0 {
			w.Errorf("%s left after %v", id, time.Since(start))
		}
		_, err := io.ReadAll(s)
		if closed, ok := errors.AsType[*network.ConnError](err); !ok || closed.ErrorCode != network.ConnGated {
			w.Errorf("it saw %v", err)
		}
	})
}

func TestKickingAStockPeerReportsWhatItLacks(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		new(log).serve(w.stock)
		w.send("/log", "first")
		check(w, w.node.Flush(w.ctx))
		w.net.Partition(w.nodeSocket, w.stockHost)
		w.send("/log", "second")
		time.Sleep(time.Second)
		kicked := w.node.Kick(w.stock.ID(), "bye")
		time.Sleep(time.Second)
		wantDoubt(w, errors.Join(kicked, w.node.Flush(w.ctx)), "/log", missive.ErrClosed)
		start := time.Now()
		check(w, w.node.Close())
		if took := time.Since(start); took > 2*time.Second {
			w.Errorf("Close then took %v", took)
		}
	})
}

func TestAStockPeerCallsAListener(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		l := w.node.Listener("/who")
		w.dialNode()
		s := must(w.stock.NewStream(w.ctx, w.node.ID(), "/who"))
		must(s.Write([]byte("a")))
		conn := must(l.Accept())
		shutDown := make(chan error)
		go func() { shutDown <- w.node.Shutdown(w.ctx) }()
		time.AfterFunc(10*time.Second, func() { s.Write([]byte("b")) })
		must(io.ReadFull(conn, make([]byte, 2))) // a graceful shutdown lets it wait
		must(io.WriteString(conn, conn.RemoteAddr().String()))
		check(w, conn.Close())
		if got, err := io.ReadAll(s); err != nil || string(got) != w.stock.ID().String() {
			w.Errorf("read %q (%v)", got, err)
		}
		check(w, <-shutDown)
	})
}

func TestAStockPeerThatDoesNotRead(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		arrived, resume := new(log), make(chan struct{})
		serveFrames(w.stock, "/state", func(_ network.Stream, data []byte) {
			<-resume
			arrived.add(data[:4])
		})
		serveFrames(w.stock, "/chat", func(network.Stream, []byte) { <-resume })
		check(w, w.node.Connect(w.ctx, w.to))
		var refused error
		for n := 1000; n < 1400; n++ {
			data := strconv.Itoa(n) + strings.Repeat("x", 10000)
			w.send("/state", data, missive.Latest)
			refused = w.node.Send(w.ctx, w.to, "/chat", []byte(data), missive.NoWait)
			time.Sleep(time.Millisecond)
		}
		wantError(w, refused, missive.ErrWouldBlock)
		stats := w.node.Stats()
		if queued := stats.Conns[0].Queued; queued < 400<<10 || queued > 700<<10 || stats.Drops["superseded"] < 300 {
			w.Errorf("%d bytes are queued, with drops %v", queued, stats.Drops)
		}
		close(resume)
		time.Sleep(5 * time.Second)
		if got := arrived.all(); got[len(got)-1] != "1399" {
			w.Errorf("it ended with %s", got[len(got)-1])
		}
	})
}
