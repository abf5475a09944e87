package bond

import (
	"errors"
	"slices"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/retransmit"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxBacklog is how much a channel without flow control holds before it refuses packets.
const maxBacklog = 4 << 20

// A leg carries one channel's frames on one path, both ways. It is the endpoint of a channel of
// that path's muxer.
type leg struct {
	channel *Channel
	path    *Path
	link    multiplex.Channel
	hop     *route.Hop
	id      multiplex.ID

	lossy      bool
	owesAnswer bool
	throttle   *throttle // nil unless the channel is unreliable and the leg is not
	// A bare leg leaves the channel's numbering off the wire. It is stale, and only receives,
	// once the channel has gone another way.
	bare, stale bool
	received    uint32 // frames, if it is bare

	// unsettled is the frames that have left, from the oldest that is not settled.
	unsettled  queue.Ring[sentFrame]
	firstToken uint64
}

type sentFrame struct {
	message.Receipt
	size int
}

func (c *Channel) newLeg(p *Path, id multiplex.ID, reliable bool) (*leg, error) {
	l := &leg{channel: c, path: p, id: id, link: p.muxer.Open(id, int(c.terms.Priority), reliable)}
	chain := l.link.Chain()
	if err := chain.Extend(route.Need{Props: message.Acknowledged | c.pacing()}, nil); err != nil {
		chain.Close(err)
		return nil, err
	}
	l.hop = chain.Attach(l)
	l.lossy = !l.hop.Context().Provided().Has(message.Reliable)
	if !l.lossy && !c.resends() {
		l.throttle = newThrottle(l.hop)
	}
	c.legs = append(c.legs, l)
	return l, nil
}

// propose sends the header that opens a leg of ours, unless that has been sent.
func (l *leg) propose(header *pb.StreamHeader, sent bool) error {
	if l.path.proposed == nil {
		l.path.proposed = map[multiplex.ID]*leg{}
	}
	l.path.proposed[l.id] = l
	if sent {
		return nil
	}
	return l.link.Announce(header, false)
}

// answerIfOwed accepts a leg of the peer's, once the channel itself is accepted.
func (l *leg) answerIfOwed() error {
	c := l.channel
	if !l.owesAnswer || c.answer == nil && !c.bond.isOurs(c.id) {
		return nil
	}
	l.owesAnswer = false
	return l.link.Announce(&pb.StreamHeader{Protocol: c.protocolID(), IsResponse: new(true)}, c.isChoice)
}

func (l *leg) send(m *message.Message) error {
	counted := m.Receipt.To != nil
	if counted {
		l.unsettled.Push(sentFrame{m.Receipt, m.Len()})
		m.Receipt = message.Receipt{To: l, Token: l.nextToken() - 1}
	} else if l.throttle != nil {
		l.throttle.onSend(m)
	}
	l.path.onSent(m.Len(), counted)
	if l.bare && l.channel.elided > 0 {
		m.Pop(int(l.channel.elided))
	}
	return l.hop.Down(m)
}

func (l *leg) nextToken() uint64 { return l.firstToken + uint64(l.unsettled.Len()) }

// Settle implements message.Tracker.
func (l *leg) Settle(token uint64, arrived bool) {
	var receipt sentFrame
	if i := token - l.firstToken; i < uint64(l.unsettled.Len()) { // or it was abandoned
		receipt, *l.unsettled.At(int(i)) = *l.unsettled.At(int(i)), receipt
		for l.unsettled.Len() > 0 && l.unsettled.At(0).To == nil {
			l.unsettled.Drop()
			l.firstToken++
		}
	}
	if receipt.To != nil {
		l.path.unacked--
	}
	if arrived {
		l.path.onAcked(receipt.size)
	}
	receipt.Settle(arrived)
}

// abandon gives up on what the leg has under way, and has the channel send it again if that goes on.
func (l *leg) abandon() {
	c := l.channel
	for l.unsettled.Len() > 0 {
		receipt := l.unsettled.Pop()
		l.firstToken++
		if receipt.To != nil {
			l.path.unacked--
		}
		if c.hop.Chain().Err() == nil && c.bond.err == nil {
			receipt.Settle(false)
		}
	}
}

// Pull implements route.Puller.
func (l *leg) Pull() { l.channel.pull(l) }

func (l *leg) Up(m *message.Message) error {
	c := l.channel
	chain := c.hop.Chain()
	l.path.onReceived()
	if chain.Err() != nil {
		c.hop.Drop(drop.ClosedChannel)
	} else if err := l.deliver(m); err != nil {
		return err
	}
	if cause := chain.Err(); cause != nil { // at once, for the muxer may then withhold its acknowledgement
		l.hop.Chain().Close(cause)
	}
	return nil
}

func (l *leg) deliver(m *message.Message) error {
	c := l.channel
	if !c.hop.Need().Props.Has(message.FlowControl) && c.hop.Backlog() > maxBacklog {
		if l.path.lossy {
			return route.ErrBusy
		}
		if !c.resends() {
			c.hop.Drop(drop.ReceiverFull)
			return nil
		}
	}
	if l.bare {
		if c.numbering.Has(message.Ordered) {
			order.PushHeader(m, l.received)
		}
		if c.numbering.Has(message.Reliable) {
			retransmit.PushHeader(m, l.received)
		}
		l.received++
	}
	err := c.hop.Up(m)
	if err != nil { // even ErrBusy: a layer may have counted the message as received
		c.bond.Close(err)
	}
	return err
}

// Close implements route.Closer.
func (l *leg) Close(cause error) {
	c := l.channel
	if errors.Is(cause, multiplex.ErrHeaderLate) { // its path is sound, so no move will mend it
		c.hop.Chain().Close(cause)
	}
	l.path.forget(l)
	c.legs = slices.DeleteFunc(slices.Clone(c.legs), func(other *leg) bool { return other == l })
	if c.out == l {
		c.out = nil
	}
	l.abandon()
}
