package interop_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"

	"github.com/missive/missive"
)

func TestAReservationAtAGoRelayFollowsItsHost(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		defer must(relay.New(w.stock)).Close()
		check(w, w.node.Reserve(w.ctx, w.to))
		time.Sleep(time.Second)
		w.nodeSocket.Move(nil)
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		caller := newNode(w, missive.Config{Network: w.net.Host(), NoHolePunching: true})
		all := w.node.Addr().Multiaddrs()
		_, err := caller.Ping(ctx, missive.AddrOf(w.node.ID(), slices.Delete(all, 0, 1)...))
		check(w, err)
	})
}
