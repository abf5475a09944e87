package missive_test

import (
	"errors"
	"testing"
	"time"

	"github.com/missive/missive"
)

// A loss is reported once, but a Flush that waited for it must never say that all is well.
func TestEveryWaitingFlushHearsOfALoss(t *testing.T) {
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
				p.Error("a Flush vouched for a message that was lost")
			}
		}
	})
}
