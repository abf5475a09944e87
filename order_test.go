package missive_test

import (
	"context"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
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

func TestOptionsThatLookAlikeDoNotAbortEachOther(t *testing.T) {
	onBoth(t, func(p *pair) {
		s := collect(p, p.bob, proto)
		for n := range 200 {
			p.send(numbered(n, 0), []missive.Option{missive.Prefer(teleported), missive.Require(message.Acknowledged)}[n%2])
			time.Sleep(time.Millisecond)
		}
		p.flush()
		eventually(p, func() bool { return len(s.numbers()) == 200 })
	})
}
