package missive_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

func heap() int {
	runtime.GC()
	runtime.GC() // pools take two
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// forgedHello is a well-formed first packet from somebody who will never finish.
func forgedHello() []byte {
	packet := make([]byte, 1200)
	rand.Read(packet)
	packet[0], packet[1] = 1+packet[0]%2, 1
	binary.BigEndian.PutUint16(packet[26:], 32)
	return packet
}

func (p *pair) bobSocket() netip.AddrPort {
	port, _ := strconv.Atoi(p.to.Multiaddrs()[0][1].Value())
	return netip.AddrPortFrom(p.bobHost.IP(), uint16(port))
}

func TestBadPacketsAreDroppedAndCounted(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		var mu sync.Mutex
		var tape []missivetest.Packet
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			tape = append(tape, packet)
			return true
		})
		s, events := collect(p, p.bob, proto), p.bob.Events(p.ctx)
		for n := range 10 {
			p.send(numbered(n, 300), missive.Unreliable, missive.Unordered)
			time.Sleep(rtt)
		}
		p.net.SetFilter(nil)
		stranger := netip.AddrPortFrom(p.net.Host().IP(), 9)
		for _, packet := range tape {
			for _, from := range []netip.AddrPort{packet.From, stranger} {
				p.net.Inject(from, packet.To, packet.Data)
				for i := range min(len(packet.Data), 60) {
					flipped := slices.Clone(packet.Data)
					flipped[i] ^= 1 << (i % 8)
					p.net.Inject(from, packet.To, flipped)
					p.net.Inject(from, packet.To, packet.Data[:i])
					time.Sleep(time.Microsecond)
				}
			}
		}
		p.send(numbered(10, 300), missive.Unreliable, missive.Unordered)
		time.Sleep(time.Minute)
		s.wantAll(11)
		drops := p.bob.Stats().Drops
		for _, reason := range []string{"malformed", "forged", "replayed", "unknown_connection"} {
			if drops[reason] == 0 {
				p.Errorf("nothing was counted as %s: %v", reason, drops)
			}
		}
		must(p, p.bob.Close())
		for e := range events {
			if e.Kind == missive.Disconnected && !errors.Is(e.Err, missive.ErrClosed) {
				p.Errorf("the connection was harmed: %v", e.Err)
			}
		}
	})
}

func TestFloodOfForgedHandshakes(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		victim := p.net.Host()
		var mu sync.Mutex
		sent, reflected := map[netip.AddrPort]int{}, map[netip.AddrPort]int{}
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			reflected[packet.To] += len(packet.Data)
			return true
		})
		before := heap()
		for i := range 10000 {
			from, packet := netip.AddrPortFrom(victim.IP(), uint16(1+i%500)), forgedHello()
			if i%2 == 0 { // garbage of every type and size
				packet = packet[:1+i%200]
				packet[0] = byte(i / 2 % 11)
			}
			sent[from] += len(packet)
			p.net.Inject(from, p.bobSocket(), packet)
			time.Sleep(50 * time.Microsecond)
		}
		if grown := heap() - before; grown > 4<<20 {
			p.Errorf("the heap grew by %d bytes", grown)
		}
		if took := p.ask(); took > 3*rtt {
			p.Errorf("an honest peer took %v, which is more than a cookie's round trip extra", took)
		}
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		for from, n := range sent {
			if reflected[from] > 3*n {
				p.Errorf("%v sent %d bytes, and was sent %d", from, n, reflected[from])
			}
		}
	})
}

func TestReplayedHelloIsNoAmplifier(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, func(_ context.Context, m *missive.Message) error { return m.Reply(make([]byte, 100<<10)) }, missive.ReplaySafe)
		must(p, errors.Join(p.alice.Connect(p.ctx, p.to), p.alice.Disconnect(p.bob.ID())))
		time.Sleep(time.Second)
		victim := netip.AddrPortFrom(p.net.Host().IP(), 9)
		var mu sync.Mutex
		reflected := 0
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			if packet.To == victim {
				reflected += len(packet.Data)
			} else if packet.Data[0] == 2 {
				p.net.Inject(victim, packet.To, packet.Data)
			}
			return true
		})
		_, err := p.alice.Request(p.ctx, p.to, proto, nil, missive.ReplaySafe)
		must(p, err)
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if reflected < 1200 || reflected > 3*1200 {
			p.Errorf("1200 bytes drew %d", reflected)
		}
	})
}

func TestStalledHandshakesGiveWay(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		for range 20 {
			conn, err := p.aliceHost.DialContext(p.ctx, "tcp", p.bobSocket().String())
			must(p, err)
			defer func() { _ = conn.Close() }()
		}
		time.Sleep(time.Second)
		if took := p.ask(); took > time.Second {
			p.Errorf("an honest peer took %v", took)
		}
		time.Sleep(12 * time.Second)
		if drops := p.bob.Stats().Drops; drops["handshake_failed"] != 20 {
			p.Errorf("not all that stalled were ended: %v", drops)
		}
	}, func(_, bob *missive.Config) { bob.Limits.HandshakesPerSource = 8 })
}

func TestConnectionLimits(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle("/echo", echo)
		other := p.net.Host()
		for i, c := range []struct {
			host     *missivetest.Host
			admitted bool
		}{{p.aliceHost, true}, {p.aliceHost, true}, {p.aliceHost, false}, {other, true}, {other, false}} {
			if _, err := newNode(p, missive.Config{Network: c.host}).Request(p.ctx, p.to, "/echo", nil); (err == nil) != c.admitted {
				p.Errorf("connection %d: %v", i, err)
			}
		}
	}, func(_, bob *missive.Config) { bob.Limits.Conns, bob.Limits.ConnsPerSource = 3, 2 })
}

func TestOneOfFiveReceiversStopsReading(t *testing.T) {
	onBoth(t, func(p *pair) {
		p.bob.Handle(proto, func(ctx context.Context, _ *missive.Message) error { <-ctx.Done(); return nil })
		targets, sinks := []missive.Addr{p.to}, []*sink{}
		for range 4 {
			n := newNode(p, missive.Config{Listen: []string{"127.0.0.1:0"}, Network: p.net.Host()})
			targets, sinks = append(targets, n.Addr()), append(sinks, collect(p, n, proto))
		}
		before := heap()
		const count = 1500
		for n := range count {
			for _, to := range targets {
				must(p, p.alice.Send(p.ctx, to, proto, numbered(n, 4000), missive.Unreliable))
			}
			time.Sleep(time.Millisecond)
		}
		for _, s := range sinks {
			s.wantAll(count)
		}
		if grown, drops := heap()-before, p.alice.Stats().Drops; grown > 4<<20 || drops["queue_full"] < count/2 {
			p.Errorf("the heap grew by %d bytes; drops: %v", grown, drops)
		}
	})
}

func TestLargeMessagesWaitForMemory(t *testing.T) {
	onBoth(t, func(p *pair) {
		s, data := &sink{t: p}, numbered(0, 1<<20)
		const protocols = 16 // together, far over the limit
		for i := range protocols {
			p.bob.Handle("/"+strconv.Itoa(i), func(ctx context.Context, m *missive.Message) error {
				time.Sleep(time.Second)
				return s.handle(ctx, m)
			})
			must(p, p.alice.Send(p.ctx, p.to, "/"+strconv.Itoa(i), data))
		}
		p.flush()
		eventually(p, func() bool { return len(s.numbers()) == protocols })
	}, func(_, bob *missive.Config) { bob.Limits.PeerBuffer = 6 << 20 })
}

func TestFailedHandshakesCountAsLoad(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		forged := p.net.Host().IP()
		for i := range 1000 {
			packet := forgedHello()
			clear(packet[28:]) // a key that no exchange can use
			p.net.Inject(netip.AddrPortFrom(forged, uint16(1+i)), p.bobSocket(), packet)
			time.Sleep(50 * time.Microsecond)
		}
		p.ask()
		if p.bob.Stats().Drops["unproven_address"] < 900 {
			p.Errorf("cookies were not asked for: %v", p.bob.Stats().Drops)
		}
	})
}

func TestForgedFinishesAreNotReadForEver(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		var once sync.Once
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			if packet.Data[0] != 7 {
				return true
			}
			once.Do(func() {
				for range 100 {
					p.net.Inject(packet.From, packet.To, packet.Data[:17])
				}
			})
			return false
		})
		must(p, p.alice.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		if read := p.bob.Stats().Drops["forged"]; read == 0 || read > 16 {
			p.Errorf("%d were read", read)
		}
	})
}

func TestLongAddressesAreNotRemembered(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		host := p.net.Host()
		at := "/ip4/" + host.IP().String() + "/tcp/"
		caller := newNode(p, missive.Config{Network: host, Listen: []string{"127.0.0.1:0"}, Announce: []string{
			at + "1111", at + "2222/tls/sni/" + strings.Repeat("a", 5000) + "/ws",
		}})
		must(p, caller.Connect(p.ctx, p.to))
		time.Sleep(time.Second)
		must(p, caller.Close())
		time.Sleep(time.Second)
		err := p.bob.Connect(p.ctx, missive.AddrOf(caller.ID()))
		wantText(p, err, "/1111")
		if strings.Contains(err.Error(), "/2222") {
			p.Error("the long address was dialled")
		}
	})
}
