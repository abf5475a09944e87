package webtransport_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/webtransport"
)

// Published addresses hold these hashes, so no release, and no version of Go, may change them.
func TestCertificatesFollowFromTheKeyAndTheDate(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) { // at the start of 2000
		const want = "/certhash/uEiBfyBJCFrZxfGSyI42AfKS_15TKr-sVoPNW7RIDTYvMXA/certhash/uEiB5BROjqZ9O-R9kdb_lwIiNRQO6IMEWhDPPiIK1s1DLNw"
		got, _ := alone(1, nil).(route.Renewer).Renew(ma.StringCast(listen))
		if got.String() != listen+want {
			l.Errorf("got %v", got)
		}
	})
}

func TestAnAddressOutlivesARolloverAndARestart(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{})
		first := server.Addr()
		_, rollover := alone(1, nil).(route.Renewer).Renew(ma.StringCast(listen))

		time.Sleep(time.Until(rollover) - 10*time.Second)
		connected := l.client()
		check(l, l.echo(connected, first, 10))
		if server.Addr().String() != first.String() {
			l.Fatal("the address changed early")
		}
		time.Sleep(20 * time.Second)
		second := server.Addr()
		was, is := first.Multiaddrs()[0], second.Multiaddrs()[0]
		if !was[5:].Equal(is[4:5]) || len(is) != 6 {
			l.Fatalf("%v was followed by %v", was, is)
		}
		if learned := must(connected.Identify(l.Context(), missive.AddrOf(server.ID()))).ListenAddrs; !slices.ContainsFunc(learned, is.Equal) {
			l.Errorf("a connected peer knows %v", learned)
		}
		check(l, connected.Close())
		check(l, l.dial(first))

		check(l, server.Close())
		time.Sleep(13 * day)
		server = l.server(missive.Config{})
		check(l, l.dial(first))

		time.Sleep(day)
		wantError(l, l.dial(first), webtransport.ErrCertificateHash)
		check(l, l.dial(second))
		check(l, l.dial(server.Addr()))
	})
}

func TestAnAnnouncedAddressGetsTheHashes(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		public := "/ip4/" + l.host.IP().String() + "/udp/4002/quic-v1/sni/example.com/webtransport"
		server := l.server(missive.Config{Announce: []string{public}})
		for range 3 {
			if !strings.HasPrefix(server.Addr().String(), public+"/certhash/") {
				l.Fatal(server.Addr())
			}
			check(l, l.dial(server.Addr()))
			time.Sleep(30 * day)
		}
	})
}

func TestAWrongHashFailsByName(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{})
		right := server.Addr().Multiaddrs()[0]
		others, _ := alone(2, nil).(route.Renewer).Renew(right)
		for want, addr := range map[string]ma.Multiaddr{
			"the address is another's": others,
			"has no /certhash":         right[:4],
			// TLS would pass this one, and so would a relay of the handshake that has the other certificate.
			"does not vouch for": slices.Concat(right, others[4:5]),
		} {
			err := l.dial(missive.AddrOf(server.ID(), addr))
			wantError(l, err, webtransport.ErrCertificateHash)
			if !strings.Contains(err.Error(), want) {
				l.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestATicketHoldsTheAddress(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{Listen: []string{listen, "0.0.0.0:4001", "/ip4/0.0.0.0/tcp/8080/ws"}})
		parsed := must(missive.ParseAddr(must(server.Addr().Ticket())))
		if parsed.String() != server.Addr().String() {
			l.Errorf("%v became %v", server.Addr(), parsed)
		}
	})
}
