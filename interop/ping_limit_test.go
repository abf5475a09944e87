package interop_test

import (
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/ping"

	"github.com/missive/missive"
)

func pingOn(s io.ReadWriter) error {
	echo := make([]byte, ping.PingSize)
	if _, err := s.Write(echo); err != nil {
		return err
	}
	_, err := io.ReadFull(s, echo)
	return err
}

func TestPingServesTwoStreamsForEachPeer(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		w.dialNode()
		native := w.net.Host().Node(w, missive.Config{})
		for refusals, open := range []func() io.ReadWriteCloser{
			func() io.ReadWriteCloser { return must(w.stock.NewStream(w.ctx, w.node.ID(), ping.ID)) },
			func() io.ReadWriteCloser { return must(native.OpenStream(w.ctx, w.node.Addr(), ping.ID)) },
		} {
			first, second := open(), open()
			check(w, pingOn(first))
			check(w, pingOn(second))
			third := open()
			if err := pingOn(third); err == nil || w.node.Stats().Drops["stream_limit"] != uint64(refusals+1) {
				w.Errorf("a third stream got %v, and the drops are %v", err, w.node.Stats().Drops)
			}
			third.Close()
			check(w, pingOn(first))
			first.Close()
			time.Sleep(rtt)
			fourth := open() // these two stay open, and do not count against the next peer
			check(w, pingOn(fourth))
			defer second.Close()
			defer fourth.Close()
		}
	})
}
