package missive_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/missivetest"
)

// A relayField is a node behind a NAT, and relays at several distances from it.
type relayField struct {
	*testing.T
	net    *missivetest.Network
	host   *missivetest.Host
	node   *missive.Node
	hosts  []*missivetest.Host
	relays []missive.Addr
}

func inRelayField(t *testing.T, test func(*relayField)) {
	synctest.Test(t, func(t *testing.T) {
		f := &relayField{T: t, net: missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond})}
		f.host = f.net.NAT(missivetest.PortRestricted).Host()
		f.node = f.host.Node(t, missive.Config{})
		test(f)
	})
}

func (f *relayField) add(milliseconds int, config missive.Config) *missivetest.Host {
	host := f.net.Host()
	f.net.SetLink(f.host, host, missivetest.Link{Delay: time.Duration(milliseconds) * time.Millisecond})
	f.hosts, f.relays = append(f.hosts, host), append(f.relays, host.Node(f, config).Addr())
	return host
}

var relaying = missive.Config{ServeRelay: &missive.RelayLimits{}}

// reserved returns which relays the node's address names, in order.
func (f *relayField) reserved() (got []int) {
	for _, addr := range f.node.Addr().Multiaddrs() {
		if id, _ := netaddr.RelayOf(addr); id != "" {
			got = append(got, slices.IndexFunc(f.relays, func(at missive.Addr) bool { return at.ID() == id }))
		}
	}
	return slices.Compact(got)
}

func (f *relayField) wantReserved(want ...int) {
	f.Helper()
	if got := f.reserved(); !slices.Equal(got, want) {
		f.Fatalf("reserved at relays %v, want %v", got, want)
	}
}

func TestTheNearestWorkingRelaysAreChosen(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		f.add(150, relaying)
		f.add(1, relaying).Kill()
		f.add(30, relaying)
		f.add(2, missive.Config{}) // near, but no relay
		f.add(10, relaying).BlockUDP(true)
		f.add(60, relaying)
		events, began := f.node.Events(f.Context()), time.Now()
		must(f.T, f.node.ReserveNearest(f.Context(), 2, f.relays...))
		f.wantReserved(4, 2)
		if took := time.Since(began); took > 2*time.Second {
			f.Errorf("the dead relay held the choice up for %v", took)
		}
		time.Sleep(10 * time.Minute)
		f.wantReserved(4, 2)
		if peers := f.node.Peers(); len(peers) != 2 {
			f.Errorf("still connected to %d relays", len(peers))
		}

		f.net.Partition(f.host, f.hosts[4])
		time.Sleep(time.Minute)
		f.wantReserved(2, 5)
		f.net.Heal(f.host, f.hosts[4])
		time.Sleep(2 * time.Minute)
		f.wantReserved(4, 2, 5)

		must(f.T, f.node.Close())
		for e := range events {
			if e.Kind == missive.Unreserved && e.Peer != f.relays[4].ID() {
				f.Errorf("a relay that was never held is reported as lost: %v", e.Err)
			}
		}
	})
}

func TestNoRelayOfAListWorks(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		f.add(5, missive.Config{})
		f.net.Partition(f.host, f.add(10, relaying))
		err := f.node.ReserveNearest(f.Context(), 1, f.relays...)
		wantIs(f.T, err, missive.ErrUnsupported)
		wantIs(f.T, err, missive.ErrTimeout)
		f.net.Heal(f.host, f.hosts[1])
		time.Sleep(time.Minute)
		f.wantReserved(1)

		wantText(f.T, f.node.ReserveNearest(f.Context(), 0, f.relays...), "cannot choose")
		wantText(f.T, f.node.ReserveNearest(f.Context(), 1), "cannot choose")
		wantText(f.T, f.node.ReserveNearest(f.Context(), 1, f.node.Addr()), "another peer")
		must(f.T, f.node.ReserveNearest(f.Context(), 3, f.relays[1], f.relays[1]))
	})
}

func TestTheNearestOfManyOnALossyPath(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		for i := range 64 {
			host := f.add(0, relaying)
			f.net.SetLink(f.host, host, missivetest.Link{Delay: time.Duration(325-5*i) * time.Millisecond, Loss: 0.02, Seed: uint64(i)})
		}
		must(f.T, f.node.ReserveNearest(f.Context(), 1, f.relays...))
		// A relay whose handshake loses a packet may answer too late, and the next is 5 ms further.
		if got := f.reserved(); len(got) != 1 || got[0] < 60 {
			f.Errorf("reserved at relays %v, want one of the nearest four", got)
		}
	})
}

func TestARelayIsSoonRegainedBehindManySilentAddresses(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		host, config := f.net.Host(), relaying
		config.Listen = []string{"/ip4/0.0.0.0/tcp/443/ws"}
		relay := host.Node(f, config)
		config.Key = relay.Key()
		addrs := relay.Addr().Multiaddrs()
		for range 5 {
			silent := f.net.Host()
			addrs = append(addrs, silent.Node(f, missive.Config{}).Addr().Multiaddrs()...)
			silent.Kill()
		}
		f.relays = []missive.Addr{missive.AddrOf(relay.ID(), addrs...)}
		must(f.T, f.node.Reserve(f.Context(), f.relays[0]))
		must(f.T, relay.Close())
		host.Node(f, config)
		time.Sleep(5 * time.Second)
		f.wantReserved(0)
	})
}

func TestAPeerIsFoundByItsIDAtARelay(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		f.add(10, relaying)
		f.add(10, relaying).Kill()
		f.add(10, relaying)
		f.node.Handle("/echo", echo)
		must(f.T, f.node.Reserve(f.Context(), f.relays[2]))
		alice := f.net.NAT(missivetest.PortRestricted).Host().Node(f, missive.Config{FindPeer: missive.AskRelays(f.relays...)})
		_, err := alice.Request(f.Context(), missive.AddrOf(f.node.ID()), "/echo", nil)
		must(f.T, err)
		must(f.T, alice.ConnectDirect(f.Context(), missive.AddrOf(f.node.ID())))
	})
}

func TestAFailedDialGivesItsCauseFirst(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		f.add(10, relaying).Kill()
		f.add(10, relaying)
		absent := f.node.Addr()
		must(f.T, f.node.Close())
		alice := f.net.Host().Node(f, missive.Config{FindPeer: missive.AskRelays(f.relays...)})
		err := alice.Connect(f.Context(), absent)
		f.Log(err)
		lines := strings.Split(err.Error(), "\n")
		if !strings.HasPrefix(lines[0], "the relay cannot reach the peer") || len(lines) != 1+6 {
			f.Errorf("want the cause, and a line for each of six addresses")
		}
		for _, id := range []peer.ID{absent.ID(), f.relays[0].ID(), f.relays[1].ID()} {
			if n := strings.Count(err.Error(), id.String()); n != 1 {
				f.Errorf("%s is named %d times", id, n)
			}
		}
		if all, ok := errors.AsType[*missive.DialError](err); !ok || len(all.Attempts) != 6 {
			f.Errorf("got %v", all)
		}
	})
}

func TestShortFormsOfAnAddress(t *testing.T) {
	const id = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	for where, host := range map[string]string{"192.0.2.1:4001": "/ip4/192.0.2.1", "[2001:db8::1]:4001": "/ip6/2001:db8::1", "example.com:4001/": "/dns/example.com"} {
		want := fmt.Sprintf("%[1]s/udp/4001/noise/p2p/%[2]s,%[1]s/tcp/4001/p2p/%[2]s", host, id)
		addr, err := missive.ParseAddr(" “" + id + "@" + where + "”\r\n")
		if err != nil || addr.String() != want {
			t.Fatalf("%s: %v, %v", where, addr, err)
		}
		ticket, err := addr.Ticket()
		must(t, err)
		var again missive.Addr
		must(t, again.UnmarshalText([]byte(ticket[:30]+"\n"+ticket[30:]+"\n"+want)))
		if again.String() != want {
			t.Errorf("%s gives %v", ticket, again)
		}
	}
	for text, cause := range map[string]string{
		id + "@example.com": "a host and a port", id + "@:4001": "a host and a port", id + "@a:0": "a host and a port", id + "@a/tcp/1:2": "a host and a port",
		id + "@2001:db8::1:4001": "[2001:db8::1]:4001", id + "@a:99999": "65535", "bob@example.com:4001": "not a peer id",
	} {
		_, err := missive.ParseAddr(text)
		wantText(t, err, cause)
	}
}

func TestADialerTakesTheShortForms(t *testing.T) {
	inRelayField(t, func(f *relayField) {
		f.add(1, missive.Config{})
		host := f.add(1, missive.Config{Listen: []string{"0.0.0.0:4001"}})
		dial := f.node.Dialer(f.relays[0], "/x")
		ticket, err := f.relays[1].Ticket()
		must(f.T, err)
		for address, want := range map[string]int{fmt.Sprint(f.relays[1].ID(), "@", host.IP(), ":4001"): 1, ticket: 1, ticket + ":80": 1, "mv1:80": 0} {
			conn, err := dial(f.Context(), address)
			must(f.T, err)
			if got := conn.(*missive.Stream).Peer(); got != f.relays[want].ID() {
				f.Errorf("%s leads to the wrong peer", address)
			}
		}
		_, err = dial(f.Context(), ticket[:40])
		wantText(f.T, err, "cut short")
	})
}

func TestHowLongARelaysNameMayBeInATicket(t *testing.T) {
	const id = "12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	for length, fits := range map[int]bool{58: true, 60: false} {
		addr, err := missive.ParseAddr("/dns/" + strings.Repeat("z", length) + "/tcp/443/tls/ws/p2p/" + id + "/p2p-circuit/p2p/" + id)
		must(t, err)
		if ticket, err := addr.Ticket(); (err == nil) != fits {
			t.Errorf("%d characters: %q, %v", length, ticket, err)
		}
	}
}
