package missive_test

// Feature 128, by the script.

import (
	"context"
	"testing"

	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
)

func TestWireErrorCodesNeedTheirFeature(t *testing.T) {
	for name, c := range map[string]struct {
		features     uint32
		reset, close string
	}{
		"with":    {128, "0a06 0806 1008 302a", "3a02 082b"},
		"without": {64, "0a04 0806 1008", ""},
	} {
		onWire(t, name, func(p *pair) {
			bob := hostbridge.Of(p.bob)
			bob.Handle(proto, &session.Handler{Stream: func(_ context.Context, s session.Stream) error { return s.ResetWithCode(42) }})
			request := multigramRequest(&pb.StreamHeader{Protocol: byName(proto)})
			request.Features = &c.features
			s := p.scriptDials()
			s.exchange(request)
			s.wantHex(s.awaitControl(), c.reset)
			bob.Sessions()[0].CloseWithCode(43)
			if c.close != "" {
				s.wantHex(s.awaitControl(), c.close)
			} else {
				s.wantEnd(rtt) // a last word would be waited for
			}
		})
	}
}
