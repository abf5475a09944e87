package missive_test

// Moves that come at a bad moment.

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
)

// Over TCP an Unordered sender is in order anyway, so the handler takes it. Either end may be the
// first to send on the next path: bob is, if he has credit to grant.
func TestAHandlerThatDemandsOrderGetsNoDisorderAfterAMove(t *testing.T) {
	for name, bobFirst := range map[string]bool{"the sender goes first": false, "the receiver goes first": true} {
		t.Run(name, func(t *testing.T) {
			among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
				const before, after = 60, 50
				got, handling := &sink{t: p}, make(chan struct{})
				p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
					<-handling
					return got.handle(ctx, m)
				}, missive.Require(message.Ordered))
				if !bobFirst {
					close(handling)
				}
				p.bobHost.BlockUDP(true)
				for n := range before {
					p.send(numbered(n, 1000), missive.Unordered)
				}
				p.flush()
				p.bobHost.BlockUDP(false)
				p.awaitPath("udp")
				time.Sleep(2 * time.Second)
				if bobFirst {
					close(handling)
				}
				time.Sleep(time.Second)

				p.net.SetDefaultLink(missivetest.Link{Delay: rtt / 2, Loss: 0.2, Seed: 1})
				var err error
				for n := before; n < before+after && err == nil; n++ {
					err = p.alice.Send(p.ctx, p.to, proto, numbered(n, 1000), missive.Unordered)
				}
				time.Sleep(5 * time.Second)
				got.wantAll(before)
				wantIs(p, errors.Join(err, p.alice.Flush(p.ctx)), missive.ErrGuarantees)
			})
		})
	}
}
