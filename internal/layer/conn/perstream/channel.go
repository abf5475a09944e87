package perstream

import (
	"bufio"
	"encoding/binary"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// How many bytes, and how many datagrams, a channel gathers while its writer is busy.
const (
	writeBatch  = 64 << 10
	packetBatch = 16
	// batchTime is how long those datagrams may take to send. On a slow link it gathers fewer, for
	// here they can neither expire nor be replaced.
	batchTime = 20 * time.Millisecond
)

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

// A headerState is how far a channel's exchange of headers has got:
//
//	requested ──we announce it──▶ proposed ──the peer answers──▶ accepted
//	    ├──we answer, on a new stream───────────────────────────▶   │
//	    └──the peer answers, on a new stream────────────────────▶   │
//	unanswered ──we answer, or it is one-way────────────────────▶   │
type headerState uint8

const (
	requested  headerState = iota // it has no stream: it is new, or came in a ConnectionRequest
	proposed                      // our header is queued or sent
	unanswered                    // the peer opened its stream, and nothing may go before our header
	accepted
)

// An endState is how far a channel has got towards its end. It only moves forward, and may skip:
//
//	active ──Drain──▶ finishing ──the peer's stream ends──▶ peerFinished ──Close──▶ closed
type endState uint8

const (
	active       endState = iota
	finishing             // our direction ends, after what is queued
	peerFinished          // and the peer's has ended
	closed
)

// A channel is the lowest stage of a branch. The connection's lock guards it.
type channel struct {
	mux      *stage
	hop      *route.Hop
	id       multiplex.ID
	stream   route.Stream // nil until there is one
	datagram bool         // its messages travel in datagrams
	header   headerState
	end      endState

	out     []byte   // for the stream
	packets [][]byte // for datagrams
	batch   int      // how many of those it gathers
	writing bool     // its writer is running, or has closed the stream
	woken   bool     // it is in the stage's list to be pulled
}

func (s *stage) Open(id multiplex.ID, _ int, reliable bool) multiplex.Channel {
	s.Refuse(id) // never to be opened again
	c := &channel{mux: s, id: id, stream: s.offered[id], batch: packetBatch, datagram: !reliable && s.datagrams != nil}
	if c.stream != nil {
		c.header = unanswered
	}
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

func (c *channel) Announce(header *pb.StreamHeader, _ bool) error {
	header.Channel = new(uint64(c.id))
	data, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	c.header = proposed
	if header.GetIsResponse() {
		c.header = accepted
	}
	c.out = append(append(binary.AppendUvarint(nil, uint64(len(data))), data...), c.out...)
	c.startWriter()
	return nil
}

// advance moves the channel towards its end.
func (c *channel) advance(to endState) {
	from := c.end
	c.end = max(from, to)
	if from == active || to == closed {
		c.startWriter()
	}
	c.mux.ended.Broadcast()
}

func (c *channel) onStreamEnd() {
	c.hop.Conn().Lock()
	defer c.hop.Conn().Unlock()
	c.advance(peerFinished)
}

func (c *channel) Down(m *message.Message) error {
	if c.end != active { // the peer learns of it as it does of a lost connection
		c.hop.Drop(drop.ClosedChannel)
		return nil
	}
	if c.datagram {
		prefix.PushUvarint(m, uint64(c.id))
		c.packets = append(c.packets, m.AppendTo(nil))
	} else {
		c.out = m.AppendTo(c.out)
	}
	c.startWriter()
	return nil
}

// Room keeps datagrams back until the channel is accepted, because they would overtake its header.
func (c *channel) Room(message.Props) bool {
	return len(c.out) < writeBatch && len(c.packets) < c.batch && (c.header >= unanswered || !c.datagram)
}

func (c *channel) Up(m *message.Message) error { return c.hop.Up(m) }

func (c *channel) onReceive(m *message.Message) {
	if c.mux.recordsLiveness {
		c.mux.liveness.Received(c.hop.Now(), m.Len())
	}
	if c.Chain().Err() != nil {
		c.hop.Drop(drop.ClosedChannel)
	} else if err := c.hop.Up(m); err != nil {
		c.hop.Fail(err)
	}
}

func (c *channel) wake() {
	if !c.woken && c.end != closed {
		c.woken = true
		c.mux.woken = append(c.mux.woken, c)
		c.mux.hop.Wake()
	}
}

func (c *channel) startWriter() {
	if !c.writing && c.header != requested {
		c.writing = true
		go c.write()
	}
}

// write opens the stream if need be, sends what is queued, and passes on the channel's end.
func (c *channel) write() {
	conn := c.hop.Conn()
	conn.Lock()
	defer conn.Unlock()
	if c.stream == nil {
		if err := c.openStream(); err != nil {
			c.hop.Fail(muxer.EndCause(err))
			return
		}
	}
	for c.header != unanswered && len(c.out)+len(c.packets) > 0 {
		out, packets := c.out, c.packets
		c.out, c.packets = nil, nil
		c.wake()
		var began time.Time
		if len(packets) > 0 { // a stream's bytes need no clock
			began = c.hop.Now()
		}
		conn.Unlock()
		failed := c.send(out, packets)
		conn.Lock()
		if len(packets) > 0 {
			took := max(c.hop.Now().Sub(began), 1)
			c.batch = int(max(1, min(time.Duration(len(packets))*batchTime/took, packetBatch)))
		}
		for range failed {
			c.hop.Drop(drop.SendFailed)
		}
	}
	if c.end == finishing || c.end == peerFinished {
		conn.Unlock()
		_ = c.stream.CloseWrite() // fails only if the stream has ended anyway
		conn.Lock()
	}
	if c.end != closed {
		c.writing = false
		return
	}
	conn.Unlock()
	_ = c.stream.Close() // the channel has ended
	conn.Lock()
}

// openStream releases the lock while it waits for the muxer.
func (c *channel) openStream() error {
	conn, s := c.hop.Conn(), c.mux
	conn.Unlock()
	stream, err := s.muxer.OpenStream(s.ctx)
	conn.Lock()
	if err != nil {
		return err
	}
	c.stream = stream
	if c.header == proposed {
		go s.read(stream, c)
	} else { // the peer's header came in its ConnectionRequest
		go c.read(bufio.NewReaderSize(stream, readBuffer))
	}
	return nil
}

// read passes the stream's bytes up the channel, until they end.
func (c *channel) read(in *bufio.Reader) {
	m := new(message.Message)
	for {
		if _, err := in.Peek(1); err != nil {
			c.onStreamEnd() // the control channel says why, or the connection's end does
			return
		}
		data, _ := in.Peek(in.Buffered())
		m.Reset(data)
		c.hop.Conn().Lock()
		c.onReceive(m)
		c.hop.Conn().Unlock()
		_, _ = in.Discard(len(data))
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
	delete(c.mux.channels, c.id)
	c.advance(closed)
}

func (s *stage) receiveDatagrams() {
	m := new(message.Message)
	for {
		data, err := s.datagrams.ReceiveDatagram(s.ctx)
		if err != nil {
			return // the loop that accepts streams reports it
		}
		id, _ := prefix.Uvarint(&data)
		m.Reset(data)
		s.hop.Conn().Lock()
		if c := s.channels[multiplex.ID(id)]; c != nil && c.datagram {
			c.onReceive(m)
		} else {
			s.hop.Drop(drop.ClosedChannel)
		}
		s.hop.Conn().Unlock()
	}
}
