package missive_test

// A rogue is a peer that has authenticated, and then breaks the rules.

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// A rogue has Noise alone, and writes the packets above it by hand.
type rogue struct {
	*pair
	addr missive.Addr // by which bob finds the connection
	conn net.Conn
	next uint32
}

// Types of the path's frames.
const (
	dataFrame = 1
	ackFrame  = 2
	pingFrame = 5
)

// newRogue connects to bob, and opens a session.
func newRogue(p *pair) *rogue {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	identity, err := noise.NewIdentity(key, true)
	must(p, err)
	router, err := route.New(route.Config{
		Transports: []route.Transport{udp.New(udp.Config{Network: p.net.Host()})},
		Layers:     []route.Layer{noise.Datagram(identity)},
	})
	must(p, err)
	p.Cleanup(func() { _ = router.Close() })
	id, err := peer.IDFromPrivateKey(key)
	must(p, err)
	r := &rogue{pair: p, addr: missive.AddrOf(id)}
	_, err = router.Dial(p.ctx, p.to.Multiaddrs(), route.Need{Props: message.Encrypted}, func(chain *route.Chain) error {
		r.conn = chain.Pipe()
		return nil
	})
	must(p, err)
	request, _ := protobuf.Marshal(&pb.ConnectionRequest{
		IsInitiator: new(true), ConnType: pb.ConnectionType_MULTIPLEXED.Enum(), SupportedMuxers: []*pb.ProtocolId{{StaticId: new(int64(1))}},
	})
	r.frame(dataFrame, append([]byte{0, 0, 1}, request...))
	time.Sleep(rtt)
	if !r.connected() {
		p.Fatal("the rogue has no session")
	}
	return r
}

func (r *rogue) connected() bool { return len(r.bob.Stats().Conns) > 0 }

// frame sends a packet of one frame.
func (r *rogue) frame(kind byte, body []byte) {
	packet := append(binary.BigEndian.AppendUint32(nil, r.next), kind)
	r.next++
	_, _ = r.conn.Write(append(binary.BigEndian.AppendUint16(packet, uint16(len(body))), body...)) // bob may have hung up
}

// open sends the header of the rogue's n-th channel, with a payload.
func (r *rogue) open(n int, header *pb.StreamHeader, payload []byte) {
	encoded, _ := protobuf.Marshal(header)
	body := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(n)<<3|1), uint64(len(encoded)))
	r.frame(dataFrame, append(append(body, encoded...), payload...))
}

func TestAChannelCannotHaveAConnectionsLayers(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle(proto, echo)
		r := newRogue(p)
		inner, _ := protobuf.Marshal(&pb.StreamHeader{Protocol: &pb.ProtocolId{Name: new(proto)}})
		opening := append([]byte{1<<3 | 1, byte(len(inner))}, inner...) // of a channel, to a multigram
		layers := []string{"multigram", "path", "yamux", "mplex", "streams", "noise", "multiselect"}
		for i, layer := range layers {
			r.open(1+i, &pb.StreamHeader{
				Protocol: &pb.ProtocolId{Name: new(proto)}, Kind: pb.StreamHeader_MESSAGES.Enum(),
				Layers: []string{layer, "retransmit", "order", "credit", "pack"},
			}, opening)
		}
		time.Sleep(rtt)
		if drops := p.bob.Stats().Drops; drops["no_handler"] != uint64(len(layers)) {
			p.Errorf("not all were refused: %v", drops)
		}
	})
}

func TestAPeerThatNeverAcknowledgesIsDropped(t *testing.T) {
	simulate(t, "udp", missivetest.Link{}, func(p *pair) {
		r := newRogue(p)
		go func() { _, _ = io.Copy(io.Discard, r.conn) }()
		for range 35000 {
			r.frame(pingFrame, nil)
			time.Sleep(time.Microsecond)
		}
		if r.connected() {
			p.Error("still connected")
		}
	})
}

func TestOptimisticAcknowledgementsEndTheConnection(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		r := newRogue(p)
		for packet := make([]byte, 1500); r.next < 2000; {
			r.frame(pingFrame, nil)
			must(p, r.conn.SetReadDeadline(time.Now().Add(time.Second)))
			if _, err := r.conn.Read(packet); err != nil {
				break
			}
			end := uint64(binary.BigEndian.Uint32(packet)) + 1 // it claims all up to here, seen or not
			r.frame(ackFrame, binary.AppendUvarint(binary.AppendUvarint([]byte{0}, end), end))
		}
		if r.connected() {
			p.Error("still connected")
		}
	})
}

func TestHiddenLossesEndTheConnectionBeforeTheyFloodThePath(t *testing.T) {
	simulate(t, "udp", missivetest.Link{Delay: rtt / 2, BitsPerSecond: 2e6, Buffer: 10000}, func(p *pair) {
		r := newRogue(p)
		go func() {
			for p.bob.Send(p.ctx, r.addr, proto, make([]byte, 1000), missive.Unreliable, missive.Without(message.FlowControl)) == nil {
				time.Sleep(100 * time.Microsecond) // it never blocks
			}
		}()
		var received int
		var end uint64
		for packet := make([]byte, 1500); r.connected() && received < 10000; received++ {
			must(p, r.conn.SetReadDeadline(time.Now().Add(time.Second)))
			if _, err := r.conn.Read(packet); err != nil {
				break
			}
			end = uint64(binary.BigEndian.Uint32(packet)) + 1
			r.frame(ackFrame, binary.AppendUvarint(binary.AppendUvarint([]byte{0}, end), end))
		}
		// A number is skipped within 512, and a window may follow it before the claim is back.
		if r.connected() || end < 256 || end > 1024 {
			p.Errorf("connected: %v, after %d packets, of which %d arrived", r.connected(), end, received)
		}
	})
}

// Or a peer could tell a skipped number from a lost packet, and claim only the lost.
func TestASkippedNumberLeavesAGapInTheNoncesToo(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		var mu sync.Mutex
		var counters []uint32
		p.net.SetFilter(func(packet missivetest.Packet) bool {
			mu.Lock()
			defer mu.Unlock()
			if packet.From.Addr() == p.aliceHost.IP() {
				counters = append(counters, binary.BigEndian.Uint32(packet.Data[13:])) // the low half
			}
			return true
		})
		for range 600 {
			p.ask()
		}
		p.net.SetFilter(nil)
		mu.Lock()
		defer mu.Unlock()
		if gaps := int(counters[len(counters)-1]-counters[0]) + 1 - len(counters); gaps < 1 || gaps > len(counters)/256+1 {
			p.Errorf("%d gaps in %d packets", gaps, len(counters))
		}
	})
}
