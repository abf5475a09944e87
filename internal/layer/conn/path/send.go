package path

import (
	"encoding/binary"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/message"
)

// padWithin is how near to full a packet must be to be padded. Packets of one size
// can be sent in one system call.
const padWithin = 128

// A packer holds the open packet, which is the one that frames are being added to.
type packer struct {
	packet   []byte // nil if none is open
	capacity int
	urgency  urgency
	pooled   bool           // it is not being built where it will be sealed
	values   message.Values // the typed keys of its messages

	out message.Message // carries each packet down
}

func (s *stage) Down(m *message.Message) error {
	if !s.pulling {
		s.hop.Wake()
	}
	values := m.Context().Values()
	if values != s.values { // a packet has one set of typed keys
		s.flush()
	}
	if s.extensions.Frames && m.Len() <= maxRun && numberSize+frameHeader+m.Len() > s.hop.MTU() {
		s.sendPieces(m, values)
		return nil
	}
	if err := s.beginFrame(s.frameFor(m), m.Len()); err != nil {
		return err
	}
	s.values = values
	s.packet = m.AppendTo(s.packet)
	s.recovery.addReceipt(m.Receipt)
	return nil
}

// beginFrame writes a frame's header into a packet that has room for its body.
func (s *stage) beginFrame(kind byte, size int) error {
	if s.packet != nil && len(s.packet)+frameHeader+size > s.capacity {
		s.sendFull()
	}
	if s.packet == nil {
		capacity := s.hop.MTU()
		if limit := capacity - numberSize - frameHeader; size > limit {
			return &message.TooLargeError{Size: size, Limit: limit}
		}
		s.openPacket(capacity)
	}
	s.packet = binary.BigEndian.AppendUint16(append(s.packet, kind), uint16(size))
	s.urgency = max(s.urgency, urgencyOf(kind))
	return nil
}

func (s *stage) openPacket(capacity int) {
	skipped := s.recovery.skipNumberIfDue()
	if skipped && s.sealer != nil { // or the peer could tell a skip from a loss
		s.sealer.SkipNonce()
	}
	var room []byte
	if s.pulling && s.sealer != nil { // nothing else is sent until the packet is
		room = s.sealer.Buffer(s.hop, capacity)
	}
	s.pooled = room == nil
	if s.pooled {
		room = pool.Get(capacity)[:0]
	}
	s.packet = binary.BigEndian.AppendUint32(room, uint32(s.recovery.nextNumber()))
	s.capacity = capacity
}

func (s *stage) closePacket() {
	if s.pooled {
		pool.Put(s.packet)
	}
	s.packet = nil
	s.urgency = notAckEliciting
}

// addFrame adds one of the path's own frames, all of which fit a packet.
func (s *stage) addFrame(kind byte, body []byte) {
	if err := s.beginFrame(kind, len(body)); err != nil {
		s.hop.Fail(err)
		return
	}
	s.packet = append(s.packet, body...)
}

func (s *stage) addAck() {
	if len(s.acks.received) == 0 { // all that came was refused
		s.acks.due = false
		return
	}
	var room [maxAckSize]byte
	s.addFrame(ackFrame, s.acks.appendAck(room[:0], s.hop.Now()))
}

// sendFull sends the open packet, to make room for more.
func (s *stage) sendFull() {
	s.flush()
	s.mtu.onPacketFull(s.hop.Now())
	if s.extensions.Jumbo && s.mtu.wantsJumbo() {
		s.mtu.tryJumbo(s.hop.Now(), s.hop.Conn().RaiseMTU())
	}
}

// flush sends the open packet, if there is one.
func (s *stage) flush() {
	if s.packet == nil {
		return
	}
	if s.capacity-len(s.packet) <= padWithin {
		s.pad()
	}
	s.out.Context().SetValues(s.values)
	s.values = message.Values{}
	if s.urgency == lazy {
		s.recovery.lazyEnd = s.recovery.nextNumber() + 1
	}
	s.sendPacket(&s.out, s.urgency != notAckEliciting)
}

// sendAlone sends a control message as m, in a packet of its own that is padded to size if
// that is not zero. It does not count as in flight, so its loss says nothing about congestion.
func (s *stage) sendAlone(m *message.Message, body []byte, size int) {
	s.flush()
	s.openPacket(max(size, numberSize+frameHeader+len(body)))
	s.addFrame(controlFrame, body)
	s.pad()
	s.sendPacket(m, false)
}

func (s *stage) pad() {
	used := len(s.packet)
	s.packet = s.packet[:s.capacity]
	clear(s.packet[used:])
}

// sendPacket sends the open packet as m. Only one that counts as in flight can be declared lost.
func (s *stage) sendPacket(m *message.Message, inFlight bool) {
	if s.recovery.trace != nil {
		s.recovery.trace.packetSent(s.recovery.nextNumber(), len(s.packet))
	}
	s.recovery.onPacketSent(s.hop.Now(), len(s.packet), inFlight)
	m.SetData(s.packet)
	if err := s.hop.Down(m); err != nil {
		s.hop.Fail(err)
	}
	m.SetData(nil)
	s.closePacket()
}
