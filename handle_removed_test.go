package missive_test

import (
	"context"
	"errors"
	"testing"

	"github.com/missive/missive"
)

func TestARemovedHandlerIsUnsupportedOnAnOpenChannel(t *testing.T) {
	for _, transport := range []string{"udp", "tcp"} {
		simulate(t, transport, clean, func(p *pair) {
			p.bob.Handle(proto, func(context.Context, *missive.Message) error { return nil })
			if _, err := p.alice.Request(p.ctx, p.to, proto, nil); err != nil {
				p.Fatal(err)
			}
			p.bob.Handle(proto, nil)
			if _, err := p.alice.Request(p.ctx, p.to, proto, nil); !errors.Is(err, missive.ErrUnsupported) {
				p.Errorf("over %s: %v", transport, err)
			}
		})
	}
}
