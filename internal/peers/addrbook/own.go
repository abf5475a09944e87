package addrbook

import (
	"slices"
	"sync"

	ma "github.com/multiformats/go-multiaddr"
)

// Own is the addresses that the node announces. The zero value has none. It is safe for
// concurrent use, under any lock.
type Own struct {
	mu              sync.Mutex
	direct, relayed []ma.Multiaddr
	all             []ma.Multiaddr // replaced, never changed
}

// Addrs returns the direct addresses and then the relayed ones. The caller must not change them.
func (o *Own) Addrs() []ma.Multiaddr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.all
}

// SetDirect replaces the addresses that go through no relay, and reports whether they differ.
func (o *Own) SetDirect(addrs []ma.Multiaddr) (changed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed = !slices.EqualFunc(o.direct, addrs, ma.Multiaddr.Equal)
	o.direct = addrs
	o.all = slices.Concat(o.direct, o.relayed)
	return changed
}

// SetRelayed replaces the addresses through relays.
func (o *Own) SetRelayed(addrs []ma.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.relayed = addrs
	o.all = slices.Concat(o.direct, o.relayed)
}
