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

// SetDirect replaces the addresses that go through no relay.
func (o *Own) SetDirect(addrs []ma.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.direct = addrs
	o.all = slices.Concat(o.direct, o.relayed)
}

// SetRelayed replaces the addresses through relays.
func (o *Own) SetRelayed(addrs []ma.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.relayed = addrs
	o.all = slices.Concat(o.direct, o.relayed)
}
