package route_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// A zone is the only DNS that these tests have.
type zone struct {
	madns.MockResolver
	lookUps atomic.Int32
}

func newZone(t *testing.T) *zone {
	z, system := &zone{MockResolver: madns.MockResolver{TXT: map[string][]string{}}}, madns.DefaultResolver
	mock, err := madns.NewResolver(madns.WithDefaultResolver(z))
	must(t, err)
	madns.DefaultResolver = mock
	t.Cleanup(func() { madns.DefaultResolver = system })
	return z
}

func (z *zone) LookupTXT(ctx context.Context, name string) ([]string, error) {
	z.lookUps.Add(1)
	return z.MockResolver.LookupTXT(ctx, name)
}

func (z *zone) list(name, addrs string) {
	for addr := range strings.SplitSeq(addrs, ",") {
		z.TXT["_dnsaddr."+name] = append(z.TXT["_dnsaddr."+name], "dnsaddr="+addr)
	}
}

func TestDNSAddr(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z, network := newZone(t), missivetest.NewNetwork(missivetest.Link{})
		bob, carol := network.Host().Node(t, missive.Config{ServeRelay: &missive.RelayLimits{}}), network.Host().Node(t, missive.Config{})
		bobs, carols := "/p2p/"+bob.ID().String(), "/p2p/"+carol.ID().String()
		dial := func(text string) (missive.Route, error) {
			to, err := missive.ParseAddr(text)
			must(t, err)
			z.lookUps.Store(0)
			return network.Host().Node(t, missive.Config{NoHolePunching: true}).Route(t.Context(), to)
		}

		z.list("boot.test", "/dnsaddr/carol.test"+carols+",nonsense,/dnsaddr/bob.test"+bobs)
		z.list("bob.test", "/unix/unused"+bobs+","+bob.Addr().Multiaddrs()[1].String()+bobs+","+bob.Addr().String())
		way, err := dial("/dnsaddr/boot.test" + bobs)
		must(t, err)
		if way.Steps[0].Name != "udp" || z.lookUps.Load() != 2 {
			t.Errorf("%v, after %d look-ups", way, z.lookUps.Load())
		}

		relay, err := missive.ParseAddr("/dnsaddr/boot.test" + bobs)
		must(t, errors.Join(err, carol.Reserve(t.Context(), relay)))
		_, err = dial("/dnsaddr/boot.test" + bobs + "/p2p-circuit" + carols)
		must(t, err)

		z.list("loop.test", "/dnsaddr/loop.test"+bobs)
		for _, text := range []string{"/dnsaddr/loop.test" + bobs, "/dnsaddr/bob.test" + carols, "/dnsaddr/missing.test" + bobs} {
			if _, err := dial(text); err == nil || !strings.Contains(err.Error(), "list no address") || z.lookUps.Load() != 1 {
				t.Errorf("%s: %v, after %d look-ups", text, err, z.lookUps.Load())
			}
		}

		silent := network.Host().IP()
		for i := range 50 {
			z.list(fmt.Sprint(i, ".test"), fmt.Sprintf("/dnsaddr/%d.test%s", i+1, bobs))
			z.list("wide.test", fmt.Sprintf("/ip4/%v/tcp/%d%s", silent, 2000+i, bobs))
		}
		if _, err := dial("/dnsaddr/0.test" + bobs); !errors.Is(err, missive.ErrLimit) || z.lookUps.Load() != 8 {
			t.Errorf("a long chain: %v, after %d look-ups", err, z.lookUps.Load())
		}
		_, err = dial("/dnsaddr/wide.test" + bobs)
		if failed, _ := errors.AsType[*missive.DialError](err); failed == nil || len(failed.Attempts) != 16 {
			t.Errorf("a long list: %v", err)
		}
	})
}
