package missive_test

// Moves that come at a bad moment.

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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

// Bob acknowledges packets while his refusal is under way, and discards what they carry.
func TestASessionDoesNotBeginAgainOnceItsDataWasAcknowledged(t *testing.T) {
	const sealed, ackSize = 8, 60
	var admitted atomic.Bool
	among(t, clean, []string{"udp", "tcp"}, func(p *pair) {
		got := collect(p, p.bob, proto)
		p.net.SetFilter(func(packet missivetest.Packet) bool { // the refusal is lost
			return packet.TCP || packet.From.Addr() != p.bobHost.IP() || packet.Data[0] != sealed || len(packet.Data) < ackSize
		})
		p.send(numbered(0, 2000))
		time.Sleep(300 * time.Millisecond)
		p.bobHost.BlockUDP(true)
		admitted.Store(true)
		if err := p.alice.Flush(p.ctx); !errors.Is(err, missive.ErrPeerClosed) {
			p.Errorf("Flush returned %v, and %d messages have arrived", err, len(got.numbers()))
		}
		p.ask()
	}, func(_, bob *missive.Config) {
		bob.Admit = func(peer.ID) error {
			if !admitted.Load() {
				return errors.New("not yet, for a reason that is longer than an acknowledgement")
			}
			return nil
		}
	})
}
