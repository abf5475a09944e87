package missive

// The node follows its host's addresses, routes and sleep.

import (
	"fmt"
	"net/netip"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/peers/addrbook"
	"github.com/missive/missive/internal/socket/hostwatch"
)

// watchHost follows the host until the node closes, and its interfaces too once they are wanted: not
// every system lets them be listed. It needs the listeners' lock.
func (n *Node) watchHost(wantInterfaces bool) error {
	l := &n.listeners
	if l.stopWatching != nil && (l.hasInterfaces || !wantInterfaces) {
		return nil
	}
	s := hostwatch.Subscriber{Changed: n.onHostChanged, Logger: n.env.Logger}
	if wantInterfaces {
		s.SetAddrs = func(interfaces []netip.Addr) { n.onAddrsChanged(n.addrs.SetInterfaces(interfaces)) }
	}
	stop, err := hostwatch.Watch(l.network, s)
	switch {
	case err != nil && l.hasSubstitutes:
		return n.watchHost(false)
	case err != nil:
		return fmt.Errorf("list the interfaces, which a wildcard listener needs unless addresses to announce are given: %w", err)
	case l.stopWatching != nil:
		l.stopWatching()
	}
	l.stopWatching, l.hasInterfaces = stop, wantInterfaces
	return nil
}

// stopWatchingHost must be called once the node is marked as closed.
func (n *Node) stopWatchingHost() {
	l := &n.listeners
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopWatching != nil {
		l.stopWatching()
	}
}

func (n *Node) onHostChanged() {
	n.renewAddrs() // a timer stands still while the host sleeps
	n.peers.HostChanged()
	n.nat.relays.HostChanged()
}

// onAddrsChanged tells the peers of announced addresses, and the watcher of any.
func (n *Node) onAddrsChanged(change addrbook.Change) {
	if change.Announced {
		n.announceChange()
	} else if w := n.watcher.Load(); w != nil && change.Known {
		w.Changed()
	}
}

func (b backend) KnownAddrs() []ma.Multiaddr { return b.n.addrs.Known() }

func (b backend) AnnouncedDirectAddrs() ([]ma.Multiaddr, <-chan struct{}) {
	return b.n.addrs.AnnouncedDirect()
}

func (b backend) Announce(addrs []ma.Multiaddr) { b.n.onAddrsChanged(b.n.addrs.Choose(addrs)) }

func (b backend) SetAddrsFilter(filter func([]ma.Multiaddr) []ma.Multiaddr) {
	b.n.addrsFilter.Store(&filter)
}

func (b backend) FilterAddrs(addrs []ma.Multiaddr) []ma.Multiaddr {
	if filter := b.n.addrsFilter.Load(); filter != nil {
		return (*filter)(addrs)
	}
	return addrs
}
