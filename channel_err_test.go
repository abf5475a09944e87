package missive_test

import (
	"errors"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
)

func TestChannelReportsThatItHasEnded(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, echo)
		c, err := p.alice.OpenChannel(p.ctx, p.to, proto)
		must(p, err)
		_, err = c.Request(p.ctx, nil)
		must(p, errors.Join(err, c.Err(), p.bob.Disconnect(p.alice.ID())))
		time.Sleep(rtt)
		if err := c.Err(); !errors.Is(err, missive.ErrPeerClosed) {
			p.Fatalf("Err is %v", err)
		}
	})
}

func TestGuaranteesOfOptions(t *testing.T) {
	const both = message.Reliable | message.Ordered
	for option, want := range map[missive.Option]message.Props{
		missive.Urgent: both, missive.Unordered: message.Reliable, missive.Unreliable: message.Ordered,
		missive.Lifetime(time.Second): message.Ordered, missive.Without(both): 0,
	} {
		if got := missive.Guarantees(option) & both; got != want {
			t.Errorf("%T gives %v, want %v", option, got, want)
		}
	}
}
