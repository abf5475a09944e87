package missive_test

import (
	"fmt"
	"testing"

	"github.com/missive/missive"
)

func FuzzParseAddr(f *testing.F) {
	const id = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	for _, form := range []string{
		"%s", "/p2p/%s/", "/ip4/192.0.2.1/udp/1/noise/p2p/%s,\n '/dns/example.org/tcp/2/tls/ws/ipfs/%[1]s'", "/unix/a/b/p2p/%s",
		"/ip6zone/x/ip6/::1/tcp/1/p2p/%s/p2p-circuit/p2p/%[1]s", "\ufeff/ip4/1/p2p/%s",
	} {
		f.Add(fmt.Sprintf(form, id))
	}
	f.Add("\x00\x01rr\x00") // a CID, but of no hash that peers use
	f.Fuzz(func(t *testing.T, text string) {
		addr, err := missive.ParseAddr(text)
		if err != nil {
			return
		}
		if again, err := missive.ParseAddr(addr.String()); err != nil || again.String() != addr.String() {
			t.Errorf("%q is written as %q, which is read as %q, %v", text, addr, again, err)
		}
	})
}
