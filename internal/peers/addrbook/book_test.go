package addrbook

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

func atPort(n int) []ma.Multiaddr {
	return []ma.Multiaddr{ma.StringCast(fmt.Sprint("/ip4/192.0.2.1/tcp/", n))}
}

func wantAddrs(t *testing.T, got []ma.Multiaddr, want ...[]ma.Multiaddr) {
	t.Helper()
	if !slices.EqualFunc(got, slices.Concat(want...), ma.Multiaddr.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStrangersDoNotPushOutAddressesThatMatter(t *testing.T) {
	book := New()
	remote := atPort(1)[0]
	visit := func(id peer.ID, addrs []ma.Multiaddr) (leave func()) {
		book.Pin(id)
		book.Learn(id, remote, addrs)
		return func() { book.Unpin(id) }
	}
	want := func(id peer.ID, addrs []ma.Multiaddr, known bool) {
		t.Helper()
		if got := book.Addrs(id); slices.ContainsFunc(got, addrs[0].Equal) != known {
			t.Errorf("%q is known at %v", string(id), got)
		}
	}
	book.SetGiven("given", atPort(2))
	for port := range 2 * maxLearned {
		visit("given", atPort(100+port))()
	}
	want("given", atPort(2), true)
	leave := visit("connected", atPort(3))
	visit("gone", atPort(4))()
	for i := range maxPeers {
		visit(peer.ID(fmt.Sprint(i)), atPort(5))()
	}
	want("given", atPort(2), true)
	want("connected", atPort(3), true)
	leave()
	want("connected", atPort(3), true)
	want("gone", atPort(4), false)
}

func TestNewestAddressesComeFirstAndGivenOnesLast(t *testing.T) {
	book := New()
	book.SetGiven("peer", slices.Concat(atPort(1), atPort(2)))
	book.Add("peer", slices.Concat(atPort(2), atPort(3)))
	book.Pin("peer")
	book.Add("peer", atPort(3))
	wantAddrs(t, book.Addrs("peer"), atPort(3), atPort(2), atPort(1))
	for port := range 2 * maxLearned {
		book.Add("peer", atPort(100+port))
	}
	if got := len(book.Addrs("peer")); got != maxLearned+2 {
		t.Errorf("%d addresses are kept", got)
	}
}

func TestAPeerCanNameOnlyItsOwnHost(t *testing.T) {
	book := New()
	circuit := ma.StringCast("/ip4/192.0.2.1/tcp/1/p2p-circuit")
	book.Learn("direct", atPort(1)[0], []ma.Multiaddr{
		ma.StringCast("/ip4/192.0.2.2/tcp/2"),
		ma.StringCast("/dns/example.com/tcp/2"),
		ma.StringCast("/ip4/192.0.2.1/tcp/2" + strings.Repeat("/ws", maxAddrParts)),
		ma.StringCast("/ip4/192.0.2.1/tcp/2/sni/" + strings.Repeat("a", maxAddrBytes)),
		atPort(3)[0],
	})
	wantAddrs(t, book.Addrs("direct"), atPort(3))

	book.Learn("relayed", circuit, atPort(2))
	wantAddrs(t, book.Addrs("relayed"))
	book.Learn("relayed", circuit, []ma.Multiaddr{ma.StringCast("/ip4/192.0.2.9/tcp/9/p2p-circuit")})
	wantAddrs(t, book.Addrs("relayed"), []ma.Multiaddr{circuit})
}

func TestRelayedAddressesFollowDirectOnes(t *testing.T) {
	var own Own
	own.SetRelayed(atPort(2))
	before := own.Addrs()
	own.AddListeners(atPort(1))
	wantAddrs(t, own.Addrs(), atPort(1), atPort(2))
	own.SetRelayed(nil)
	wantAddrs(t, own.Addrs(), atPort(1))
	wantAddrs(t, before, atPort(2))
}
