package libp2phost

// Reserving at relays while the host is private.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
)

const (
	// These are as in go-libp2p.
	relayTag        = "autorelay"
	relaysWanted    = 2 // of a PeerSource's
	relayCandidates = 20
	sourcePause     = 30 * time.Second

	maxStaticRelays = 64 // that Node.ReserveNearest takes
	maxRelayAddrs   = 8  // for each relay
	// gatherTime is how long a PeerSource's first candidate waits for others.
	gatherTime = 3 * time.Second
	// relayDialTime is how long relays without addresses may hold up the others.
	relayDialTime = 5 * time.Second
)

// A relayFinder feeds Node.ReserveNearest.
type relayFinder struct {
	h      *Host
	static []peer.AddrInfo
	// searches gets a ctx when relays are first wanted, or again. That ends when they no longer are.
	searches chan context.Context

	// These belong to self's goroutine.
	stopSearch context.CancelFunc // nil while there is none
	wasKnown   bool               // the host's reachability
}

func newRelayFinder(h *Host) (*relayFinder, error) {
	config := h.config.AutoRelay
	static := slices.DeleteFunc(slices.Clone(config.Static), func(relay peer.AddrInfo) bool { return relay.ID == h.ID() })
	switch {
	case h.config.Reachability == network.ReachabilityPublic:
		return nil, errors.New("it would never act, since Config.Reachability is public")
	case len(config.Static) > 0 && config.PeerSource != nil:
		return nil, errors.New("it takes Static or PeerSource, not both")
	case len(static) == 0 && config.PeerSource == nil:
		return nil, errors.New("it needs a PeerSource, or in Static a peer other than the host")
	case len(static) > maxStaticRelays:
		return nil, fmt.Errorf("Static has %d relays, of at most %d", len(static), maxStaticRelays) //nolint:staticcheck // a field's name
	case slices.ContainsFunc(static, func(relay peer.AddrInfo) bool { return relay.ID == "" }):
		return nil, errors.New("a relay in Static has no id")
	}
	return &relayFinder{h: h, static: static, searches: make(chan context.Context, 1)}, nil
}

// follow starts or ends the search. It waits only for AutoNAT's first consensus: a host that is judged by its
// addresses is not private until it has a relay's.
func (f *relayFinder) follow(reachability network.Reachability) {
	f.wasKnown = f.wasKnown || reachability != network.ReachabilityUnknown
	isWanted := reachability != network.ReachabilityPublic && (f.wasKnown || !f.h.config.AutoNATv2)
	switch {
	case isWanted && f.stopSearch == nil:
		var ctx context.Context
		ctx, f.stopSearch = context.WithCancel(f.h.ctx)
		select {
		case <-f.searches: // it has ended before it began
		default:
		}
		f.searches <- ctx
	case !isWanted && f.stopSearch != nil:
		f.stopSearch()
		f.stopSearch = nil
	}
}

// protect keeps the ConnManager from closing the connections that reservations rest on.
func (f *relayFinder) protect(old, relayed []ma.Multiaddr) {
	was, is := relaysIn(old), relaysIn(relayed)
	for _, id := range is {
		if !slices.Contains(was, id) {
			f.h.ConnManager().Protect(id, relayTag)
		}
	}
	for _, id := range was {
		if !slices.Contains(is, id) {
			f.h.ConnManager().Unprotect(id, relayTag)
		}
	}
}

// relaysIn returns the relays that any of addrs lead through.
func relaysIn(addrs []ma.Multiaddr) (ids []peer.ID) {
	for _, addr := range addrs {
		if id, _ := netaddr.RelayOf(addr); id != "" && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (f *relayFinder) run() {
	for {
		select {
		case ctx := <-f.searches:
			f.search(ctx)
		case <-f.h.ctx.Done():
			return
		}
		if f.h.ctx.Err() == nil {
			f.h.bridge.KeepOnlyRelays(nil)
		}
	}
}

// search gives the node a new list whenever too few reservations hold. In between, the node makes do with the last.
func (f *relayFinder) search(ctx context.Context) {
	count, next := len(f.static), func() []peer.AddrInfo { return f.static }
	if count == 0 {
		source := &relaySource{h: f.h}
		count, next = relaysWanted, func() []peer.AddrInfo { return source.next(ctx) }
	}
	var list []missive.Addr
	for ctx.Err() == nil {
		holding := relaysIn(f.h.bridge.KnownAddrs())
		held := slices.DeleteFunc(slices.Clone(list), func(relay missive.Addr) bool { return !slices.Contains(holding, relay.ID()) })
		if len(held) < count {
			list = f.extend(ctx, held, next())
			f.reserve(ctx, count, list)
		}
		select {
		case <-time.After(sourcePause):
		case <-ctx.Done():
		}
	}
}

// extend adds the candidates that are new to list. It connects to those that come without
// an address, for the node cannot look in the peerstore.
func (f *relayFinder) extend(ctx context.Context, list []missive.Addr, candidates []peer.AddrInfo) []missive.Addr {
	ctx, cancel := context.WithTimeout(ctx, relayDialTime)
	defer cancel()
	var dialing sync.WaitGroup
	defer dialing.Wait()
	for _, relay := range candidates {
		if relay.ID == "" || relay.ID == f.h.ID() || slices.ContainsFunc(list, func(other missive.Addr) bool { return other.ID() == relay.ID }) {
			continue
		}
		addrs := relayAddrs(relay.Addrs)
		if len(addrs) == 0 {
			dialing.Go(func() { _ = f.h.Connect(ctx, peer.AddrInfo{ID: relay.ID}) }) // the reservation reports a failure
		}
		list = append(list, missive.AddrOf(relay.ID, addrs...))
	}
	return list
}

// relayAddrs returns those of a relay's addresses that are worth announcing: its public ones, if it has any.
func relayAddrs(addrs []ma.Multiaddr) []ma.Multiaddr {
	addrs = slices.DeleteFunc(copyAddrs(addrs), netaddr.IsRelayed)
	if public := ma.FilterAddrs(addrs, isPublic); len(public) > 0 {
		addrs = public
	}
	return addrs[:min(len(addrs), maxRelayAddrs)]
}

// reserve also gives up on the relays of earlier lists, once it has a better one.
func (f *relayFinder) reserve(ctx context.Context, count int, list []missive.Addr) {
	if len(list) == 0 || ctx.Err() != nil {
		return
	}
	if err := f.h.node.ReserveNearest(ctx, count, list...); err != nil {
		f.h.bridge.Logger().Debug("no relay has given a reservation", "error", err)
		return
	}
	var ids []peer.ID
	for _, relay := range list {
		ids = append(ids, relay.ID())
	}
	f.h.bridge.KeepOnlyRelays(ids)
}

// A relaySource reads AutoRelay.PeerSource, which may take its time.
type relaySource struct {
	h       *Host
	pending <-chan peer.AddrInfo // nil once it is closed
}

// next waits for a candidate, and a little longer for more. It asks again only once the last answer is complete.
func (s *relaySource) next(ctx context.Context) (found []peer.AddrInfo) {
	config := &s.h.config
	if s.pending == nil {
		s.pending = config.AutoRelay.PeerSource(ctx, relayCandidates)
	}
	var late <-chan time.Time
	for len(found) <= relayCandidates { // one more, to see the channel close
		select {
		case relay, isOpen := <-s.pending:
			if !isOpen {
				s.pending = nil
				return found
			}
			if config.Hearsay != nil {
				relay.Addrs = ma.FilterAddrs(relay.Addrs, config.Hearsay)
			}
			found = append(found, relay)
			if late == nil {
				late = time.After(gatherTime)
			}
		case <-late:
			return found
		case <-ctx.Done():
			return nil
		}
	}
	return found
}
