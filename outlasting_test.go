package missive_test

// Faults of paths that meet each other, or a handshake. The random test finds such cases.

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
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

// A circuit is dialled on the session to the relay, which only then turns out to be lost.
func TestARelaysRestartIsNotTakenForThePeers(t *testing.T) {
	behindNATs(t, missive.RelayLimits{}, func(n *natted) {
		n.ask()
		time.Sleep(15 * time.Second) // the first circuit is closed
		n.wantPath("udp", "direct")
		n.relayHost.Kill()
		n.blocked.Store(true)
		answered := make(chan error)
		go func() {
			_, err := n.alice.Request(n.ctx, n.to, "/echo", nil)
			answered <- err
		}()
		time.Sleep(2 * time.Second)
		newNode(n, n.config)
		must(n, <-answered)
	})
}

// The dialer learns the session's id from the response, which is held up.
func TestAListenerDialsBackBeforeItsResponseHasArrived(t *testing.T) {
	among(t, clean, []string{"quic"}, func(p *pair) {
		start := time.Now()
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			return packet.From.Addr() != p.bobHost.IP() || time.Since(start) < rtt || time.Since(start) > 5*time.Second
		})
		p.ask()
	}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn["tcp"]} })
}

func TestDialsThatCrossOutlastAnOutage(t *testing.T) {
	for transport := range listenOn {
		t.Run(transport, func(t *testing.T) {
			for cutAt := rtt / 4; cutAt < 5*rtt; cutAt += rtt / 2 {
				among(t, clean, []string{transport}, func(p *pair) {
					p.alice.Handle("/echo", echo)
					var callers sync.WaitGroup
					for from, to := range map[*missive.Node]*missive.Node{p.alice: p.bob, p.bob: p.alice} {
						callers.Go(func() {
							if _, err := from.Request(p.ctx, to.Addr(), "/echo", nil); err != nil {
								t.Errorf("cut at %v: %v", cutAt, err)
							}
						})
					}
					time.Sleep(cutAt)
					p.net.Partition(p.aliceHost, p.bobHost)
					time.Sleep(3 * time.Second)
					p.net.Heal(p.aliceHost, p.bobHost)
					callers.Wait()
				}, func(alice, _ *missive.Config) { alice.Listen = []string{listenOn[transport]} })
			}
		})
	}
}
