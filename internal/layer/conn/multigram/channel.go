package multigram

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A carrier's flow control is for all its channels together, so one that stalls
// would stall the rest. Each needs its own.
var channelSpec = route.Spec{Name: "channel", Removes: message.FlowControl}

// A payloadMode says how a channel's payloads are sent, given what the peer knows of its header.
//
//	               ┌──► held ────── the peer accepts ───────────┐
//	plain ─ Announce                                            ├──► plain
//	               └──► withHeader ─ the header is acknowledged ┘
//
// Announce leaves the mode plain for an answer that is no choice, and for a simple header on a
// reliable carrier.
type payloadMode uint8

const (
	plain      payloadMode = iota
	withHeader             // any packet may be the first to arrive, so each carries the header
	held                   // the header has a payload or alternatives, so nothing may follow it yet
)

// A channel is the lowest stage of a branch.
type channel struct {
	mux    *stage
	hop    *route.Hop
	id     multiplex.ID
	class  int
	closed bool

	header    []byte // with its length; nil once acknowledged
	headerDue bool   // it is to be sent, or resent, in a frame of its own
	mode      payloadMode
	gotHeader bool // the peer's header has arrived

	queued  bool // it is in the scheduler's queue
	woken   bool // a stage has asked for a pull since the last
	blocked bool // Room has said no since the last pull began
}

func (s *stage) Open(id multiplex.ID, priority int, _ bool) multiplex.Channel {
	s.Refuse(id) // never to be opened again
	c := &channel{mux: s, id: id, class: classOf(priority)}
	c.hop = s.hop.Branch(&channelSpec, c, c.wake)
	c.setOverhead()
	s.channels[id] = c
	return c
}

func (c *channel) Chain() *route.Chain { return c.hop.Chain() }

func (c *channel) Announce(header *pb.StreamHeader, isChoice bool) error {
	data, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	c.header = append(binary.AppendUvarint(nil, uint64(len(data))), data...)
	if size, limit := c.tagSize()+len(c.header), c.mux.hop.MTU(); size > limit { // a user's layer has taken the room
		return fmt.Errorf("the offer does not fit a packet: %w", &message.TooLargeError{Size: size, Limit: limit})
	}
	c.headerDue = true
	switch {
	case header.InitialPayload != nil || len(header.GetAlternatives()) > 0:
		c.mode = held
	case c.mux.lossy && (isChoice || !header.GetIsResponse()):
		c.mode = withHeader
	default:
		c.mode = plain
	}
	c.setOverhead()
	c.wake()
	return nil
}

func (c *channel) tagSize() int { return protowire.SizeVarint(uint64(c.id)<<1 | 1) }

func (c *channel) setOverhead() {
	n := c.tagSize()
	if c.mode == withHeader {
		n += len(c.header)
	}
	c.hop.SetOverhead(n)
}

// onHeader notes the peer's header. One that accepts the channel shows that ours arrived.
func (c *channel) onHeader(accepted bool) {
	c.gotHeader = true
	if accepted {
		c.mode = plain
		c.Settle(0, true)
		c.wake()
	}
}

// Settle forgets the header if it arrived, and otherwise has it resent.
func (c *channel) Settle(_ uint64, arrived bool) {
	if arrived {
		c.header = nil
		c.headerDue = false
		if c.mode == withHeader {
			c.mode = plain
		}
		c.setOverhead()
	} else if c.header != nil {
		c.headerDue = true
		c.wake()
	}
}

func (c *channel) Down(m *message.Message) error {
	if c.headerDue && c.mode != withHeader { // the header goes first
		c.sendHeader()
	}
	c.mux.allowance -= m.Len()
	return c.send(m, c.mode == withHeader)
}

func (c *channel) sendHeader() {
	c.headerDue = false
	m := message.New(nil)
	defer m.Release()
	m.Receipt.To = c
	if err := c.send(m, true); err != nil {
		c.hop.Fail(err)
	}
}

func (c *channel) send(m *message.Message, addHeader bool) error {
	tag := uint64(c.id) << 1
	if addHeader {
		copy(m.Push(len(c.header)), c.header)
		tag |= 1
	}
	prefix.PushUvarint(m, tag)
	return c.mux.hop.Down(m)
}

func (c *channel) Up(m *message.Message) error { return c.hop.Up(m) }

func (c *channel) Room(need message.Props) bool {
	if c.mode == held {
		return false
	}
	if c.mux.allowance > 0 && c.carrierRoom(need) {
		return true
	}
	c.blocked = true
	return false
}

func (c *channel) carrierRoom(need message.Props) bool {
	if c.class == urgent {
		need |= path.Urgent
	}
	return c.mux.hop.Room(need)
}

func (c *channel) wake() {
	if !c.woken && !c.closed {
		c.woken = true
		c.mux.enqueue(c)
		c.mux.hop.Wake()
	}
}

func (c *channel) Close(error) {
	c.closed = true
	if s := c.mux; s.withholds(c.id, c) {
		s.withhold(c.id)
	}
	delete(c.mux.channels, c.id)
	if c.mux.last == c {
		c.mux.last = nil
	}
}
