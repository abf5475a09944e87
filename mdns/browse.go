package mdns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/hostwatch"
)

const (
	findTimeout      = 3 * time.Second
	minQueryInterval = time.Second
	maxQueryInterval = time.Minute

	maxPeers       = 1024 // that Browse remembers, and that it yields at once
	peersPerSecond = 10   // that it yields after those
)

// Find asks the LAN where a peer is, and returns as soon as it has an answer. It gives up after
// three seconds. It fits Config.FindPeer.
func Find(ctx context.Context, id peer.ID) ([]ma.Multiaddr, error) {
	return find(ctx, id, askSystem)
}

// Browse yields the peers on the LAN as they are found, this host's among them, until ctx ends.
// A peer comes again if it restarts or has other addresses. An error, such as having no interface
// to ask on, is the only thing yielded.
//
// After 1,024 peers it yields at most ten a second, and the others when they next answer.
func Browse(ctx context.Context) iter.Seq2[missive.Addr, error] {
	return browse(ctx, askSystem)
}

// An askFunc asks for peers, and calls found with each answer until that returns false or ctx ends.
// It fails only if it cannot begin.
type askFunc func(ctx context.Context, found func(record) bool) error

func find(ctx context.Context, id peer.ID, ask askFunc) (addrs []ma.Multiaddr, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, findTimeout, fmt.Errorf("it did not answer in %v", findTimeout))
	defer cancel()
	err = ask(ctx, func(r record) bool {
		if r.id == id {
			addrs = r.addrs
		}
		return addrs == nil
	})
	if addrs == nil {
		return nil, fmt.Errorf("the peer was not found on the LAN: %w", cmp.Or(err, context.Cause(ctx)))
	}
	return addrs, nil
}

func browse(ctx context.Context, ask askFunc) iter.Seq2[missive.Addr, error] {
	return func(yield func(missive.Addr, error) bool) {
		seen, _ := simplelru.NewLRU[string, struct{}](maxPeers, nil) // fails only for a size below one
		limiter := rate.NewLimiter(peersPerSecond, maxPeers)
		err := ask(ctx, func(r record) bool {
			addr := missive.AddrOf(r.id, r.addrs...)
			key := r.name + addr.String()
			if _, known := seen.Get(key); known || !limiter.Allow() {
				return true
			}
			seen.Add(key, struct{}{})
			return yield(addr, nil)
		})
		if err != nil {
			yield(missive.Addr{}, fmt.Errorf("cannot ask the LAN for peers: %w", err))
		}
	}
}

func askSystem(ctx context.Context, found func(record) bool) error {
	hostChanged, stopWatching := hostwatch.Changes(slog.New(slog.DiscardHandler))
	defer stopWatching()
	return ask(ctx, newSockets(), hostChanged, found)
}

// ask repeats its query ever more slowly, and begins again when the host changes.
func ask(ctx context.Context, n network, hostChanged <-chan struct{}, found func(record) bool) error {
	defer n.close()
	links, err := n.rejoin()
	if err != nil {
		return err
	}
	if err := query(n, links); err != nil {
		return err
	}
	began := time.Now()
	again := time.NewTimer(minQueryInterval)
	defer again.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-hostChanged:
			links, _ = n.rejoin() // with none, wait for the next change
			began = time.Now()
			again.Reset(0)
		case <-again.C:
			_ = query(n, links) // a link may be down for a while
			again.Reset(min(max(time.Since(began), minQueryInterval), maxQueryInterval))
		case p := <-n.received():
			for _, r := range p.records() {
				if !found(r) {
					return nil
				}
			}
		}
	}
}

// query asks on every link, and fails if it could on none.
func query(n network, links []link) error {
	data, err := packQuery()
	if err != nil {
		return err
	}
	var failures []error
	for _, l := range links {
		if err := n.send(l, data); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) < len(links) {
		return nil
	}
	return errors.Join(failures...)
}
