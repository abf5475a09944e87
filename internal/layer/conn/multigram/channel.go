package multigram

import (
	"encoding/binary"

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

// A channel is the lowest stage of a branch.
type channel struct {
	mux    *stage
	hop    *route.Hop
	id     multiplex.ID
	class  int
	closed bool

	header   []byte // with its length; nil once acknowledged
	announce bool   // it is to be sent by itself
	inline   bool   // it also goes with every payload
	held     bool   // no payload goes until the peer has accepted
	heard    bool   // the peer's header

	queued  bool // in the scheduler
	woken   bool
	refused bool // Room has said no in this turn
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

func (c *channel) Announce(header *pb.StreamHeader) error {
	data, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	c.header = append(binary.AppendUvarint(nil, uint64(len(data))), data...)
	c.announce = true
	c.held = header.InitialPayload != nil || len(header.GetAlternatives()) > 0
	// Any packet may be the first to arrive.
	c.inline = c.mux.lossy && !c.held && !header.GetIsResponse()
	c.setOverhead()
	c.wake()
	return nil
}

func (c *channel) setOverhead() {
	n := protowire.SizeVarint(uint64(c.id)<<1 | 1)
	if c.inline {
		n += len(c.header)
	}
	c.hop.SetOverhead(n)
}

func (c *channel) hearHeader(accepted bool) {
	c.heard = true
	if accepted {
		c.Settle(0, true)
		c.held = false
		c.wake()
	}
}

// Settle hears what became of the header.
func (c *channel) Settle(_ uint64, arrived bool) {
	if arrived {
		c.header, c.inline, c.announce = nil, false, false
		c.setOverhead()
	} else if c.header != nil {
		c.announce = true
		c.wake()
	}
}

func (c *channel) Down(m *message.Message) error {
	if c.announce && !c.inline { // the header goes first
		c.sendHeader()
	}
	c.mux.turn -= m.Len()
	return c.send(m, c.inline)
}

func (c *channel) sendHeader() {
	c.announce = false
	m := message.New(nil)
	defer m.Release()
	m.Receipt.To = c
	if err := c.send(m, true); err != nil {
		c.hop.Fail(err)
	}
}

func (c *channel) send(m *message.Message, withHeader bool) error {
	tag := uint64(c.id) << 1
	if withHeader {
		copy(m.Push(len(c.header)), c.header)
		tag |= 1
	}
	prefix.PushUvarint(m, tag)
	return c.mux.hop.Down(m)
}

func (c *channel) Up(m *message.Message) error { return c.hop.Up(m) }

func (c *channel) Room(need message.Props) bool {
	if c.held {
		return false
	}
	if c.mux.turn > 0 && c.carrierRoom(need) {
		return true
	}
	c.refused = true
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
