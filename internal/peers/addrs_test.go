package peers

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
)

// A visitor is a session that only says who it is.
type visitor struct {
	session.Session
	id peer.ID
}

func atPort(n int) []ma.Multiaddr {
	return []ma.Multiaddr{ma.StringCast(fmt.Sprint("/ip4/192.0.2.1/tcp/", n))}
}

func (v visitor) Identity() session.Identity {
	return session.Identity{Peer: v.id, Remote: atPort(1)[0]}
}

func TestStrangersDoNotPushOutAddressesThatMatter(t *testing.T) {
	table := New(&session.Env{Logger: slog.New(slog.DiscardHandler)}, Config{Notify: func(session.Session, error) {}})
	visit := func(id peer.ID, addrs []ma.Multiaddr) (leave func()) {
		s := visitor{id: id}
		if err := table.Opened(s); err != nil {
			t.Fatal(err)
		}
		table.Learn(s, addrs)
		return func() {
			table.Closed(s, nil)
			table.Finished(s)
		}
	}
	want := func(id peer.ID, addrs []ma.Multiaddr, known bool) {
		t.Helper()
		if got := table.addrsOf(id); slices.ContainsFunc(got, addrs[0].Equal) != known {
			t.Errorf("%q is known at %v", string(id), got)
		}
	}
	table.rememberGiven("given", atPort(2))
	for port := range 2 * maxLearned {
		visit("given", atPort(100+port))()
	}
	want("given", atPort(2), true)
	leave := visit("connected", atPort(3))
	visit("gone", atPort(4))()
	for i := range maxRemembered {
		visit(peer.ID(fmt.Sprint(i)), atPort(5))()
	}
	want("given", atPort(2), true)
	want("connected", atPort(3), true)
	leave()
	want("connected", atPort(3), true)
	want("gone", atPort(4), false)
}
