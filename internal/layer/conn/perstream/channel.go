package perstream

import (
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// writeBatch is how much a channel gathers while its stream is being written.
const writeBatch = 64 << 10

var (
	// The reader never stops, so the muxer's flow control is of no use to a channel.
	streamSpec = route.Spec{Name: "channel", Removes: message.FlowControl}
	// An unreliable channel sends datagrams where it can: its id, then the payload.
	// Only its headers go on its stream. It has no use for receipts, and waits for none.
	datagramSpec = route.Spec{
		Name:     "channel",
		Provides: message.Acknowledged,
		Removes:  message.FlowControl | message.Reliable | message.Ordered | message.MergeSplit,
		MTU:      1100,
	}
)

// A channel is the lowest stage of a branch.
type channel struct {
	mux      *stage
	hop      *route.Hop
	id       multiplex.ID
	stream   route.Stream // nil until there is one
	datagram bool

	opening          bool // the stream is ours to open
	answering        bool // and the peer's header came in its ConnectionRequest
	accepted         bool
	unanswered       bool // the peer opened it, and nothing may go before our header
	out              []byte
	packets          [][]byte
	writing          bool
	woken            bool
	ending, heardEnd bool
	closed           bool
}

func (s *stage) Open(id multiplex.ID, _ int, reliable bool) multiplex.Channel {
	s.Refuse(id) // never to be opened again
	c := &channel{mux: s, id: id, stream: s.offered[id], datagram: !reliable && s.datagrams != nil}
	spec := &streamSpec
	if c.datagram {
		spec = &datagramSpec
	}
	c.hop = s.hop.Branch(spec, c, c.wake)
	c.hop.Context().SetMTU(spec.MTU)
	s.channels[id] = c
	return c
}

func (c *channel) Chain() *route.Chain { return c.hop.Chain() }

func (c *channel) Announce(header *pb.StreamHeader) error {
	header.Channel = new(uint64(c.id))
	data, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	c.unanswered = false
	c.opening, c.answering, c.accepted = c.stream == nil, c.stream == nil && header.GetIsResponse(), header.GetIsResponse()
	c.out = append(append(binary.AppendUvarint(nil, uint64(len(data))), data...), c.out...)
	c.kick()
	return nil
}

func (c *channel) bind(stream route.Stream) {
	c.stream = stream
	c.kick()
}

// finish ends our direction, after what is queued.
func (c *channel) finish() {
	if !c.ending {
		c.ending = true
		c.kick()
	}
}

func (c *channel) hearEnd() {
	c.hop.Conn().Lock()
	defer c.hop.Conn().Unlock()
	c.heardEnd = true
	c.finish()
	c.mux.idle.Broadcast()
}

func (c *channel) Down(m *message.Message) error {
	if c.ending { // the peer learns of it as it does of a lost connection
		c.hop.Drop(drop.ClosedChannel)
		return nil
	}
	if c.datagram {
		prefix.PushUvarint(m, uint64(c.id))
		c.packets = append(c.packets, m.AppendTo(nil))
	} else {
		c.out = m.AppendTo(c.out)
	}
	c.kick()
	return nil
}

// Room keeps datagrams back until the channel is accepted, for they would overtake its header.
func (c *channel) Room(message.Props) bool {
	return len(c.out) < writeBatch && len(c.packets) < 16 && (c.accepted || !c.datagram)
}

func (c *channel) Up(m *message.Message) error { return c.hop.Up(m) }

func (c *channel) deliver(m *message.Message) {
	c.hop.Conn().Lock()
	defer c.hop.Conn().Unlock()
	c.take(m)
}

func (c *channel) take(m *message.Message) {
	if c.mux.records {
		c.mux.liveness.Received(c.hop.Now(), m.Len())
	}
	if c.Chain().Err() != nil {
		c.hop.Drop(drop.ClosedChannel)
	} else if err := c.hop.Up(m); err != nil {
		c.hop.Fail(err)
	}
}

func (c *channel) wake() {
	if !c.woken && !c.closed {
		c.woken = true
		c.mux.woken = append(c.mux.woken, c)
		c.mux.hop.Wake()
	}
}

func (c *channel) kick() {
	if !c.writing && (c.stream != nil || c.opening) {
		c.writing = true
		go c.write()
	}
}

func (c *channel) write() {
	conn, s := c.hop.Conn(), c.mux
	conn.Lock()
	defer conn.Unlock()
	if c.stream == nil {
		conn.Unlock()
		stream, err := s.muxer.OpenStream(s.ctx)
		conn.Lock()
		c.stream = stream
		if err != nil {
			c.hop.Fail(muxer.EndCause(err))
			c.stream, c.opening = nil, false
		} else {
			go s.read(stream, c)
		}
	}
	for c.stream != nil && !c.unanswered && len(c.out)+len(c.packets) > 0 {
		out, packets := c.out, c.packets
		c.out, c.packets = nil, nil
		c.wake()
		conn.Unlock()
		failed := c.send(out, packets)
		conn.Lock()
		for range failed {
			c.hop.Drop(drop.SendFailed)
		}
	}
	if c.ending && !c.closed && c.stream != nil {
		conn.Unlock()
		_ = c.stream.CloseWrite() // fails only if the stream has ended anyway
		conn.Lock()
	}
	c.writing = c.closed
	if c.closed && c.stream != nil {
		conn.Unlock()
		_ = c.stream.Close() // the channel has ended
		conn.Lock()
	}
}

// send returns how many of the packets could not be sent. A stream that fails has
// been closed by the peer, whose reason comes on the control channel.
func (c *channel) send(out []byte, packets [][]byte) (failed int) {
	if len(out) > 0 {
		_, _ = c.stream.Write(out)
	}
	for _, packet := range packets {
		if c.mux.datagrams.SendDatagram(packet) != nil {
			failed++
		}
	}
	return failed
}

func (c *channel) Close(error) {
	c.closed = true
	delete(c.mux.channels, c.id)
	c.mux.idle.Broadcast()
	c.kick()
}

func (s *stage) receiveDatagrams() {
	for m := new(message.Message); ; {
		data, err := s.datagrams.ReceiveDatagram(s.ctx)
		if err != nil {
			return // the loop that accepts streams reports it
		}
		id, _ := prefix.Uvarint(&data)
		m.Reset(data)
		s.hop.Conn().Lock()
		if c := s.channels[multiplex.ID(id)]; c != nil && c.datagram {
			c.take(m)
		} else {
			s.hop.Drop(drop.ClosedChannel)
		}
		s.hop.Conn().Unlock()
	}
}
