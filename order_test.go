package missive_test

import (
	"context"
	"testing"
	"time"

	"github.com/missive/missive"
)

func TestReplaySafeMessagesKeepTheirOrder(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		s := &sink{t: p}
		p.bob.Handle(proto, func(ctx context.Context, m *missive.Message) error {
			time.Sleep(100 * time.Millisecond)
			return s.handle(ctx, m)
		}, missive.ReplaySafe)
		for n := range 50 {
			p.send(numbered(n, 0), missive.ReplaySafe)
			if n%10 == 9 {
				must(p, p.alice.Disconnect(p.bob.ID()))
			}
		}
		s.wantAll(50)
	})
}
