package missivetest_test

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	. "github.com/missive/missive/missivetest"
)

// seenBy returns the source of a datagram from e, as another endpoint gets it.
func (e endpoint) seenBy(other endpoint) netip.AddrPort {
	e.send(other.addr, nil)
	return other.drain()[0].from
}

func wantSilence(t *testing.T, a, b net.Conn) {
	t.Helper()
	must(a.Write([]byte("a")))
	must(b.Write([]byte("b")))
	for _, c := range []net.Conn{a, b} {
		_, err := readFor(c, time.Hour)
		wantErr(t, err, os.ErrDeadlineExceeded)
	}
}

func TestMove(t *testing.T) {
	for name, c := range map[string]struct{ from, to int }{ // indexes of NATs; 0 is the open network
		"on the open network": {0, 0}, "behind a NAT": {1, 1}, "to another NAT": {1, 2}, "into a NAT": {0, 1}, "out of a NAT": {1, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			n := NewNetwork(Link{Delay: ms})
			nats := []*NAT{nil, n.NAT(FullCone), n.NAT(FullCone)}
			hostAt := func(i int) *Host {
				if i == 0 {
					return n.Host()
				}
				return nats[i].Host()
			}
			h, server := hostAt(c.from), bindUDP(t, n.Host(), ":0")
			wildcard, bound := bindUDP(t, h, ":0"), bindUDP(t, h, h.IP().String()+":0")
			ln := must(h.Listen(t.Context(), "tcp", ":80"))
			client, accepted := connect(t, h, server.host)
			old := wildcard.seenBy(server)

			h.Move(nats[c.to])
			wantEqual(t, "at the old address", server.reaches(wildcard, old), false)
			moved := wildcard.seenBy(server)
			wantEqual(t, "the same source", moved == old, false)
			wantEqual(t, "at the new address", server.reaches(wildcard, moved), true)
			_, err := bound.WriteTo(nil, server.LocalAddr())
			wantErr(t, err, syscall.ENETUNREACH)
			h.ResetTCP()
			wantSilence(t, client, accepted)
			wantEqual(t, "the listener", ln.Addr().String(), h.IP().String()+":80")
			again := must(hostAt(c.to).DialContext(t.Context(), "tcp", ln.Addr().String()))
			transfer(t, again, must(ln.Accept()), 100)
		})
	}
}

func TestTwoInterfaces(t *testing.T) {
	bubble(t, "the second takes over, and the first comes back", func(t *testing.T) {
		n, e, server := udpPair(t, Link{Delay: ms})
		nat := n.NAT(FullCone)
		first, second := e.host, e.host.AddInterface(nat)
		client, accepted := connect(t, first, server.host)
		wantEqual(t, "source", e.seenBy(server).Addr(), first.IP())
		wantEqual(t, "source on the LAN", e.seenBy(bindUDP(t, nat.Host(), ":0")).Addr(), second.IP())

		first.SetDown(true)
		wantEqual(t, "at the first", server.reaches(e, e.addr), false)
		wantEqual(t, "source", e.seenBy(server).Addr(), nat.IP())
		wantEqual(t, "addresses", len(must(first.InterfaceAddrs())), 1)
		wantSilence(t, client, accepted)
		a, b := connect(t, first, server.host)
		transfer(t, a, b, 100)

		second.SetDown(true)
		_, err := e.WriteTo(nil, server.LocalAddr())
		wantErr(t, err, syscall.ENETUNREACH)
		_, err = first.DialContext(t.Context(), "tcp", server.addr.String())
		wantErr(t, err, syscall.ENETUNREACH)

		first.SetDown(false)
		wantEqual(t, "what waited", must(readFor(accepted, time.Second)), "a")
	})
	bubble(t, "a wildcard socket answers from where it was called", func(t *testing.T) {
		_, e, caller := udpPair(t, Link{Delay: ms})
		bound := bindUDP(t, e.host, e.host.IP().String()+":7")
		ip := e.host.AddInterface(nil).IP()
		second := netip.AddrPortFrom(ip, e.addr.Port())
		wantEqual(t, "wildcard", caller.reaches(e, second), true)
		wantEqual(t, "source", e.seenBy(caller), second)
		wantEqual(t, "bound to the other", caller.reaches(bound, netip.AddrPortFrom(ip, 7)), false)
	})
}

func TestWatch(t *testing.T) {
	h := NewNetwork(Link{}).Host()
	changes := 0
	stop := h.Watch(func() { changes++ })
	h.Move(nil)
	h.AddInterface(nil).SetDown(true)
	wantEqual(t, "changes", changes, 3)
	h.HideChanges(true)
	h.Move(nil)
	h.HideChanges(false)
	stop()
	h.Move(nil)
	wantEqual(t, "changes", changes, 3)
}

func TestMiddlebox(t *testing.T) {
	bubble(t, "resets both ends, and leaves listeners", func(t *testing.T) {
		n := NewNetwork(Link{Delay: ms})
		h, other := n.Host(), n.Host()
		ln := must(h.Listen(t.Context(), "tcp", ":80"))
		a, b := connect(t, h, other)
		c, d := connect(t, other, h)
		e, f := connect(t, other, n.Host())
		h.ResetTCP()
		for _, end := range []net.Conn{a, b, c, d} {
			_, err := readFor(end, time.Second)
			wantErr(t, err, syscall.ECONNRESET)
		}
		transfer(t, e, f, 100)
		again := must(other.DialContext(t.Context(), "tcp", ln.Addr().String()))
		transfer(t, again, must(ln.Accept()), 100)
	})
	bubble(t, "blocks TCP, and not UDP", func(t *testing.T) {
		_, e, other := udpPair(t, Link{Delay: ms})
		a, b := connect(t, e.host, other.host)
		e.host.BlockTCP(true)
		wantSilence(t, a, b)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := other.host.DialContext(ctx, "tcp", e.addr.String())
		wantErr(t, err, context.DeadlineExceeded)
		wantEqual(t, "UDP", other.reaches(e, e.addr), true)
		e.host.BlockTCP(false)
		wantEqual(t, "what waited", must(readFor(a, time.Second)), "b")
	})
	bubble(t, "loops back unless told not to", func(t *testing.T) {
		n := NewNetwork(Link{Delay: ms})
		nat := n.NAT(FullCone)
		a, b, server := bindUDP(t, nat.Host(), ":0"), bindUDP(t, nat.Host(), ":0"), bindUDP(t, n.Host(), ":0")
		public := a.seenBy(server)
		wantEqual(t, "by default", b.reaches(a, public), true)
		nat.BlockLoopback(true)
		wantEqual(t, "blocked", b.reaches(a, public), false)
		wantEqual(t, "on the LAN", b.reaches(a, a.addr), true)
		wantEqual(t, "from outside", server.reaches(a, public), true)
	})
}
