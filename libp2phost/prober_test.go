package libp2phost

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

// The simulated network has no private addresses and no IPv6.
func TestOnlyPeersOnTheInternetAreAsked(t *testing.T) {
	own := []ma.Multiaddr{ma.StringCast("/ip4/203.0.113.1/tcp/1"), ma.StringCast("/ip6/2001:db8:0:100::1/tcp/1")}
	for remote, want := range map[string]bool{
		"/ip4/203.0.113.2/tcp/1":             true,
		"/ip6/2001:db8:0:200::1/tcp/1":       true,
		"/ip4/203.0.113.1/tcp/2":             false,
		"/ip6/2001:db8:0:101::2/tcp/1":       false,
		"/ip4/192.168.1.2/tcp/1":             false,
		"/ip4/100.64.0.2/tcp/1":              false,
		"/ip4/127.0.0.1/tcp/1":               false,
		"/ip6/fd00::2/tcp/1":                 false,
		"/ip4/203.0.113.2/tcp/1/p2p-circuit": false,
	} {
		if got := isOutside(ma.StringCast(remote), own); got != want {
			t.Errorf("%s: %v", remote, got)
		}
	}
}
