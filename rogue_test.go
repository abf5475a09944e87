package missive_test

// A rogue is a peer that has authenticated, and then breaks the rules.

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/noise"
	"github.com/missive/missive/internal/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// A rogue has Noise alone, and writes the packets above it by hand.
type rogue struct {
	*pair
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
	r := &rogue{pair: p}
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
