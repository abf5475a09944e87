package perstream

import (
	"bufio"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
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
	urgent   bool         // it waits for no turn
	header   headerState
	end      endState

	out     []byte   // for the stream; from the pool
	lead    int      // how many of those bytes are our header
	limit   int      // how many of those bytes it gathers
	packets [][]byte // for datagrams
	batch   int      // how many of those it gathers
	refused bool     // Room has said no since the writer last pulled
	writing bool     // its writer is running, or has closed the stream
	woken   bool     // it is in the stage's list to be pulled
}

func (s *stage) Open(id multiplex.ID, priority int, reliable bool) multiplex.Channel {
	s.Refuse(id) // never to be opened again
	c := &channel{
		mux: s, id: id, stream: s.offered[id], limit: bulk, batch: packetBatch,
		datagram: !reliable && s.datagrams != nil, urgent: priority > 0,
	}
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
	data = prefix.Append(nil, data)
	c.growOut(len(data))
	c.out = slices.Insert(c.out, 0, data...)
	c.lead = len(data)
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

// giveUp ends a channel whose stream the peer has reset with no answer. Had the peer refused it,
// the control channel would have said so by now.
func (c *channel) giveUp() {
	c.hop.Conn().Lock()
	defer c.hop.Conn().Unlock()
	c.Chain().Close(multiplex.ErrHeaderLate)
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
		c.growOut(m.Len())
		c.out = m.AppendTo(c.out)
	}
	c.startWriter()
	return nil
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
