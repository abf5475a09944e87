package native

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/pb"
)

// Another implementation must break the tie the same way, as docs/wire.md gives it.
func TestWhoStaysTheInitiator(t *testing.T) {
	for _, c := range []struct {
		peer          peer.ID
		instance      uint64
		claims, stays bool
	}{
		{"c", 1, true, true}, {"a", 9, true, false},
		{"b", 9, true, true}, {"b", 1, true, false},
		{"a", 1, false, true},
	} {
		env := &session.Env{Self: "b", Instance: 5}
		if got := staysInitiator(env, c.peer, &pb.ConnectionRequest{IsInitiator: &c.claims, Instance: &c.instance}); got != c.stays {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
