package addrbook

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Own is the node's addresses. The zero value has none. It is safe for concurrent use, under
// any lock. Callers must not change the slices that they give or get.
//
//	listeners × interfaces, or substitutes → direct
//	direct + external + relayed            → known
//	known, or a choice                     → announced
type Own struct {
	mu                              sync.Mutex
	listeners, substitutes, relayed []ma.Multiaddr
	interfaces                      []netip.Addr
	external                        map[string][]ma.Multiaddr // by source
	choice                          []ma.Multiaddr
	isChosen                        bool

	direct, known, announced watched
	announcedDirect          watched
}

// watched is a list that is replaced and never changed.
type watched struct {
	addrs   []ma.Multiaddr
	changed chan struct{} // nil until someone waits
}

func (w *watched) set(addrs []ma.Multiaddr) (changed bool) {
	changed = !slices.EqualFunc(w.addrs, addrs, ma.Multiaddr.Equal)
	w.addrs = addrs
	if changed && w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	return changed
}

func (o *Own) watch(w *watched) ([]ma.Multiaddr, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.addrs, w.changed
}

// Addrs returns the announced addresses.
func (o *Own) Addrs() []ma.Multiaddr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.announced.addrs
}

// Known returns the direct addresses, the external ones, and then the relayed ones.
func (o *Own) Known() []ma.Multiaddr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.known.addrs
}

// Direct returns the direct addresses, and a channel that is closed when they change.
func (o *Own) Direct() ([]ma.Multiaddr, <-chan struct{}) { return o.watch(&o.direct) }

// AnnouncedDirect is Direct without those that are not announced.
func (o *Own) AnnouncedDirect() ([]ma.Multiaddr, <-chan struct{}) { return o.watch(&o.announcedDirect) }

// Listeners returns where the node listens: as bound, and with wildcards expanded.
func (o *Own) Listeners() (bound, expanded []ma.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.listeners, expand(o.listeners, o.interfaces)
}

// AddListeners adds addresses at which the node listens.
func (o *Own) AddListeners(bound []ma.Multiaddr) Change {
	return o.update(func() { o.listeners = slices.Concat(o.listeners, bound) })
}

// Renew replaces each address that is not through a relay with what current returns for it.
func (o *Own) Renew(current func(ma.Multiaddr) ma.Multiaddr) Change {
	renewed := func(addrs []ma.Multiaddr) []ma.Multiaddr {
		addrs = slices.Clone(addrs)
		for i, addr := range addrs {
			addrs[i] = current(addr)
		}
		return addrs
	}
	return o.update(func() {
		o.listeners, o.substitutes, o.choice = renewed(o.listeners), renewed(o.substitutes), renewed(o.choice)
		for source, addrs := range o.external {
			o.external[source] = renewed(addrs)
		}
	})
}

// SetInterfaces replaces the IP addresses that a wildcard stands for.
func (o *Own) SetInterfaces(interfaces []netip.Addr) Change {
	return o.update(func() { o.interfaces = interfaces })
}

// SetSubstitutes sets what stands in place of the listeners' addresses, unless it is empty.
func (o *Own) SetSubstitutes(addrs []ma.Multiaddr) Change {
	return o.update(func() { o.substitutes = addrs })
}

// SetExternal replaces the addresses outside a NAT that one source knows of.
func (o *Own) SetExternal(source string, addrs []ma.Multiaddr) Change {
	return o.update(func() {
		if o.external == nil {
			o.external = map[string][]ma.Multiaddr{}
		}
		o.external[source] = slices.Clone(addrs)
	})
}

// SetRelayed replaces the addresses through relays.
func (o *Own) SetRelayed(addrs []ma.Multiaddr) Change {
	return o.update(func() { o.relayed = addrs })
}

// Choose sets the announced addresses, which from then on no longer follow the known ones.
func (o *Own) Choose(addrs []ma.Multiaddr) Change {
	return o.update(func() { o.choice, o.isChosen = addrs, true })
}

// A Change says which lists are different.
type Change struct{ Known, Announced bool }

func (o *Own) update(set func()) Change {
	o.mu.Lock()
	defer o.mu.Unlock()
	set()
	direct := o.substitutes
	if len(direct) == 0 {
		direct = expand(o.listeners, o.interfaces)
	}
	known := direct
	for _, source := range slices.Sorted(maps.Keys(o.external)) {
		known = slices.Concat(known, Without(o.external[source], known))
	}
	known = slices.Concat(known, o.relayed)
	announced := known
	if o.isChosen {
		announced = o.choice
	}
	o.direct.set(direct)
	o.announcedDirect.set(Without(direct, Without(direct, announced)))
	return Change{o.known.set(known), o.announced.set(announced)}
}

// expand replaces each wildcard address with those of the interfaces.
func expand(bound []ma.Multiaddr, interfaces []netip.Addr) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, addr := range bound {
		if !manet.IsIPUnspecified(addr) {
			addrs = append(addrs, addr)
			continue
		}
		for _, ip := range interfaces {
			if host, err := manet.FromIP(ip.AsSlice()); err == nil && host[0].Code() == addr[0].Code() && !manet.IsIP6LinkLocal(host) {
				addrs = append(addrs, slices.Concat(host, addr[1:]))
			}
		}
	}
	return addrs
}
