package libp2phost

import (
	"fmt"
	"net/netip"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

// Or the work would grow as the dials that wait times all the others.
func TestOnlyItsOwnSubnetWakesADial(t *testing.T) {
	b, freed := newBudget(), make(chan struct{}, 1)
	begin := func(ip string, port int) []target {
		wanted := target{addr: ma.StringCast(fmt.Sprintf("/ip4/%s/tcp/%d", ip, port)), ip: netip.MustParseAddr(ip), hearsay: true}
		return b.take("peer", []target{wanted}, 1, false, freed).taken
	}
	first := begin("198.18.0.1", 1)
	for i := range maxUnanswered { // the last must wait
		begin("198.18.0.1", 2+i)
	}
	elsewhere := begin("198.18.1.1", 1)
	b.finish("peer", elsewhere, elsewhere[0].ip, false)
	if len(freed) > 0 {
		t.Error("room on another subnet woke it")
	}
	b.finish("peer", first, first[0].ip, false)
	if len(freed) == 0 || len(b.waiters) > 0 {
		t.Errorf("%d signals; still listed: %v", len(freed), b.waiters)
	}
}
