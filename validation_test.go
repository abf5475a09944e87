package missive_test

// What the path does to check on its peer: challenges to a new address, and skipped numbers.

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/missivetest"
)

// A wiretap records the datagrams that pass lets through.
type wiretap struct {
	mu      sync.Mutex
	packets []missivetest.Packet
}

func (p *pair) wiretap(pass func(missivetest.Packet) bool) *wiretap {
	w := new(wiretap)
	p.net.SetFilter(func(packet missivetest.Packet) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !pass(packet) {
			return false
		}
		w.packets = append(w.packets, packet)
		return true
	})
	return w
}

// to returns the datagrams for an IP address.
func (w *wiretap) to(ip netip.Addr) []missivetest.Packet {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.packets), func(packet missivetest.Packet) bool { return packet.To.Addr() != ip })
}

func TestAConnectionMovesOnlyToAPathThatCarriesFullPackets(t *testing.T) {
	for name, c := range map[string]struct {
		mtu, size int
		moves     bool
	}{
		"after a large packet":         {1200, 500, true},
		"after a small packet":         {1200, 0, true},
		"a narrow path, large packets": {1199, 500, false},
		"a narrow path, small packets": {1199, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "udp", clean, func(p *pair) {
				nat := p.net.NAT(missivetest.PortRestricted)
				p.alice = newNode(p, missive.Config{Network: nat.Host()})
				p.bob.Handle(proto, echo)
				p.send(nil)
				time.Sleep(2 * time.Second)
				before := p.bob.Stats().Conns[0].Route.Remote
				p.wiretap(func(packet missivetest.Packet) bool {
					return packet.From != p.bobSocket() || len(packet.Data) <= c.mtu
				})
				nat.Rebind()
				p.send(make([]byte, c.size))
				time.Sleep(3 * rtt)
				if !c.moves {
					time.Sleep(5 * time.Second)
				}
				if now := p.bob.Stats().Conns[0].Route.Remote; now.Equal(before) == c.moves {
					p.Errorf("was at %v, and is at %v", before, now)
				}
			})
		})
	}
}

func TestAChallengeIsPaddedWithinTheAmplificationLimit(t *testing.T) {
	for _, size := range []int{40, 399, 400, 1200} {
		simulate(t, "udp", clean, func(p *pair) {
			r, victim := newRogue(p), netip.AddrPortFrom(p.net.Host().IP(), 9)
			time.Sleep(time.Second)
			w := p.wiretap(func(packet missivetest.Packet) bool {
				if packet.To == p.bobSocket() && packet.From != victim {
					go p.net.Inject(victim, packet.To, packet.Data)
					return false
				}
				return true
			})
			const unknownFrame, overhead = 99, 33 + 4 + 3
			r.frame(unknownFrame, make([]byte, size-overhead))
			time.Sleep(5 * time.Second)
			drawn := w.to(victim.Addr())
			if len(drawn) != 1 || len(drawn[0].Data) > 3*size || size >= 400 && len(drawn[0].Data) != 1200 {
				p.Errorf("%d bytes drew %.200s", size, fmt.Sprint(drawn))
			}
		})
	}
}

func TestAResponseIsPaddedAndSentOnce(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		const control, sealing = 3, 33
		s := p.scriptDials()
		s.packet(pathFrame(dataFrame, []byte{0, 0, 1}, encoded(multigramRequest())))
		challenge := pathFrame(control, encoded(&pb.PathControl{Kind: &pb.PathControl_TransportControl{
			TransportControl: encoded(&pb.TransportControl{PathChallenge: new(uint64(7))}),
		}}))
		s.packet(slices.Repeat([][]byte{challenge}, 50)...)
		var sizes []int
		s.conn.SetDeadline(time.Now().Add(3 * time.Second))
		packet := make([]byte, 2048)
		for n, err := s.conn.Read(packet); err == nil; n, err = s.conn.Read(packet) {
			if strings.Contains(string(packet[:n]), "\x12\x09\x39\x07") {
				sizes = append(sizes, n+sealing)
			}
		}
		if !slices.Equal(sizes, []int{1200}) {
			p.Errorf("responses came in packets of %v bytes", sizes)
		}
	})
}

// A receiver sees both numbers. If they ever parted, it would know which gap was no loss.
func TestPacketNumbersAndCountersSkipTogether(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: time.Millisecond}, func(p *pair) {
		w := p.wiretap(func(missivetest.Packet) bool { return true })
		r := newRogue(p)
		var numbers []uint32
		for packet := make([]byte, 1500); len(numbers) < 600; {
			r.frame(pingFrame, nil)
			_, err := r.conn.Read(packet)
			must(p, err)
			numbers = append(numbers, binary.BigEndian.Uint32(packet))
		}
		var counters []uint32
		for _, packet := range w.to(w.to(p.bobHost.IP())[0].From.Addr()) {
			if packet.Data[0] == 8 {
				counters = append(counters, binary.BigEndian.Uint32(packet.Data[13:])) // the low half
			}
		}
		if skipped := int(numbers[len(numbers)-1]) + 1 - len(numbers); skipped == 0 || !slices.Equal(numbers, counters[:len(numbers)]) {
			p.Errorf("%d numbers were skipped; the last is %d, under counter %d", skipped, numbers[len(numbers)-1], counters[len(numbers)-1])
		}
	})
}
