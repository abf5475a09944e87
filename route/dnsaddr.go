package route

// A /dnsaddr names a list of whole addresses, kept in DNS TXT records. An entry may be
// another list.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
)

const (
	// One /dnsaddr costs at most so many look-ups, and adds so many addresses to a race.
	maxLookUps, maxListed = 8, 16
	// listCost ranks it after the built-in transports, and before a relay.
	listCost = 50
)

var errNotListed = errors.New("its DNS records list no address of the peer")

func isList(addr ma.Multiaddr) bool { return len(addr) > 0 && addr[0].Code() == ma.P_DNSADDR }

// resolveList returns the addresses that a /dnsaddr has for a peer, or for any if id is
// empty. None of them is a list.
func resolveList(ctx context.Context, list ma.Multiaddr, id peer.ID) ([]ma.Multiaddr, error) {
	var found []ma.Multiaddr
	var failure error
	lists := []ma.Multiaddr{list}
	for i := 0; i < len(lists) && len(found) < maxListed; i++ {
		if i == maxLookUps {
			failure = fmt.Errorf("%w: it takes more than %d look-ups", ErrLimit, maxLookUps)
			break
		}
		query := lists[i]
		if suffix, err := ma.NewComponent("p2p", id.String()); err == nil { // which keeps only that peer's entries
			query = slices.Concat(query, suffix.Multiaddr())
		}
		entries, err := madns.Resolve(ctx, query)
		failure = cmp.Or(failure, err)
		for _, entry := range entries {
			into := &found
			entry, _ = peer.SplitAddr(entry)
			if isList(entry) {
				into = &lists
			}
			if len(entry) > 0 && !slices.ContainsFunc(*into, entry.Equal) {
				*into = append(*into, entry)
			}
		}
	}
	if len(found) == 0 {
		return nil, cmp.Or(failure, errNotListed)
	}
	return found[:min(len(found), maxListed)], nil
}
