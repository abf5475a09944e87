package missivetest_test

import (
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"time"

	. "github.com/missive/missive/missivetest"
)

// frame is a datagram that takes 1,000 bytes of a link: a millisecond at 8 Mbit/s.
func frame() []byte { return make([]byte, 1000-28) }

// waits sends count frames at a steady interval, and returns how long each that
// arrived was on its way.
func waits(a, b endpoint, count int, interval time.Duration) (took []time.Duration) {
	start := time.Now()
	go func() {
		for range count {
			data := frame()
			binary.BigEndian.PutUint64(data, uint64(time.Since(start)))
			a.send(b.addr, data)
			time.Sleep(interval)
		}
	}()
	for _, p := range b.drain() {
		took = append(took, p.at.Sub(start)-time.Duration(binary.BigEndian.Uint64(p.data)))
	}
	return took
}

func TestQueue(t *testing.T) {
	bubble(t, "CoDel drops early, and keeps the wait short", func(t *testing.T) {
		const overload = 980 * time.Microsecond
		_, a, b := udpPair(t, Link{BitsPerSecond: 8e6, Buffer: 1e6})
		plain := waits(a, b, 10_000, overload)
		wantEqual(t, "arrived through a plain buffer", len(plain), 10_000)
		wantWithin(t, "longest wait in a plain buffer", slices.Max(plain), 200*ms, 202*ms)

		n, a, b := udpPair(t, Link{BitsPerSecond: 8e6, Buffer: 1e6, CoDel: true})
		managed := waits(a, b, 10_000, overload)
		wantWithin(t, "dropped", n.Traffic(a.host, b.host).Dropped, 185, 200)
		wantWithin(t, "longest wait", slices.Max(managed), 6*ms, 15*ms)
	})
	bubble(t, "CoDel lets a burst pass", func(t *testing.T) {
		_, a, b := udpPair(t, Link{BitsPerSecond: 8e6, Buffer: 1e6, CoDel: true})
		wantEqual(t, "arrived", len(waits(a, b, 100, 0)), 100)
	})
	bubble(t, "a policer passes its bucket and then its rate, with no wait", func(t *testing.T) {
		n, a, b := udpPair(t, Link{BitsPerSecond: 8e6, Bucket: 50_000})
		took := waits(a, b, 2000, ms/2)
		wantWithin(t, "arrived", len(took), 1048, 1050)
		wantEqual(t, "longest wait", slices.Max(took), 0)
		wantEqual(t, "traffic", n.Traffic(a.host, b.host), Traffic{Sent: 2000, Dropped: 2000 - len(took)})
		wantEqual(t, "a burst after a rest", len(waits(a, b, 100, 0)), 50)
	})
	bubble(t, "a policer holds TCP to its rate", func(t *testing.T) {
		n := NewNetwork(Link{Delay: 5 * ms, BitsPerSecond: 8e6, Bucket: 50_000})
		listener := must(n.Host().Listen(t.Context(), "tcp", "127.0.0.1:0"))
		defer listener.Close()
		c := must(n.Host().DialContext(t.Context(), "tcp", listener.Addr().String()))
		start := time.Now()
		go func() {
			defer c.Close()
			must(c.Write(make([]byte, 1e6)))
		}()
		s := must(listener.Accept())
		defer s.Close()
		wantEqual(t, "bytes", must(io.Copy(io.Discard, s)), 1e6)
		wantWithin(t, "took", time.Since(start), 950*ms, 1100*ms)
	})
	bubble(t, "losses come in bursts", func(t *testing.T) {
		got := numbers(t, Link{Loss: 0.1, LossBurst: 5}, 20_000)
		lost, bursts := 20_000-len(got), 0
		for i := 1; i < len(got); i++ {
			if got[i] != got[i-1]+1 {
				bursts++
			}
		}
		wantWithin(t, "lost", lost, 1700, 2300)
		wantWithin(t, "lost in ten bursts", 10*lost/bursts, 44, 56)
	})
	bubble(t, "hosts share a bottleneck", func(t *testing.T) {
		n, a, b := udpPair(t, Link{})
		c, d := bindUDP(t, n.Host(), ":0"), bindUDP(t, n.Host(), ":0")
		l := Link{BitsPerSecond: 8e6, Buffer: 10_000}
		n.SetBottleneck([]*Host{a.host, c.host}, []*Host{b.host, d.host}, l)
		l.Delay = 100 * ms
		n.SetOneWayLink(c.host, d.host, l)
		start := time.Now()
		for range 50 {
			a.send(b.addr, frame())
			c.send(d.addr, frame())
			b.send(a.addr, frame())
		}
		near, far := b.drain(), d.drain()
		wantEqual(t, "arrived nearby", len(near), 5)
		wantEqual(t, "arrived far away", len(far), 5)
		wantEqual(t, "took nearby", near[4].at.Sub(start), 9*ms)
		wantEqual(t, "arrived on the way back", len(a.drain()), 50)
		wantEqual(t, "traffic", n.Traffic(c.host, d.host), Traffic{Sent: 50, Dropped: 45})

		n.Partition(a.host, b.host)
		wantEqual(t, "the others still reach", c.reaches(d, d.addr), true)
	})
}
