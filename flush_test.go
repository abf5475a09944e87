package missive_test

import (
	"errors"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A loss is reported once, but a Flush that waited for it must never return nil.
func TestEveryWaitingFlushReportsALoss(t *testing.T) {
	onBoth(t, func(p *pair) {
		collect(p, p.bob, proto)
		p.send(numbered(0, 8))
		p.flush()
		p.net.Partition(p.aliceHost, p.bobHost)
		p.send(numbered(1, 8))
		results := make(chan error, 3)
		go func() { results <- p.alice.Flush(p.ctx) }()
		go func() { results <- p.alice.Flush(p.ctx, p.bob.ID()) }()
		go func() { results <- p.alice.Flush(p.ctx, p.bob.ID()) }()
		time.Sleep(rtt)
		_ = p.alice.Close() // it reports the loss, unless a Flush was quicker
		for range cap(results) {
			if _, ok := errors.AsType[*missive.DeliveryError](<-results); !ok {
				p.Error("a Flush returned nil for a message that was lost")
			}
		}
	})
}

// A message that has been acknowledged is still not delivered while the peer holds it
// back, waiting to learn that an earlier one has expired.
func TestCloseDeliversWhatWaitsBehindAnExpiredMessage(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := collect(p, p.bob, proto)
		p.send(numbered(0, 0), missive.Lifetime(time.Minute))
		time.Sleep(time.Second)
		p.loseNext(500)
		p.send(numbered(99, 500), missive.Lifetime(rtt/2))
		time.Sleep(time.Millisecond)
		p.send(numbered(1, 0), missive.Lifetime(time.Minute))
		time.Sleep(time.Millisecond)
		p.net.SetFilter(func(packet missivetest.Packet) bool { return packet.From.Addr() != p.aliceHost.IP() })
		time.Sleep(3 * rtt)
		done := make(chan error)
		go func() { done <- p.alice.Close() }()
		time.Sleep(rtt)
		p.net.SetFilter(nil)
		wantIs(p, <-done, missive.ErrExpired)
		s.wantAll(2)
	})
}
