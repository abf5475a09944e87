package missivetest_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/missive/missive/missivetest"
)

const ms = time.Millisecond

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantWithin[T int | time.Duration](t *testing.T, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

type endpoint struct {
	net.PacketConn
	host *Host
	addr netip.AddrPort
}

type arrival struct {
	data []byte
	from netip.AddrPort
	at   time.Time
}

func bindUDP(t *testing.T, h *Host, address string) endpoint {
	t.Helper()
	c := must(h.ListenPacket(t.Context(), "udp", address))
	t.Cleanup(func() { c.Close() })
	return endpoint{c, h, c.LocalAddr().(*net.UDPAddr).AddrPort()}
}

func udpPair(t *testing.T, l Link) (n *Network, a, b endpoint) {
	t.Helper()
	n = NewNetwork(l)
	return n, bindUDP(t, n.Host(), "127.0.0.1:0"), bindUDP(t, n.Host(), ":0")
}

func (e endpoint) send(to netip.AddrPort, data []byte) {
	must(e.WriteTo(data, net.UDPAddrFromAddrPort(to)))
}

// drain returns what arrives until a second passes with nothing.
func (e endpoint) drain() (got []arrival) {
	buf := make([]byte, 1<<16)
	for {
		e.SetReadDeadline(time.Now().Add(time.Second))
		n, from, err := e.ReadFrom(buf)
		if err != nil {
			return got
		}
		got = append(got, arrival{bytes.Clone(buf[:n]), from.(*net.UDPAddr).AddrPort(), time.Now()})
	}
}

func (e endpoint) reaches(far endpoint, at netip.AddrPort) bool {
	e.send(at, []byte("x"))
	return len(far.drain()) == 1
}

// numbers sends 0 to count-1 over l, and returns what arrived.
func numbers(t *testing.T, l Link, count int) (got []int) {
	t.Helper()
	_, a, b := udpPair(t, l)
	for i := range count {
		a.send(b.addr, binary.BigEndian.AppendUint32(nil, uint32(i)))
	}
	for _, p := range b.drain() {
		got = append(got, int(binary.BigEndian.Uint32(p.data)))
	}
	return got
}

func TestLink(t *testing.T) {
	bubble(t, "delay", func(t *testing.T) {
		_, a, b := udpPair(t, Link{Delay: 20 * ms})
		start := time.Now()
		a.send(b.addr, nil)
		got := b.drain()
		wantEqual(t, "datagrams", len(got), 1)
		wantEqual(t, "source", got[0].from, a.addr)
		wantEqual(t, "delay", got[0].at.Sub(start), 20*ms)
	})
	bubble(t, "jitter varies the delay and keeps order", func(t *testing.T) {
		l := Link{Delay: 20 * ms, Jitter: 10 * ms}
		wantEqual(t, "in order", slices.IsSorted(numbers(t, l, 100)), true)
		_, a, b := udpPair(t, l)
		var delays []time.Duration
		for range 100 {
			start := time.Now()
			a.send(b.addr, nil)
			delays = append(delays, b.drain()[0].at.Sub(start))
		}
		wantWithin(t, "least delay", slices.Min(delays), 20*ms, 21*ms)
		wantWithin(t, "most delay", slices.Max(delays), 29*ms, 30*ms)
	})
	bubble(t, "loss follows the seed", func(t *testing.T) {
		got := numbers(t, Link{Loss: 0.2, Seed: 1}, 5000)
		wantWithin(t, "arrived", len(got), 3900, 4100)
		wantEqual(t, "same seed", slices.Equal(got, numbers(t, Link{Loss: 0.2, Seed: 1}, 5000)), true)
		wantEqual(t, "other seed", slices.Equal(got, numbers(t, Link{Loss: 0.2, Seed: 2}, 5000)), false)
	})
	bubble(t, "repeat", func(t *testing.T) {
		got := numbers(t, Link{Repeat: 0.2}, 5000)
		wantWithin(t, "arrived", len(got), 5900, 6100)
		wantEqual(t, "distinct", len(slices.Compact(got)), 5000)
	})
	bubble(t, "reorder", func(t *testing.T) {
		got := numbers(t, Link{Delay: 20 * ms, Reorder: 0.15, ReorderDepth: 20}, 2000)
		displaced, deepest := 0, 0
		for i, v := range got {
			overtakers := 0
			for _, earlier := range got[:i] {
				if earlier > v {
					overtakers++
				}
			}
			displaced, deepest = displaced+min(overtakers, 1), max(deepest, overtakers)
		}
		wantWithin(t, "displaced", displaced, 250, 350)
		wantWithin(t, "deepest", deepest, 17, 20)
		wantEqual(t, "arrived", len(got), 2000)
		wantEqual(t, "distinct", len(slices.Compact(slices.Sorted(slices.Values(got)))), 2000)
		wantEqual(t, "with nothing following", len(numbers(t, Link{Reorder: 1}, 1)), 1)
	})
	bubble(t, "corrupt", func(t *testing.T) {
		got := numbers(t, Link{Corrupt: 1}, 100)
		wantEqual(t, "arrived", len(got), 100)
		for i, v := range got {
			wantEqual(t, "bits flipped", bits.OnesCount(uint(i^v)), 1)
		}
	})
	bubble(t, "the MTU can shrink", func(t *testing.T) {
		n, a, b := udpPair(t, Link{})
		a.send(b.addr, make([]byte, 1233))
		n.SetDefaultLink(Link{MTU: 1232})
		a.send(b.addr, make([]byte, 1233))
		a.send(b.addr, make([]byte, 1232))
		got := b.drain()
		wantEqual(t, "arrived", len(got), 2)
		wantEqual(t, "size", len(got[1].data), 1232)
	})
	bubble(t, "sockets share the rate and the buffer", func(t *testing.T) {
		_, a, b := udpPair(t, Link{BitsPerSecond: 8e6, Buffer: 10_000})
		other := bindUDP(t, a.host, ":0")
		start := time.Now()
		for range 50 {
			a.send(b.addr, make([]byte, 1000-28))
			other.send(b.addr, make([]byte, 1000-28))
		}
		got := b.drain()
		wantEqual(t, "arrived", len(got), 10)
		wantEqual(t, "took", got[9].at.Sub(start), 10*ms)
	})
}

func TestFaults(t *testing.T) {
	bubble(t, "links of a pair", func(t *testing.T) {
		n, a, b := udpPair(t, Link{})
		c := bindUDP(t, n.Host(), ":0")
		n.SetOneWayLink(a.host, b.host, Link{Loss: 1})
		n.SetDefaultLink(Link{Delay: ms})
		wantEqual(t, "a to b", a.reaches(b, b.addr), false)
		wantEqual(t, "b to a", b.reaches(a, a.addr), true)
		wantEqual(t, "a to c", a.reaches(c, c.addr), true)
		n.SetLink(a.host, c.host, Link{Loss: 1})
		wantEqual(t, "either way", a.reaches(c, c.addr) || c.reaches(a, a.addr), false)
	})
	for name, set := range map[string]func(n *Network, a, b *Host, on bool){
		"blocked UDP": func(_ *Network, a, _ *Host, on bool) { a.BlockUDP(on) },
		"partition": func(n *Network, a, b *Host, on bool) {
			n.Heal(a, b)
			if on {
				n.Partition(a, b)
			}
		},
	} {
		bubble(t, name, func(t *testing.T) {
			n, a, b := udpPair(t, Link{Delay: ms})
			for _, on := range []bool{true, false} {
				set(n, a.host, b.host, on)
				wantEqual(t, "a to b", a.reaches(b, b.addr), !on)
				wantEqual(t, "b to a", b.reaches(a, a.addr), !on)
			}
		})
	}
	bubble(t, "kill", func(t *testing.T) {
		_, a, b := udpPair(t, Link{Delay: ms})
		b.host.Kill()
		wantEqual(t, "to or from the dead", a.reaches(b, b.addr) || b.reaches(a, a.addr), false)
		again := bindUDP(t, b.host, b.addr.String())
		b.Close()
		wantEqual(t, "to its successor", a.reaches(again, b.addr), true)
	})
	bubble(t, "filter and inject", func(t *testing.T) {
		n, a, b := udpPair(t, Link{Delay: ms})
		forged := netip.MustParseAddrPort("198.18.200.1:7")
		var seen []Packet
		n.SetFilter(func(p Packet) bool {
			seen = append(seen, p)
			n.Inject(forged, p.To, p.Data)
			return false
		})
		a.send(b.addr, []byte("one"))
		got := b.drain()
		wantEqual(t, "arrived", len(got), 1)
		wantEqual(t, "source", got[0].from, forged)
		b.send(forged, []byte("two"))
		n.SetFilter(nil)
		wantEqual(t, "unfiltered", a.reaches(b, b.addr), true)
		wantEqual(t, "seen", len(seen), 2)
		wantEqual(t, "kept", string(seen[0].Data)+string(seen[1].Data), "onetwo")
	})
}

func TestUDPSocket(t *testing.T) {
	bubble(t, "errors", func(t *testing.T) {
		_, a, b := udpPair(t, Link{})
		wantEqual(t, "bound address", a.addr.Addr(), a.host.IP())
		_, err := a.host.ListenPacket(t.Context(), "udp", a.addr.String())
		wantErr(t, err, syscall.EADDRINUSE)
		_, err = a.host.ListenPacket(t.Context(), "udp", b.addr.String())
		wantErr(t, err, syscall.EADDRNOTAVAIL)
		_, err = a.host.ListenPacket(t.Context(), "udp6", "[::]:0")
		wantErr(t, err, syscall.EAFNOSUPPORT)
		_, err = a.WriteTo(make([]byte, 65508), b.LocalAddr())
		wantErr(t, err, syscall.EMSGSIZE)
		a.SetReadDeadline(time.Now().Add(ms))
		_, _, err = a.ReadFrom(nil)
		wantErr(t, err, os.ErrDeadlineExceeded)
		time.AfterFunc(ms, func() { b.Close() })
		_, _, err = b.ReadFrom(nil)
		wantErr(t, err, net.ErrClosed)
	})
	bubble(t, "an unread socket drops", func(t *testing.T) {
		_, a, b := udpPair(t, Link{})
		for range 1000 {
			a.send(b.addr, make([]byte, 10_000))
		}
		wantWithin(t, "kept", len(b.drain()), 400, 420)
	})
	bubble(t, "a connected socket receives only from its peer", func(t *testing.T) {
		_, a, b := udpPair(t, Link{})
		c := must(a.host.DialContext(t.Context(), "udp", b.addr.String()))
		defer c.Close()
		must(c.Write([]byte("ping")))
		from := b.drain()[0].from
		a.send(from, []byte("stranger"))
		b.send(from, []byte("pong"))
		buf := make([]byte, 10)
		wantEqual(t, "reply", string(buf[:must(c.Read(buf))]), "pong")
	})
}

func TestNAT(t *testing.T) {
	for name, want := range map[string]struct {
		kind                       NATKind
		stranger, sibling, onePort bool
	}{
		"full cone":       {FullCone, true, true, true},
		"restricted":      {Restricted, false, true, true},
		"port restricted": {PortRestricted, false, false, true},
		"symmetric":       {Symmetric, false, false, false},
	} {
		bubble(t, name, func(t *testing.T) {
			n, server, stranger := udpPair(t, Link{Delay: ms})
			sibling := bindUDP(t, server.host, ":0")
			nat := n.NAT(want.kind)
			inside, neighbour := bindUDP(t, nat.Host(), ":0"), bindUDP(t, nat.Host(), ":0")
			seenBy := func(e endpoint) netip.AddrPort {
				inside.send(e.addr, nil)
				return e.drain()[0].from
			}
			public := seenBy(server)
			wantEqual(t, "public address", public.Addr(), nat.IP())
			wantEqual(t, "neighbour sees", seenBy(neighbour), inside.addr)
			wantEqual(t, "by the private address", server.reaches(inside, inside.addr), false)
			wantEqual(t, "server", server.reaches(inside, public), true)
			wantEqual(t, "another port", sibling.reaches(inside, public), want.sibling)
			wantEqual(t, "another host", stranger.reaches(inside, public), want.stranger)
			wantEqual(t, "same mapping for all", seenBy(stranger) == public, want.onePort)

			nat.Rebind()
			moved := seenBy(server)
			wantEqual(t, "old port", server.reaches(inside, public), false)
			wantEqual(t, "new port", server.reaches(inside, moved), true)
			n.Partition(inside.host, server.host)
			wantEqual(t, "partitioned", server.reaches(inside, moved) || inside.reaches(server, server.addr), false)
		})
	}
}

func TestAThousandHostsNeedNoGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := NewNetwork(Link{Delay: 20 * ms})
		before := runtime.NumGoroutine()
		all := make([]endpoint, 1000)
		for i := range all {
			all[i] = bindUDP(t, n.Host(), ":0")
		}
		for i, e := range all {
			for j := range 10 {
				e.send(all[(i+j+1)%len(all)].addr, nil)
			}
		}
		wantWithin(t, "goroutines", runtime.NumGoroutine(), 0, before)
		for _, e := range all {
			wantEqual(t, "arrived", len(e.drain()), 10)
		}
	})
}

func BenchmarkDatagram(b *testing.B) {
	n := NewNetwork(Link{})
	from, to := must(n.Host().ListenPacket(b.Context(), "udp", ":0")), must(n.Host().ListenPacket(b.Context(), "udp", ":0"))
	buf, addr := make([]byte, 1452), to.LocalAddr()
	b.SetBytes(int64(len(buf)))
	for b.Loop() {
		must(from.WriteTo(buf, addr))
		if _, _, err := to.ReadFrom(buf); err != nil {
			b.Fatal(err)
		}
	}
}
