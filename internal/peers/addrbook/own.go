package addrbook

import (
	"maps"
	"slices"
	"sync"

	ma "github.com/multiformats/go-multiaddr"
)

// Own is the addresses that the node announces. The zero value has none. It is safe for
// concurrent use, under any lock. Callers must not change the slices that they get.
type Own struct {
	mu              sync.Mutex
	direct, relayed []ma.Multiaddr
	external        map[string][]ma.Multiaddr // by source
	all             []ma.Multiaddr            // replaced, never changed
	directChanged   chan struct{}             // nil until someone waits
}

// Addrs returns the direct addresses, the external ones, and then the relayed ones.
func (o *Own) Addrs() []ma.Multiaddr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.all
}

// Direct returns what SetDirect was last given, and a channel that is closed when that changes.
func (o *Own) Direct() ([]ma.Multiaddr, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.directChanged == nil {
		o.directChanged = make(chan struct{})
	}
	return o.direct, o.directChanged
}

// SetDirect replaces the listeners' addresses, and reports whether they differ.
func (o *Own) SetDirect(addrs []ma.Multiaddr) (changed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed = !slices.EqualFunc(o.direct, addrs, ma.Multiaddr.Equal)
	if changed && o.directChanged != nil {
		close(o.directChanged)
		o.directChanged = nil
	}
	o.direct = addrs
	o.gather()
	return changed
}

// SetExternal replaces the addresses outside a NAT that one source knows of, and reports whether they differ.
func (o *Own) SetExternal(source string, addrs []ma.Multiaddr) (changed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed = !slices.EqualFunc(o.external[source], addrs, ma.Multiaddr.Equal)
	if o.external == nil {
		o.external = map[string][]ma.Multiaddr{}
	}
	o.external[source] = slices.Clone(addrs)
	o.gather()
	return changed
}

// SetRelayed replaces the addresses through relays.
func (o *Own) SetRelayed(addrs []ma.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.relayed = addrs
	o.gather()
}

func (o *Own) gather() {
	all := o.direct
	for _, source := range slices.Sorted(maps.Keys(o.external)) {
		all = slices.Concat(all, Without(o.external[source], all))
	}
	o.all = slices.Concat(all, o.relayed)
}
