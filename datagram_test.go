package missive_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/missivetest"
)

// RSA keys of some sizes leave a welcome or a finish just over one datagram.
func TestAHandshakeMessageMayEndInAShortPiece(t *testing.T) {
	const welcome, finish, header = 4, 7, 11
	for _, last := range []int{1, 5} {
		simulate(t, "udp", clean, func(p *pair) {
			p.bob.Handle("/echo", echo)
			p.net.SetFilter(func(packet missivetest.Packet) bool {
				d := packet.Data
				if d[0] != welcome && d[0] != finish {
					return true
				}
				cut := len(d) - last
				p.net.Inject(packet.From, packet.To, slices.Concat(d[:header-2], []byte{0, 2}, d[header:cut]))
				p.net.Inject(packet.From, packet.To, slices.Concat(d[:header-2], []byte{1, 2}, d[cut:]))
				return false
			})
			p.ask()
		})
	}
}

func TestKeysStayInReachThroughALongOutage(t *testing.T) {
	for _, oneWay := range []bool{false, true} {
		t.Run(fmt.Sprint("one way: ", oneWay), func(t *testing.T) {
			simulate(t, "udp", clean, func(p *pair) {
				s := collect(p, p.bob, proto)
				p.send(numbered(0, 0))
				p.flush()
				p.net.SetFilter(func(packet missivetest.Packet) bool { return oneWay && packet.To.Addr() == p.aliceHost.IP() })
				p.send(numbered(1, 0))
				time.Sleep(20 * time.Minute)
				p.net.SetFilter(nil)
				s.wantAll(2)
				p.flush()
			}, func(alice, bob *missive.Config) {
				alice.Limits.PeerTimeout, bob.Limits.PeerTimeout = 30*time.Minute, 30*time.Minute
			})
		})
	}
}

func TestGapsInMessagesCountAsBuffered(t *testing.T) {
	// A message of this size takes 32 KiB, and the record of its 16,000 gaps 250 KiB.
	const size, fragments, perPacket = 32 << 10, 16000, 100
	const unorderedWithoutCredit = 2 | 4
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, echo)
		r := newRogue(p)
		header := &pb.StreamHeader{
			Protocol: &pb.ProtocolId{Name: new(proto)}, Kind: pb.StreamHeader_MESSAGES.Enum(), Waived: new(uint32(unorderedWithoutCredit)),
		}
		sent := uint32(0)
		scatter := func(number uint64) {
			for first := uint64(0); first < fragments; first += perPacket {
				frame := append(binary.BigEndian.AppendUint32(nil, sent), 0)
				for i := first; i < first+perPacket; i++ {
					for _, v := range []uint64{0, number, size, 2 * i, 1, 'x'} {
						frame = binary.AppendUvarint(frame, v)
					}
				}
				sent++
				r.open(1, header, frame)
				time.Sleep(time.Microsecond)
			}
			time.Sleep(rtt)
		}
		scatter(0)
		if !r.connected() {
			p.Fatal("closed within the limit")
		}
		for number := range uint64(4) {
			scatter(1 + number)
		}
		if r.connected() {
			p.Error("still connected")
		}
	}, func(_, bob *missive.Config) { bob.Limits.PeerBuffer = 1 << 20 })
}
