package missive_test

import (
	"bytes"
	"context"
	"io"
	"testing"

	"github.com/missive/missive"
)

func TestBindingIsSharedByOneConnectionAlone(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
			_, err := s.Write(s.Binding())
			return err
		})
		var last []byte
		for range 3 { // later handshakes use another pattern
			s, err := p.alice.OpenStream(p.ctx, p.to, proto)
			must(p, err)
			theirs, err := io.ReadAll(s)
			must(p, err)
			if ours := s.Binding(); len(ours) != 32 || !bytes.Equal(ours, theirs) || bytes.Equal(ours, last) {
				p.Fatalf("ours is %x, theirs %x, and the last connection's %x", ours, theirs, last)
			}
			last = theirs
			must(p, s.Close())
			must(p, p.alice.Disconnect(p.bob.ID()))
		}
		if !p.bob.ID().MatchesPrivateKey(p.bob.Key()) {
			p.Fatal("Key is not the node's")
		}
	})
}
