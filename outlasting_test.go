package missive_test

// Faults of paths that meet each other, or a handshake. The random test finds such cases.

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
)

// The move gives them a new channel, which has other layers.
func TestRedundantMessagesKeepTheirOrderOnMovingToUDP(t *testing.T) {
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		var running, handled atomic.Int32
		p.bob.Handle(proto, func(context.Context, *missive.Message) error {
			if running.Add(1) > 1 {
				t.Error("a message has overtaken the one before")
			}
			time.Sleep(10 * time.Second)
			running.Add(-1)
			handled.Add(1)
			return nil
		})
		p.bobHost.BlockUDP(true)
		p.send(nil, missive.Redundant)
		p.bobHost.BlockUDP(false)
		p.awaitPath("udp")
		p.send(nil, missive.Redundant)
		time.Sleep(21 * time.Second)
		if handled.Load() != 2 {
			t.Errorf("%d were handled", handled.Load())
		}
	})
}
