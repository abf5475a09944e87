package libp2phost

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/missive/missive/internal/base/netaddr"
)

// maxLookUps is for the names of one dial that are hearsay, and as many again for the others.
const maxLookUps = 16

func (d *dial) lookUp(ctx context.Context, name target) outcome {
	found, err := d.resolve(ctx, name)
	return outcome{of: []target{name}, found: found, err: err}
}

// resolve returns where a target leads.
func (d *dial) resolve(ctx context.Context, t target) (found []target, err error) {
	if !isName(t.addr) || !d.h.canDial(t.addr) {
		t.ip, _ = netaddr.IP(t.addr)
		return []target{t}, nil
	}
	lookUps := &d.lookUps.firstHand
	if t.hearsay {
		lookUps = &d.lookUps.hearsay
	}
	count := lookUps.Add(1)
	if count > maxLookUps {
		return nil, fmt.Errorf("more than %d names to look up", maxLookUps)
	}
	resolved, err := madns.Resolve(ctx, t.addr)
	for _, next := range resolved {
		if next, owner := peer.SplitAddr(next); len(next) > 0 && (owner == "" || owner == d.peer) {
			more, failure := d.resolve(ctx, target{addr: next, hearsay: t.hearsay})
			found = append(found, more...)
			err = cmp.Or(err, failure)
		}
	}
	// TLS needs the name, so the transport resolves it again.
	if t.addr[0].Code() != ma.P_DNSADDR && (netaddr.Has(t.addr, ma.P_WSS) || netaddr.Has(t.addr, ma.P_TLS)) && len(found) > 0 {
		t.ip = slices.MinFunc(found, func(a, b target) int { return cmp.Compare(distanceOf(a.addr), distanceOf(b.addr)) }).ip
		return []target{t}, err
	}
	return found, err
}
